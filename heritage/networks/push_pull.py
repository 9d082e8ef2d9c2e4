"""Push-pull interpolation of tensors."""

import torch
from torch import Tensor
from torch.nn import functional as F

from heritage.networks.layers import downsample_2x, upsample_bilinear


def fill_push_pull(masked_image: Tensor, hole_fraction: Tensor) -> Tensor:
    """Return a smooth fill, (B, C, H, W), by push-pull interpolation.

    `hole_fraction` is (B, 1, H, W) in [0, 1], and `masked_image` is the image times 1 - `hole_fraction`.
    """
    if max(masked_image.shape[2:]) == 1:
        return masked_image / (1 - hole_fraction).clamp(min=1e-6)
    coarse_fill = fill_push_pull(downsample_2x(masked_image), downsample_2x(hole_fraction))
    # A pixel that is at least half known gets full weight, which biases the fill toward the boundary's colors.
    gain = 1 / (1 - hole_fraction).clamp(min=0.5)
    weighted_image = masked_image * gain
    fill_weight = 1 - (1 - hole_fraction) * gain
    estimate = torch.addcmul(weighted_image, fill_weight, upsample_bilinear(coarse_fill, 2, masked_image))
    blurred = F.avg_pool2d(F.pad(estimate, (1, 1, 1, 1), "replicate"), 3, 1)
    return torch.addcmul(weighted_image, fill_weight, blurred)
