"""The default network, which refines a push-pull fill on an image pyramid, from coarse to fine.

All downsampled levels share one wide refiner, so it handles holes of any size. The full-resolution level holds three
quarters of the pixels, so it has a narrower refiner of its own.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from heritage.networks.attention_unet import Conditioning
from heritage.networks.layers import (
    Inpainter,
    apply_subpixel_conv,
    blur_box,
    downsample_2x,
    init_zeros,
    upsample_bilinear,
)
from heritage.networks.push_pull import fill_push_pull
from heritage.networks.sparse import ActiveSites

MIN_LEVEL_COUNT = 4
COARSEST_RADIUS_PX = 3


def apply_layer_norm(x: Tensor) -> Tensor:
    """Normalize each pixel of `x`, (B, C, H, W), to zero mean and unit variance over its channels."""
    return F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2]).permute(0, 3, 1, 2)


class GatedBlock(nn.Module):
    """A residual block on (B, `channels`, H, W): layer norm, a dilated SiLU-gated convolution and a projection."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.expand = nn.Conv2d(channels, 2 * channels, 3)
        self.project = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        normalized = apply_layer_norm(x)
        # Two convolutions, because arithmetic on the strided halves of one channels-last output is much slower.
        halves = zip(self.expand.weight.chunk(2), cast(Tensor, self.expand.bias).chunk(2), strict=True)
        value, gate = (F.conv2d(normalized, weight, bias, 1, self.dilation, self.dilation) for weight, bias in halves)
        if torch.is_grad_enabled():
            return x + self.project(value * F.silu(gate))
        # The same values in place, which saves three allocations and about 15% of the time for a 768 px crop.
        return self.project(value.mul_(F.silu(gate, inplace=True))).add_(x)

    def compute_sparse_residual(self, normalized: Tensor, sites: ActiveSites) -> Tensor:
        """Return the residual at the N `sites`, (N, C), from the table of `normalized` features."""
        expand_weight = self.expand.weight.permute(2, 3, 1, 0).reshape(-1, self.expand.out_channels).contiguous()
        gated = []
        for patches in sites.iterate_patches(normalized, self.dilation):
            value, gate = (patches @ expand_weight).add_(cast(Tensor, self.expand.bias)).chunk(2, 1)
            gated.append(value * F.silu(gate))
        return F.linear(torch.cat(gated), self.project.weight.flatten(1), self.project.bias)


class Level(NamedTuple):
    """The inputs at one pyramid level."""

    masked_image: Tensor  # (B, 3, H, W). The image times 1 - `hole_fraction`. Color hints count as known pixels.
    hole_fraction: Tensor  # (B, 1, H, W).
    hints: Tensor | None  # (B, 2, H, W). The lines, and the fraction of each pixel that is a color hint.

    def downsample_level(self) -> "Level":
        """Return the next coarser level, at half the height and width."""
        hints = self.hints
        if hints is not None:
            lines, hint_fraction = downsample_2x(hints).chunk(2, 1)
            hints = torch.cat([(2 * lines).clamp(max=1), hint_fraction], 1)  # A 1 px line keeps its value.
        return Level(downsample_2x(self.masked_image), downsample_2x(self.hole_fraction), hints)


class Refiner(nn.Module):
    """Predicts the residual at one level. Its features have half the level's resolution."""

    def __init__(self, channels: int, dilations: Sequence[int], coarser_channels: int, *, conditioned: bool) -> None:
        super().__init__()
        self.stem = nn.Conv2d(7, channels, 4, stride=2)
        self.from_coarser = nn.Conv2d(coarser_channels, 4 * channels, 1)
        self.blocks = nn.Sequential(*(GatedBlock(channels, dilation) for dilation in dilations))
        self.head = init_zeros(nn.Conv2d(channels, 12, 3, padding=1))
        self.hint_stem = init_zeros(nn.Conv2d(2, channels, 6, 2, 2, bias=False)) if conditioned else None

    def forward(
        self, level: Level, estimate: Tensor, coarser_features: Tensor | None, active_radius: int | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return this level's image (B, 3, H, W), features (B, C, H / 2, W / 2) and local contrast (B, 1, H, W).

        `estimate` is the coarser level's image, upsampled to (B, 3, H, W). With an `active_radius`, the blocks update
        only the features within that many feature pixels of a hole. They read the others, which stay unchanged.
        """
        masked_image, hole_fraction, hints = level
        height, width = masked_image.shape[2:]
        image = torch.addcmul(masked_image, hole_fraction, estimate)
        local_mean, contrast = _compute_local_statistics(image)
        planes = [(image - local_mean) / contrast, (image - estimate) * (2 / contrast), 5 * hole_fraction - 2.5]
        inputs = F.pad(torch.cat(planes, 1), (1, 1 + width % 2, 1, 1 + height % 2), "replicate")
        features = self.stem(inputs.contiguous(memory_format=torch.channels_last))
        if hints is not None and self.hint_stem is not None:
            features = features + self.hint_stem(F.pad(6 * hints, (0, width % 2, 0, height % 2)))
            hole_fraction = hole_fraction + hints[:, 1:]  # Color hints are approximate, so they get a residual too.
        if coarser_features is not None:
            upsampled = apply_subpixel_conv(self.from_coarser, coarser_features)
            features = features + upsampled[..., : features.shape[2], : features.shape[3]]
        if active_radius is None:
            features = self.blocks(features)
        else:
            features = self._apply_blocks_near_holes(features, downsample_2x(hole_fraction), active_radius)
        residual = F.pixel_shuffle(self.head(features).contiguous(), 2)[..., :height, :width]
        return torch.addcmul(image, hole_fraction * contrast, residual.float(), value=0.25), features, contrast

    def _apply_blocks_near_holes(self, features: Tensor, hole_fraction: Tensor, radius: int) -> Tensor:
        blocks = cast(Sequence[GatedBlock], self.blocks)
        sites = ActiveSites(hole_fraction, radius, padding=max(block.dilation for block in blocks))
        table = sites.to_table(features)
        active = table.index_select(0, sites.indices)
        normalized = F.layer_norm(table, table.shape[1:])
        for index, block in enumerate(blocks):
            if index:
                normalized.index_copy_(0, sites.indices, F.layer_norm(active, active.shape[1:]))
            active = active + block.compute_sparse_residual(normalized, sites)
        return sites.to_feature_map(table.index_copy(0, sites.indices, active))


def _compute_local_statistics(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the local mean (B, 3, H, W) and standard deviation (B, 1, H, W) of `image`.

    The refiner's input is normalized by them, which makes it invariant to hue and contrast.
    """
    mean, mean_square = (blur_box(F.avg_pool2d(x, 4, ceil_mode=True)) for x in (image, image.square()))
    variance = (mean_square - mean.square()).mean(1, keepdim=True).clamp(min=1e-7)
    std = blur_box(variance, 5).sqrt() + 0.01
    return upsample_bilinear(mean, 4, image), upsample_bilinear(std, 4, image)


class PyramidNetwork(Inpainter):
    """`width` and `dilations` are the channel count and the blocks of the coarse refiner; `fine_*` of the fine one.

    With `conditioned`, it accepts lines and color hints, and has an error head. `active_radii` limits the blocks to
    the neighborhood of the holes, from the finest level on; its last value applies to all coarser levels.
    """

    min_crop_px = 32
    max_crop_px = 768  # Each worker holds about 0.3 GB for a crop of this side.
    ring_px = 192

    def __init__(
        self,
        width: int,
        dilations: Sequence[int],
        fine_width: int,
        fine_dilations: Sequence[int],
        *,
        conditioned: bool = False,
        active_radii: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.active_radii = tuple(active_radii)
        self.coarse = Refiner(width, dilations, width, conditioned=conditioned)
        self.fine = Refiner(fine_width, fine_dilations, width, conditioned=conditioned)
        self.conditioned = conditioned
        self.error_head = None
        if conditioned:
            self.error_head = nn.Sequential(
                nn.Conv2d(fine_width, 16, 1), nn.SiLU(), init_zeros(nn.Conv2d(16, 1, 3, padding=1))
            )

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        """Return the composite, (B, 3, H, W), for any H and W."""
        return self._refine_levels(image, mask, None)[0][0]

    def predict_with_error(self, image: Tensor, mask: Tensor, conditioning: Conditioning | None) -> Tensor:
        """Return (B, 4, H, W): the composite and its expected RMS error. The network must be `conditioned`."""
        level_images, log_error = self.predict_levels(image, mask, conditioning)
        assert log_error is not None, "Only a conditioned network has an error head."
        return torch.cat([level_images[0], log_error.exp()], 1)

    def predict_levels(
        self, image: Tensor, mask: Tensor, conditioning: Conditioning | None
    ) -> tuple[list[Tensor], Tensor | None]:
        """Return the composite at every level, (B, 3, H, W) first, and the log RMS error, (B, 1, H, W), or None."""
        level_images, features, contrast = self._refine_levels(image, mask, conditioning)
        if self.error_head is None:
            return level_images, None
        log_ratio = upsample_bilinear(self.error_head(apply_layer_norm(features.detach())).float(), 2, mask)
        return level_images, log_ratio + contrast.detach().log()

    def _refine_levels(
        self, image: Tensor, mask: Tensor, conditioning: Conditioning | None
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        """Return the composite at every level, and the features and local contrast of the finest."""
        # Arithmetic on three channels is several times faster in planar layout than in channels-last.
        mask = mask.clone(memory_format=torch.contiguous_format)
        finest = Level(image.contiguous() * (1 - mask), mask, None)
        if conditioning is not None:
            hint_mask = conditioning.hint_mask
            hints = torch.cat([conditioning.lines * mask, hint_mask], 1)
            finest = Level(finest.masked_image + conditioning.colors * hint_mask, mask - hint_mask, hints)
        levels = [finest]
        for _ in range(_count_levels(mask) - 1):
            levels.append(levels[-1].downsample_level())
        base = levels[-1].downsample_level()
        estimate = fill_push_pull(base.masked_image, base.hole_fraction)
        features = None
        level_images: list[Tensor] = []
        for index, level in reversed(list(enumerate(levels))):
            refiner = self.coarse if index else self.fine
            active_radius = self.active_radii[min(index, len(self.active_radii) - 1)] if self.active_radii else None
            estimate = upsample_bilinear(estimate, 2, level.masked_image)
            estimate, features, contrast = refiner(level, estimate, features, active_radius)
            level_images.insert(0, estimate)
        assert features is not None
        return level_images, features, contrast


def _count_levels(mask: Tensor) -> int:
    """Return the level count at which the largest hole of the batch has a radius of `COARSEST_RADIUS_PX`."""
    hole_masks = mask[:, 0].cpu().numpy().astype(np.uint8)
    radius_px = max(cv2.distanceTransform(hole_mask, cv2.DIST_L2, 3).max() for hole_mask in hole_masks)
    radius_px = min(max(radius_px, 1), max(mask.shape[2:]))  # The distance is infinite if every pixel is masked.
    return max(MIN_LEVEL_COUNT, 1 + math.ceil(math.log2(radius_px / COARSEST_RADIUS_PX)))
