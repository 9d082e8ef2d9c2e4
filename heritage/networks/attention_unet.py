"""An attention U-Net with a posterior-mean head, a texture head and an error head.

Images are (B, 3, H, W) in [0, 1]. A mask is (B, 1, H, W), 1 in the hole. H and W are multiples of 16.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from heritage.networks.attention import PatchAttention, TransformerBlock, compute_positions
from heritage.networks.layers import Inpainter, blur_box, init_icnr, normalize_channels, scale_weights
from heritage.networks.push_pull import fill_push_pull

BASE_CHANNELS = 32  # Fixed: eight times this is the transformer's four heads.


class Conditioning(NamedTuple):
    """The optional inputs. `colors` is (B, 3, H, W), and the others are (B, 1, H, W)."""

    noise: Tensor  # Standard normal. Selects the texture.
    lines: Tensor  # 1 on edges to follow.
    colors: Tensor  # Read only where `guide_mask` or `hint_mask` is 1. These are disjoint subsets of the hole.
    guide_mask: Tensor  # 1 where `colors` is a fill at a quarter of the resolution, upsampled.
    hint_mask: Tensor  # 1 where `colors` is a flat, approximate color hint.

    @classmethod
    def make_empty(cls, mask: Tensor) -> "Conditioning":
        """Return conditioning without noise or hints, for a batch of the size of `mask`."""
        zeros = torch.zeros_like(mask)
        return cls(zeros, zeros, zeros.expand(-1, 3, -1, -1), zeros, zeros)


class Prediction(NamedTuple):
    """The outputs of the three heads."""

    mean: Tensor  # (B, 3, H, W). Minimizes the squared error; smooth where the content is unpredictable.
    textured: Tensor  # (B, 3, H, W). Trained adversarially. Any blend with `mean` is valid.
    log_error: Tensor  # (B, 1, H, W). Natural logarithm of the expected RMS error of `mean`.


def _upsample_by(x: Tensor, factor: int) -> Tensor:
    return F.interpolate(x, scale_factor=factor, mode="bilinear")


def prepare_inputs(image: Tensor, mask: Tensor, conditioning: Conditioning) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the input planes, the prefill, its normalized high-pass and the local contrast: 16, 3, 3 and 1 planes."""
    noise, lines, colors, guide_mask, hint_mask = conditioning
    color_mask = guide_mask + hint_mask
    prefill = fill_push_pull(image * (1 - mask) + colors * color_mask, mask - color_mask)
    centered = prefill - prefill.mean((2, 3), keepdim=True)
    global_std = centered.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.02
    high_pass = prefill - _upsample_by(blur_box(F.avg_pool2d(prefill, 4)), 4)
    coarse_mask = F.avg_pool2d(mask, 8)
    energy = F.avg_pool2d(high_pass.square().mean(1, keepdim=True) * (1 - mask), 8)
    contrast = _upsample_by((blur_box(fill_push_pull(energy, coarse_mask)) + (0.2 * global_std) ** 2).sqrt(), 8)
    high_pass = high_pass / contrast
    planes = [
        centered / global_std,
        high_pass,
        2 * prefill - 1,
        3 * mask - 1,
        _upsample_by(4 * blur_box(coarse_mask) - 1, 8),
        2 * (guide_mask - hint_mask),
        4 * lines * mask,
        (contrast / global_std).log() + 1,
        0.1 * noise * mask,
        torch.ones_like(mask),
    ]
    return torch.cat(planes, 1).contiguous(memory_format=torch.channels_last), prefill, high_pass, contrast


class GatedConvBlock(nn.Module):
    """A residual block on (B, `channels`, H, W): RMS norm, a SiLU-gated convolution and a projection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.expand = scale_weights(nn.Conv2d(channels, 2 * channels, 3, padding=1, bias=False), 1.7)
        self.project = scale_weights(nn.Conv2d(channels, channels, 1, bias=False), 0.5)
        self.bias = nn.Parameter(torch.zeros(2 * channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        value, gate = (self.expand(normalize_channels(x)) + self.bias.to(x.dtype)).chunk(2, 1)
        return x + self.project(value * F.silu(gate))


class DecoderInput(nn.Module):
    """Upsamples the coarser features, and adds the skip connection and noise."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.expand = init_icnr(nn.Conv2d(2 * channels, 4 * channels, 1, bias=False))
        self.noise = scale_weights(nn.Conv2d(stride**2, channels, 1, bias=False), 0.0)

    def forward(self, x: Tensor, skip: Tensor, noise: Tensor) -> Tensor:
        """Merge `x`, (B, 2C, h, w), into `skip`, (B, C, 2h, 2w). `noise` has the resolution of the image."""
        x = skip + F.pixel_shuffle(self.expand(x), 2) + self.noise(F.pixel_unshuffle(noise, self.stride))
        return x.contiguous(memory_format=torch.channels_last)


def _stack_blocks(level: int, block_count: int) -> nn.Sequential:
    return nn.Sequential(*(GatedConvBlock(BASE_CHANNELS << level) for _ in range(block_count)))


class AttentionUNet(Inpainter):
    """Level 0 has half the image's resolution, and the transformer a sixteenth."""

    conditioned = True
    size_multiple = 16
    min_crop_px = 64
    max_crop_px = 512

    def __init__(self, transformer_depth: int = 7) -> None:
        super().__init__()
        channels = [BASE_CHANNELS << level for level in range(4)]
        self.stem = nn.Conv2d(16, BASE_CHANNELS, 4, 2, 1, bias=False)
        self.encoder = nn.ModuleList(_stack_blocks(level, count) for level, count in enumerate((1, 1, 2)))
        self.downsample = nn.ModuleList(nn.Conv2d(count, 2 * count, 4, 2, 1, bias=False) for count in channels[:3])
        self.transformer = nn.ModuleList(TransformerBlock(channels[3]) for _ in range(transformer_depth))
        self.decoder_inputs = nn.ModuleList(DecoderInput(channels[level], 2 << level) for level in range(3))
        self.before_attention = nn.ModuleList(_stack_blocks(level, 1) for level in (1, 2))
        self.patch_attention = nn.ModuleList(PatchAttention(channels[level], 2 << level) for level in (1, 2))
        self.decoder = nn.ModuleList(_stack_blocks(level, count) for level, count in enumerate((1, 2, 2)))
        self.mean_head = scale_weights(nn.Conv2d(BASE_CHANNELS, 16, 3, padding=1, bias=False), 0.0)
        self.texture_blocks = _stack_blocks(0, 2)
        self.texture_head = scale_weights(nn.Conv2d(BASE_CHANNELS, 12, 3, padding=1, bias=False), 0.0)

    def paint(self, image: Tensor, mask: Tensor) -> Tensor:
        """Return the output of the mean head, (B, 3, H, W), without conditioning."""
        return self.predict_heads(image, mask, Conditioning.make_empty(mask), with_texture=False).mean

    def predict_with_error(self, image: Tensor, mask: Tensor, conditioning: Conditioning | None) -> Tensor:
        """Return (B, 4, H, W): the output of the mean head and its expected RMS error."""
        conditioning = conditioning or Conditioning.make_empty(mask)
        prediction = self.predict_heads(image, mask, conditioning, with_texture=False)
        return torch.cat([prediction.mean, prediction.log_error.exp()], 1)

    def predict_heads(
        self, image: Tensor, mask: Tensor, conditioning: Conditioning, *, with_texture: bool
    ) -> Prediction:
        """Return all three heads, composited. Without `with_texture`, `textured` is `mean`."""
        with torch.no_grad(), torch.autocast(image.device.type, enabled=False):
            x, prefill, high_pass, contrast = prepare_inputs(image, mask, conditioning)
        x = self.stem(x)
        skips = []
        for blocks, downsample in zip(self.encoder, self.downsample, strict=True):
            skips.append(blocks(x))
            x = downsample(skips[-1])
        positions = compute_positions(x)
        for block in self.transformer:
            x = block(x, *positions)
        x = normalize_channels(x)
        for level in (2, 1, 0):
            x = self.decoder_inputs[level](x, skips[level], conditioning.noise)
            if level:
                x = self.before_attention[level - 1](x)
                x = self.patch_attention[level - 1](x, skips[level], high_pass, mask)
            x = self.decoder[level](x)
        correction, log_error = F.pixel_shuffle(self.mean_head(x), 2).float().split([3, 1], 1)
        gain = 0.15 * mask * contrast
        mean = textured = prefill + gain * correction
        if with_texture:
            textured = mean.detach() + gain * F.pixel_shuffle(self.texture_head(self.texture_blocks(x)), 2).float()
        return Prediction(mean, textured, 0.05 * log_error + contrast.log())
