"""The user's lines and color hints, cropped to a batch of tiles."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from heritage.inpainting.methods.filters import apply_blur, fill_push_pull
from heritage.inpainting.methods.interface import InpaintContext, TileBatch
from heritage.io.box import Box
from heritage.io.masked_image import MaskedImage

COLOR_HINT_SIGMA_PX = 1  # Finer detail within a color hint comes from the network.
REJECTED_HINT_OFFSET = 0.3  # Where the network misses a hint's color by this much, its detail there is discarded.


class Hints(NamedTuple):
    """The hints for one `TileBatch`."""

    edge_map: np.ndarray  # (B, H, W) bool, with lines one pixel wide.
    colors: np.ndarray  # (B, H, W, 3) float32, read only within `color_mask`.
    color_mask: np.ndarray  # (B, H, W) bool, within the invalid pixels.


def skeletonize_mask(mask: np.ndarray) -> np.ndarray:
    """Return the center line of each stroke in `mask`, (H, W) bool. The networks are trained on 1 px lines."""
    from skimage.morphology import skeletonize  # Slow to import, and needed only with lines.

    return skeletonize(mask)


def enforce_hints(
    fills: np.ndarray, invalid_masks: np.ndarray, hints: Hints, send_heartbeat: Callable[[], None]
) -> None:
    """Correct `fills`, (B, H, W, 3), in place, so that each hint has its mean color and each line is a boundary.

    A network weighs a color hint against the context, and would dilute an unlikely one. The correction fades to zero
    at the boundary of `invalid_masks`, (B, H, W) bool.
    """
    from heritage.inpainting.methods import contours  # Slow to import, and needed only with hints.

    for fill, invalid_mask, edge_map, colors, color_mask in zip(fills, invalid_masks, *hints, strict=True):
        send_heartbeat()
        if color_mask.any():
            fill += _compute_color_correction(fill, invalid_mask, colors, color_mask)
        contours.enforce_contours(fill, invalid_mask & ~color_mask, edge_map)


def _compute_color_correction(
    fill: np.ndarray, invalid_mask: np.ndarray, colors: np.ndarray, color_mask: np.ndarray
) -> np.ndarray:
    """Return the (H, W, 3) change to `fill` that gives each hint of `color_mask`, (H, W) bool, its `colors`."""
    weights = color_mask.astype(np.float32)
    errors = fill_push_pull(colors, weights) - fill
    offsets = apply_blur(errors * weights[..., None], COLOR_HINT_SIGMA_PX)
    offsets *= (weights / (apply_blur(weights, COLOR_HINT_SIGMA_PX) + 1e-6))[..., None]
    spread = fill_push_pull(offsets, np.maximum(weights, ~invalid_mask))
    # Around a hint, a channel moves only toward the hint's value. An overshoot would leave a halo.
    spread = spread.clip(np.minimum(errors, 0), np.maximum(errors, 0))
    rejection = np.minimum(abs(offsets).max(2, keepdims=True) / REJECTED_HINT_OFFSET, 1)
    under_hints = offsets + rejection * (errors - offsets)
    return np.where(color_mask[..., None], under_hints, spread) * invalid_mask[..., None]


class HintReader:
    """Crops the hints of `context` to tiles at any pyramid level."""

    def __init__(self, context: InpaintContext) -> None:
        self._edge_map = context.edge_map
        self._colors: MaskedImage | None = None
        if (colors := context.colors) is not None:
            self._colors = MaskedImage(
                lambda box: colors.paste(np.zeros((*box.shape, 3), np.float32), box), ~colors.mask
            )

    def read_hints(self, batch: TileBatch) -> Hints | None:
        """Return the hints within `batch`, at its scale, or None if the context has none."""
        if self._edge_map is None and self._colors is None:
            return None
        level = batch.pyramid_level
        hints = Hints(np.zeros_like(batch.invalid_mask), np.zeros_like(batch.pixels), np.zeros_like(batch.invalid_mask))
        for box, edge_map, colors, color_mask in zip(batch.boxes, *hints, strict=True):
            if self._edge_map is not None:
                rows, columns = np.nonzero(self._edge_map[box.scale_by(2**level).slices])
                edge_map[rows >> level, columns >> level] = True
                edge_map[:] = skeletonize_mask(edge_map)
            if self._colors is not None:
                unpadded = Box(0, 0, *box.shape).slices
                colors[unpadded], color_mask[unpadded] = self._colors.downsample_image(level).read_window(box)
        return hints._replace(color_mask=hints.color_mask & batch.invalid_mask)
