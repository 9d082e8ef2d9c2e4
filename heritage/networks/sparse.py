"""Evaluating 3x3 convolutions only at the feature pixels near a hole."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

CHUNK_SITE_COUNT = 4096  # Bounds the memory of the gathered patches.


class ActiveSites:
    """The pixels within `radius` (Chebyshev distance) of a nonzero value of `hole_fraction`, (B, 1, H, W).

    A feature map is stored as a table, (B * (H + 2 * `padding`) * (W + 2 * `padding`), C), with one row per pixel of
    the zero-padded map. `indices` are the rows of the active pixels. `padding` must be at least the largest dilation.
    """

    def __init__(self, hole_fraction: Tensor, radius: int, padding: int) -> None:
        batch_size, _, height, width = hole_fraction.shape
        self.padding = padding
        self.padded_shape = (batch_size, height + 2 * padding, width + 2 * padding)
        is_active = F.pad(dilate_by_square(hole_fraction > 0, radius), (padding,) * 4)
        self.indices = is_active.flatten().nonzero()[:, 0]
        steps = torch.arange(-1, 2, device=hole_fraction.device)
        self._neighbor_offsets = (steps[:, None] * self.padded_shape[2] + steps).flatten()
        self._neighbors_by_dilation: dict[int, Tensor] = {}

    def to_table(self, features: Tensor) -> Tensor:
        """Return a new table of `features`, (B, C, H, W)."""
        return F.pad(features.permute(0, 2, 3, 1), (0, 0, *(self.padding,) * 4)).flatten(0, 2)

    def to_feature_map(self, table: Tensor) -> Tensor:
        """Return `table` as (B, C, H, W), in channels-last layout."""
        inner = slice(self.padding, -self.padding)
        return table.unflatten(0, self.padded_shape)[:, inner, inner].contiguous().permute(0, 3, 1, 2)

    def iterate_patches(self, table: Tensor, dilation: int) -> Iterator[Tensor]:
        """Yield the dilated 3x3 patch of `table` around each active pixel, in chunks of (N, 9 * C)."""
        if dilation not in self._neighbors_by_dilation:
            self._neighbors_by_dilation[dilation] = self.indices[:, None] + dilation * self._neighbor_offsets
        for neighbors in self._neighbors_by_dilation[dilation].split(CHUNK_SITE_COUNT):
            yield table.index_select(0, neighbors.flatten()).view(len(neighbors), 9 * table.shape[1])


def dilate_by_square(mask: Tensor, radius: int) -> Tensor:
    """Return the bool `mask`, (B, 1, H, W), dilated by `radius`. On a CPU, this is far faster than max pooling."""
    for dimension, padding in ((2, (0, 0, radius, radius)), (3, (radius, radius))):
        size = mask.shape[dimension]
        padded = F.pad(mask, padding)
        for offset in range(2 * radius + 1):
            mask = mask | padded.narrow(dimension, offset, size)
    return mask
