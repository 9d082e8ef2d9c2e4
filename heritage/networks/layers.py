"""The `Inpainter` base class, and the layers and initializers that several networks share."""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Layer = TypeVar("Layer", bound=nn.Module)


def composite_fill(fill: Tensor, image: Tensor, mask: Tensor) -> Tensor:
    """Return `fill` where `mask`, (B, 1, H, W), is 1 and `image` where it is 0. Both are (B, C, H, W)."""
    return fill * mask + image * (1 - mask)


class Inpainter(nn.Module):
    """The base class of inpainting networks. A subclass implements `paint`; see examples/own_network.py.

    With `prefill`, the hole starts as a smooth fill, and the network predicts a residual on top of it.
    """

    prefill = False
    # If True, `predict_with_error(image, mask, conditioning)` accepts lines and color hints, and returns
    # (B, 4, H, W): the composite and its expected RMS error.
    conditioned = False
    size_multiple = 1  # H and W must be multiples of this.
    min_crop_px = 128  # Normalization and attention make the fill depend on the crop, so stay near the training size.
    max_crop_px = 512
    ring_px = 32  # The largest boundary distance filled in one pass. Beyond it, adjacent tiles disagree.

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        """Return `image`, (B, 3, H, W) in [0, 1], with the fill where `mask`, (B, 1, H, W), is 1."""
        return composite_fill(self.paint(image, mask), image, mask)

    def paint(self, image: Tensor, mask: Tensor) -> Tensor:
        """Return the raw prediction, (B, 3, H, W), before compositing. It must not depend on the masked pixels."""
        raise NotImplementedError(f"{type(self).__name__} does not implement `paint`.")

    def started(self, head: Layer) -> Layer:
        """Return the output layer `head`, zero-initialized if the network predicts a residual on a prefill."""
        return init_zeros(head) if self.prefill else head


class InstanceNorm(nn.Module):
    """Instance normalization without affine parameters. Unlike `nn.InstanceNorm2d`, it keeps channels-last layout."""

    def forward(self, x: Tensor) -> Tensor:
        """Normalize each channel of each sample of `x`, (B, C, H, W)."""
        if x.device.type != "cpu":
            return F.group_norm(x, x.shape[1])
        # Batch norm of one sample is equivalent, and its backward pass is over ten times faster on a CPU.
        samples = [F.batch_norm(sample, None, None, training=True) for sample in x.split(1)]
        return torch.cat(samples) if len(samples) > 1 else samples[0]


def append_norm_relu(layer: nn.Module) -> nn.Sequential:
    """Return `layer` followed by instance normalization and a ReLU."""
    return nn.Sequential(layer, InstanceNorm(), nn.ReLU(inplace=True))


def init_zeros(layer: Layer) -> Layer:
    """Set the parameters of `layer` to zero, in place, and return it."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


@torch.no_grad()
def scale_weights(layer: Layer, gain: float) -> Layer:
    """Multiply the parameters of `layer` by `gain`, in place, and return it."""
    for parameter in layer.parameters():
        parameter.mul_(gain)
    return layer


@torch.no_grad()
def init_icnr(conv: nn.Conv2d) -> nn.Conv2d:
    """Give the four filters of each 2x pixel-shuffle cell equal weights, in place, which prevents checkerboards."""
    for parameter in conv.parameters():
        parameter.copy_(parameter[::4].repeat_interleave(4, 0))
    return conv


@torch.no_grad()
def init_near_identity(conv: nn.Conv2d, identity_channels: int, gain: float = 1) -> nn.Conv2d:
    """Initialize the first `identity_channels` outputs of `conv` to `gain` times their inputs, plus noise.

    A deep stack without skip connections decorrelates its input under random weights, and then converges to zero.
    """
    weight = nn.init.normal_(init_zeros(conv).weight, std=gain / 3 / conv.weight[0].numel() ** 0.5)
    center_row, center_column = (size // 2 for size in weight.shape[2:])
    weight[:identity_channels, :, center_row, center_column] += gain * torch.eye(identity_channels, conv.in_channels)
    return conv


def normalize_channels(x: Tensor) -> Tensor:
    """Scale each pixel of `x`, (B, C, H, W), to unit RMS over its channels."""
    return F.rms_norm(x.permute(0, 2, 3, 1), x.shape[1:2], eps=1e-4).permute(0, 3, 1, 2).to(x.dtype)


def blur_box(x: Tensor, kernel_size: int = 3) -> Tensor:
    """Return the mean of `x`, (B, C, H, W), over an odd square window, which is clipped at the borders."""

    def sum_windows(values: Tensor) -> Tensor:  # On a CPU, this is up to 20 times faster than `avg_pool2d`.
        padded = F.pad(values, (kernel_size // 2,) * 4)
        return padded.unfold(2, kernel_size, 1).sum(-1).unfold(3, kernel_size, 1).sum(-1)

    return sum_windows(x) / sum_windows(torch.ones_like(x[:1, :1]))


def downsample_2x(x: Tensor) -> Tensor:
    """Average-pool `x`, (B, C, H, W), to (B, C, ceil(H / 2), ceil(W / 2))."""
    return F.avg_pool2d(x, 2, ceil_mode=True)


def apply_subpixel_conv(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """Return `F.pixel_shuffle(conv(x), 2)` for a 1x1 `conv`. Reordering the filters makes the shuffle a block copy."""
    weight, bias = (parameter.unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1) for parameter in conv.parameters())
    cells = F.linear(x.permute(0, 2, 3, 1), weight.flatten(1), bias)
    batch_size, height, width, _ = cells.shape
    rows = cells.unflatten(3, (2, -1)).transpose(2, 3)
    return rows.reshape(batch_size, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)


def upsample_bilinear(x: Tensor, factor: int, like: Tensor) -> Tensor:
    """Upsample `x`, (B, C, h, w), by `factor`, and crop it to the height and width of `like`."""
    return F.interpolate(x, scale_factor=factor, mode="bilinear")[..., : like.shape[2], : like.shape[3]]
