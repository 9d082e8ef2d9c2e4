"""A small network that segments the damage left just outside a mask, from the unmasked pixels alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from heritage.networks.layers import apply_subpixel_conv
from heritage.networks.sparse import dilate_by_square

BAND_PX = 8  # The logits are trained up to this distance from the mask.


class ResidualDamageNetwork(nn.Module):
    """A U-Net with `fine_channels` at half the resolution of the image, and `coarse_channels` at a quarter."""

    size_multiple = 4

    def __init__(self, fine_channels: int = 24, coarse_channels: int = 40) -> None:
        super().__init__()
        self.stem = nn.Conv2d(8, fine_channels, 4, 2, 1)
        self.downsample = nn.Conv2d(fine_channels, coarse_channels, 4, 2, 1)
        self.body = nn.ModuleList(
            nn.Conv2d(coarse_channels, coarse_channels, 3, 1, dilation, dilation) for dilation in (1, 2, 3, 1)
        )
        self.context = nn.Linear(coarse_channels, 2 * coarse_channels)
        self.upsample = nn.Conv2d(coarse_channels, 4 * fine_channels, 1)
        self.merge = nn.Conv2d(fine_channels, fine_channels, 3, padding=1)
        self.head = nn.Conv2d(fine_channels, 4, 3, padding=1)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        """Return damage logits (B, 1, H, W) for `image` (B, 3, H, W) in [0, 1] and `mask` (B, 1, H, W), 1 in a hole."""
        image = image.contiguous()  # Arithmetic on three channels is several times faster in planar layout.
        mask = mask.clone(memory_format=torch.contiguous_format)
        boundary = dilate_by_square(mask > 0, 1).float() - mask
        boundary_color = (image * boundary).sum((2, 3), keepdim=True) / (boundary.sum((2, 3), keepdim=True) + 1)
        colors = torch.cat([4 * (image - 0.5), 6 * (image - boundary_color)], 1) * (1 - mask)
        inputs = torch.cat([colors, mask, 2 * boundary], 1)
        fine = F.relu(self.stem(inputs.contiguous(memory_format=torch.channels_last)))
        coarse = self.downsample(fine)
        for index, conv in enumerate(self.body):
            if index == len(self.body) // 2:
                # Pool along the whole boundary: locally, a painted line beside a crack resembles damage.
                weights = F.avg_pool2d(boundary, 4)
                pooled = (coarse.relu() * weights).sum((2, 3)) / (weights.sum((2, 3)) + 1)
                gain, bias = self.context(pooled)[..., None, None].chunk(2, 1)
                coarse = coarse * 2 * gain.sigmoid() + bias
            coarse = coarse + conv(coarse.relu())
        fine = fine + apply_subpixel_conv(self.upsample, coarse.relu())
        return F.pixel_shuffle(self.head(self.merge(fine.relu_()).relu_()), 2).float()
