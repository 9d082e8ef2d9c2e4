"""Adding the image's own texture to a smooth fill, by patch-based synthesis initialized with that fill.

From coarse to fine, patches of the fill are matched with intact patches nearby, and replaced by them. In a narrow hole
the network is nearly right, so the patches add only their grain. In a wide one it predicts only the mean of the
plausible contents, so the patches bring their shapes and colors too. The network's colors then correct them
only where the two nearly agree: that keeps the shading within a region, without turning two regions into their mean.
Keeping the network's hues everywhere scores about 0.1 dB higher, but adds grays that are nowhere in the image.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator

from heritage.inpainting.methods.auto.patchmatch import PATCH_PX, STRIDE_PX, update_nnf, vote_changes
from heritage.inpainting.methods.auto.search_config import SearchConfig
from heritage.inpainting.methods.auto.sources import PatchImage, compute_patch_means, compute_rarity_costs
from heritage.inpainting.methods.filters import apply_blur, compute_channel_mean, compute_mean_square, resize_array

RAMP_PX = 4.5  # The distance from the boundary at which patches take over from the fill.
HINT_RANGE_PX = 8  # Nearer to a line or a color hint, the shapes are the user's.
GRAIN_SIGMA_PX = 1.1  # Broader changes are shapes.
SEAM_SIGMA_PX = 5  # Broader differences are blended across the seams between pieces.
SHADING_SIGMA_PX = 8  # Broader changes are shading.
LOW_FREQUENCY_WEIGHTS = ((5, 21), (0.2, 1))  # Hole radii in pixels, and the weight of the patches' shapes at each.
CORRECTION_RANGE = 0.15  # Shading that differs from the network's by this much is corrected halfway.
SHARPENING_GAIN = 0.5  # For the network's own shapes, whose contrast falls with its uncertainty.
# Over this range of their local mean weight, exemplars take over the shapes from the patches, which still add grain.
# Trusting weaker ones leaves a glow at an edge between two regions.
TRUSTED_EXEMPLAR_WEIGHTS = (0.05, 0.15)
EXEMPLAR_SIGMA_PX = 12  # Of that local mean.
COARSEST_RADIUS_PX = 5
MIN_SEARCH_RADIUS_PX = 64  # Woven patterns repeat at such distances.
MAX_LEVEL = 3
COARSE_ROUND_COUNT = 4
_WINDOW = np.outer(*[np.hanning(PATCH_PX + 2)[1:-1]] * 2).astype(np.float32)


def _scale_colors(colors: np.ndarray, factors: np.ndarray) -> np.ndarray:
    scaled = cv2.cvtColor(factors, cv2.COLOR_GRAY2RGB)  # Several times faster than broadcasting over three channels.
    scaled *= colors
    return scaled


@dataclass
class _Level:
    """A stack of crops, one below the other, at 1 / `scale` of their size. The arrays are (H, W) float32."""

    image: PatchImage
    source: PatchImage  # `image` itself, unless the user chose a source.
    scale: int
    strength: np.ndarray  # From 0, keep the fill, to 1, take the patches.
    low_frequency_weight: np.ndarray  # From 0, take only their grain, to 1, take their shapes too.
    confidence: np.ndarray  # 1 on intact pixels and hints, and falling with the distance from them.
    hole_radius: np.ndarray  # In full-size pixels.

    def downsample_level(self) -> "_Level":
        planes = (self.strength, self.low_frequency_weight, self.confidence, self.hole_radius)
        half = self.image.half
        return _Level(
            half, self.source.half, 2 * self.scale, *(resize_array(x, half.invalid_mask.shape) for x in planes)
        )

    @cached_property
    def patches(self) -> np.ndarray:
        """The (N, 2) grid positions of the patches to replace."""
        return np.argwhere(compute_patch_means(self.strength)[::STRIDE_PX, ::STRIDE_PX] > 1e-4)

    @cached_property
    def vote_weights(self) -> np.ndarray:
        """Patches that overlap intact pixels dominate, so that regions grow inwards from the boundary."""
        return compute_patch_means(self.confidence)[::STRIDE_PX, ::STRIDE_PX] ** 5

    def render_patches(self, offsets: np.ndarray, *, is_final: bool = False) -> np.ndarray:
        """Return the image, (H, W, 3), with the patches that `offsets` chooses."""
        fill = self.image.pixels
        window = _WINDOW**2 if is_final else _WINDOW  # A narrower window averages fewer patches, which keeps the grain.
        change = vote_changes(fill, self.source.pixels, self.patches, offsets, window, self.vote_weights)
        if is_final:  # Two-band blending. Within a coherent piece the two terms cancel; at a seam they remove its step.
            smooth_fill = apply_blur(fill, SEAM_SIGMA_PX)
            smooth_source = smooth_fill if self.source is self.image else apply_blur(self.source.pixels, SEAM_SIGMA_PX)
            smooth_change = vote_changes(smooth_fill, smooth_source, self.patches, offsets, window, self.vote_weights)
            change += _scale_colors(apply_blur(change, SEAM_SIGMA_PX) - smooth_change, self.low_frequency_weight)
        change -= _scale_colors(apply_blur(change, GRAIN_SIGMA_PX), 1 - self.low_frequency_weight)
        change = _scale_colors(change, self.strength)
        drift = apply_blur(change, SHADING_SIGMA_PX / self.scale)
        gain = (self.source is self.image) / (1 + compute_mean_square(drift) / CORRECTION_RANGE**2)
        change -= _scale_colors(drift, self.strength * gain)
        change += fill
        return change

    def search_offsets(
        self,
        offsets: np.ndarray | None,
        crop_count: int,
        config: SearchConfig,
        rng: Generator,
        send_heartbeat: Callable[[], None],
    ) -> np.ndarray | None:
        """Return this level's offsets, starting from the coarser level's `offsets`. None if no source is usable."""
        is_own_source = self.source is self.image
        source_count = crop_count if is_own_source else 1
        invalid_fraction = compute_patch_means(self.source.invalid_mask)
        # In dense flaking, the most intact fifth of the patches are the sources.
        max_invalid_fraction = (
            np.clip(np.quantile(invalid_fraction[::3, ::3], 0.2), 0.05, 0.5) if is_own_source else 0.05
        )
        is_usable = np.pad(invalid_fraction <= max_invalid_fraction, (0, PATCH_PX - 1))
        is_usable.reshape(source_count, -1, is_usable.shape[1])[:, 1 - PATCH_PX :] = False
        if not is_usable.any():
            return None
        rows, columns = STRIDE_PX * self.patches.T
        crop_height = len(is_usable) // crop_count if is_own_source else 0
        fallbacks = _sample_sources(is_usable, source_count, rows // crop_height if crop_height else 0 * rows, rng)
        radii = (MIN_SEARCH_RADIUS_PX + 1.5 * self.hole_radius[rows + STRIDE_PX, columns + STRIDE_PX]) / self.scale
        weights = cv2.merge([cv2.convertScaleAbs(self.confidence, alpha=15, beta=1)] * 4)
        features = self.source.make_features(self.source.pixels)
        costs = np.pad(compute_patch_means(self.source.costs), (0, PATCH_PX - 1))
        has_offsets = offsets is not None
        offsets = _upsample_offsets(offsets, self.vote_weights.shape)
        for _ in range(COARSE_ROUND_COUNT if self.scale > 1 else config.full_size_round_count):
            send_heartbeat()
            target = self.image.make_features(self.render_patches(offsets) if has_offsets else self.image.pixels)
            images = (target, weights, features, is_usable, costs)
            seed = int(rng.integers(2**31))
            update_nnf(*images, self.patches, offsets, radii, fallbacks, crop_height, config.candidate_count, seed)
            has_offsets = True
        return offsets


def synthesize_texture(
    fills: np.ndarray,
    invalid_mask: np.ndarray,
    boundary_distance: np.ndarray,
    config: SearchConfig,
    rng: Generator,
    *,
    exemplar_weight: np.ndarray,
    hint_distance: np.ndarray,
    send_heartbeat: Callable[[], None],
    source: PatchImage | None = None,
) -> np.ndarray:
    """Return `fills`, (B, H, W, 3) float32, textured wherever `boundary_distance` is above 0.

    `invalid_mask` is (B, H, W) bool, and the others are (B, H, W) float32. `exemplar_weight` is how much of the fill
    is already a copied motif. `hint_distance` is the distance to the nearest line or color hint, which the patches
    must respect. With a `source`, all patches come from it, and they replace the fill even in narrow holes.
    """
    max_distance = float(boundary_distance.max())
    crop_count, height, width = boundary_distance.shape
    if max_distance < 1.5 or min(height, width) < PATCH_PX:
        return fills
    level_count = int(np.clip(np.ceil(np.log2(max_distance / COARSEST_RADIUS_PX)), 0, MAX_LEVEL))
    level_count = min(level_count, int(np.log2(min(height, width) / PATCH_PX)))
    padding = [(0, 0), *((0, -side % (STRIDE_PX << level_count)) for side in (height, width)), (0, 0)]
    fill, invalid_mask, distance, exemplar_weight, hint_distance = (
        np.concatenate(np.pad(values, padding[: values.ndim], "symmetric"))
        for values in (fills, invalid_mask.astype(np.float32), boundary_distance, exemplar_weight, hint_distance)
    )
    ramp = np.minimum(distance / RAMP_PX, 1)
    constrained_distance = np.minimum(distance, hint_distance)
    hole_radius = _estimate_hole_radius(constrained_distance)
    low_frequency_weight = (
        np.interp(hole_radius, *LOW_FREQUENCY_WEIGHTS).astype(np.float32) if source is None else np.ones_like(ramp)
    )
    hint_ramp = np.minimum(hint_distance / HINT_RANGE_PX, 1)
    sharpening = SHARPENING_GAIN * ramp * hint_ramp * (1 - low_frequency_weight) * (1 - exemplar_weight)
    low_frequency_weight *= hint_ramp
    detail = fill - apply_blur(fill, 2.5)
    fill += _scale_colors(detail, sharpening)
    # At a hint, patches get half their strength, and none at an edge: a patch's own edge would fray a drawn one.
    ramp *= 1 - (1 - hint_ramp) * np.minimum(0.5 + compute_mean_square(detail) / CORRECTION_RANGE**2, 1)

    costs = np.zeros_like(distance)
    if max_distance > LOW_FREQUENCY_WEIGHTS[0][0] and source is None:  # Grain alone brings no foreign color.
        half = (len(fill) // 2, fill.shape[1] // 2)
        is_context = resize_array(invalid_mask * (hint_distance > 0), half) == 0
        context_weights = is_context * apply_blur(resize_array(distance, half), max(max_distance / 20, 0.8))
        costs = resize_array(
            compute_rarity_costs(resize_array(fill, half), context_weights, crop_count), distance.shape
        )
    image = PatchImage.from_pixels(fill, invalid_mask, costs)
    min_weight, max_weight = TRUSTED_EXEMPLAR_WEIGHTS
    exemplar_trust = (apply_blur(exemplar_weight, EXEMPLAR_SIGMA_PX) - min_weight) / (max_weight - min_weight)
    levels = [
        _Level(
            image,
            source or image,
            scale=1,
            strength=ramp * (1 - 0.7 * exemplar_weight),
            low_frequency_weight=low_frequency_weight * (1 - exemplar_trust.clip(exemplar_weight, 1)),
            confidence=np.maximum(1 / (1 + constrained_distance / 2), exemplar_weight),
            hole_radius=hole_radius,
        )
    ]
    for _ in range(level_count):
        levels.append(levels[-1].downsample_level())
    offsets = None
    for level in reversed(levels):
        offsets = level.search_offsets(offsets, crop_count, config, rng, send_heartbeat)
    if offsets is None:
        return fills
    textured = levels[0].render_patches(offsets, is_final=True)
    luma = compute_channel_mean(textured)
    textured += cv2.merge([(luma - apply_blur(luma, GRAIN_SIGMA_PX)) * sharpening / 2] * 3)
    return textured.reshape(crop_count, -1, *textured.shape[1:])[:, :height, :width]


def _estimate_hole_radius(boundary_distance: np.ndarray) -> np.ndarray:
    """Return the greatest `boundary_distance` within about 12 px of each pixel."""
    maxima = cv2.dilate(boundary_distance[::4, ::4], np.ones((6, 6), np.uint8))
    return resize_array(apply_blur(maxima, 1.5), boundary_distance.shape)


def _sample_sources(is_usable: np.ndarray, crop_count: int, crop_indices: np.ndarray, rng: Generator) -> np.ndarray:
    """Return (N, 2) random usable corners: one in each crop of `crop_indices`, or anywhere if that crop has none."""
    corners = np.flatnonzero(is_usable)
    starts = corners.searchsorted(np.arange(crop_count + 1) * (is_usable.size // crop_count))
    first, end = starts[crop_indices], starts[crop_indices + 1]
    chosen = rng.integers(np.where(first < end, first, 0), np.where(first < end, end, len(corners)))
    return np.stack(np.divmod(corners[chosen], is_usable.shape[1]), 1)


def _upsample_offsets(offsets: np.ndarray | None, grid_shape: tuple[int, ...]) -> np.ndarray:
    """Return the coarser level's `offsets` on a grid of `grid_shape`, or zeros if there are none."""
    if offsets is None:
        return np.zeros((*grid_shape, 2), np.int64)
    rows, columns = (
        ((np.arange(size) - 1) // 2).clip(0, coarse_size - 1)
        for size, coarse_size in zip(grid_shape, offsets.shape, strict=False)
    )
    return 2 * offsets[np.ix_(rows, columns)]
