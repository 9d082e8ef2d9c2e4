"""Random fields, distance maps and sample selection for batches, without reading a value back from the device."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def select_samples(batch_size: int, start_fraction: float, end_fraction: float) -> slice | None:
    """Return the slice of a batch between two fractions, or None if it is empty.

    Rounding is stochastic, so that a small batch has the right number of samples on average.
    """
    offset = torch.rand((), dtype=torch.float64).item()
    start, end = (math.floor(batch_size * fraction + offset) for fraction in (start_fraction, end_fraction))
    return slice(start, end) if start < end else None


def draw_uniform(like: Tensor, low: float = 0, high: float = 1) -> Tensor:
    """Return one uniform value, (B, 1, 1, 1), for each sample of `like`."""
    return torch.empty(len(like), 1, 1, 1, device=like.device).uniform_(low, high)


def draw_bernoulli(like: Tensor, probability: float) -> Tensor:
    """Return one bool, (B, 1, 1, 1), for each sample of `like`."""
    return draw_uniform(like) < probability


def draw_field(like: Tensor, cell_height_px: float, cell_width_px: float | None = None) -> Tensor:
    """Return a smooth field in [0, 1], (B, 1, H, W), that interpolates uniform values on a grid of these cells."""
    height, width = like.shape[2:]
    grid_shape = math.ceil(height / cell_height_px), math.ceil(width / (cell_width_px or cell_height_px))
    return F.interpolate(torch.rand(len(like), 1, *grid_shape, device=like.device), (height, width), mode="bilinear")


def compute_distance(mask: Tensor, max_distance_px: int) -> Tensor:
    """Return each pixel's Euclidean distance to the nearest 1 in `mask`, clamped to `max_distance_px`."""
    offsets = torch.arange(-max_distance_px, max_distance_px + 1, device=mask.device).square()
    squared = (1 - mask) * max_distance_px**2
    for _ in range(2):  # The squared distance is separable: rows, then columns.
        padded = F.pad(squared, (max_distance_px, max_distance_px), value=max_distance_px**2)
        squared = (padded.unfold(3, len(offsets), 1) + offsets).amin(4).mT
    return squared.sqrt()
