"""An untrained fill that continues edges into a hole, by anisotropic diffusion from coarse to fine.

At each level, the fill minimizes its squared derivative along the local edge direction, plus small membrane and
thin-plate energies. The direction comes from the structure tensor of the coarser level's fill.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from heritage.networks.layers import blur_box, composite_fill, downsample_2x, upsample_bilinear
from heritage.networks.push_pull import fill_push_pull

MIN_SIDE_PX = 8  # A smaller level is filled by push-pull interpolation.
MIN_HOLE_FRACTION = 0.85  # A coarse pixel with a lower hole fraction takes the mean of its known pixels.
FILL_GRADIENT_WEIGHT = 0.1  # In the structure tensor, relative to the gradients between known pixels.
MEMBRANE_WEIGHT = 0.005
THIN_PLATE_WEIGHT = 0.05
ITERATION_COUNT = 12  # Per level.
MOMENTUM = 0.65
# The denominator bounds the energy's largest eigenvalue. Descent is stable for a numerator below 2 * (1 + MOMENTUM).
STEP_SIZE = 3 / (8 + 4 * MEMBRANE_WEIGHT + 32 * THIN_PLATE_WEIGHT)


def fill_anisotropic(image: Tensor, mask: Tensor) -> Tensor:
    """Return `image`, (B, C, H, W), filled where `mask`, (B, 1, H, W), is 1. The masked pixels have no effect."""
    masked_image = image.contiguous() * (1 - mask)  # Planar layout is several times faster for three channels.
    if min(mask.shape[2:]) < MIN_SIDE_PX:
        return fill_push_pull(masked_image, mask)
    hole_fraction = downsample_2x(mask)
    coarse_image = downsample_2x(masked_image) / (1 - hole_fraction).clamp(min=1e-6)
    coarse_fill = fill_anisotropic(coarse_image, (hole_fraction > MIN_HOLE_FRACTION).to(mask.dtype))
    fill = composite_fill(upsample_bilinear(coarse_fill, 2, mask), masked_image, mask)
    diffusion_tensor = _compute_diffusion_tensor(fill, mask)
    velocity = torch.zeros_like(fill)
    for _ in range(ITERATION_COUNT):
        gradient = _compute_energy_gradient(fill, diffusion_tensor)
        velocity = torch.addcmul(MOMENTUM * velocity, mask, gradient, value=-STEP_SIZE)
        fill = fill + velocity
    return fill


def _compute_diagonal_differences(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the differences along the two diagonals of each 2x2 cell of `image`, each (B, C, H - 1, W - 1)."""
    return image[..., 1:, 1:] - image[..., :-1, :-1], image[..., :-1, 1:] - image[..., 1:, :-1]


def _compute_diffusion_tensor(image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the entries uu, uv and vv of a matrix of trace 1 per cell, whose major axis lies along the edges."""
    du, dv = _compute_diagonal_differences(image)
    weights = (1 - F.avg_pool2d(mask, 2, 1)).square().clamp(min=FILL_GRADIENT_WEIGHT)
    products = torch.stack([(du * du).sum(1), (du * dv).sum(1), (dv * dv).sum(1)], 1)
    uu, uv, vv = blur_box(blur_box(products * weights, 7), 5).split(1, 1)
    uu, vv = uu + 3e-6, vv + 3e-6  # A flat region is isotropic.
    # Squaring the structure tensor sharpens its anisotropy, and its adjugate swaps the axes.
    trace = uu**2 + 2 * uv**2 + vv**2
    return (vv**2 + uv**2) / trace, -uv * (uu + vv) / trace, (uu**2 + uv**2) / trace


def _compute_energy_gradient(image: Tensor, diffusion_tensor: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    uu, uv, vv = diffusion_tensor
    du, dv = _compute_diagonal_differences(image)
    flux_u = torch.addcmul(uu * du, uv, dv)
    flux_v = torch.addcmul(vv * dv, uv, du)
    gradient = _apply_negative_laplacian(MEMBRANE_WEIGHT * image + THIN_PLATE_WEIGHT * _apply_negative_laplacian(image))
    gradient[..., 1:, 1:] += flux_u
    gradient[..., :-1, :-1] -= flux_u
    gradient[..., :-1, 1:] += flux_v
    gradient[..., 1:, :-1] -= flux_v
    return gradient


def _apply_negative_laplacian(image: Tensor) -> Tensor:
    padded = F.pad(image, (1, 1, 1, 1), "replicate")
    laplacian = 4 * image
    for neighbor in (padded[..., :-2, 1:-1], padded[..., 2:, 1:-1], padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]):
        laplacian -= neighbor
    return laplacian
