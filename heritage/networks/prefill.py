"""Untrained initial fills, so that a small network only has to predict a residual."""

from torch import Tensor
from torch.nn import functional as F

from heritage.networks.anisotropic_fill import fill_anisotropic
from heritage.networks.layers import blur_box, upsample_bilinear
from heritage.networks.push_pull import fill_push_pull

STATISTICS_CELL_PX = 4


class Prefill:
    """The push-pull fill of `image`, (B, C, H, W), where `mask`, (B, 1, H, W), is 1.

    The attribute `image` is that fill, and `standardised` is the same at zero mean and unit variance per sample.
    """

    def __init__(self, image: Tensor, mask: Tensor) -> None:
        self.image = fill_push_pull(image * (1 - mask), mask)
        self._mask = mask
        self._mean = self.image.mean((2, 3), keepdim=True)
        self._std = (self.image - self._mean).square().mean((1, 2, 3), keepdim=True).sqrt() + 0.02
        self.standardised = self.standardize_image(self.image)

    def standardize_image(self, image: Tensor) -> Tensor:
        """Standardize another `image`, (B, C, H, W), with the prefill's mean and standard deviation."""
        return (image - self._mean) / self._std

    def corrected(self, correction: Tensor) -> Tensor:
        """Return the prefill plus the residual `correction`, (B, C, H, W) in standardized units, inside the hole.

        Known pixels stay exact. Otherwise a loss on them would drive the residual to zero everywhere.
        """
        return self.image + 0.5 * self._std * self._mask * correction


class AnisotropicPrefill(Prefill):
    """A `Prefill` that continues edges. It is standardized locally, so the residual scales with the local contrast."""

    def __init__(self, image: Tensor, mask: Tensor) -> None:
        self.image = fill_anisotropic(image, mask)
        self._mask = mask
        self._mean = upsample_bilinear(blur_box(blur_box(_pool_cells(self.image))), STATISTICS_CELL_PX, mask)
        # The fill is smoother than the lost pixels, so the variance is interpolated from the known ones.
        known_variance = (self.image - self._mean).square().mean(1, keepdim=True) * (1 - mask)
        variance = fill_push_pull(_pool_cells(known_variance), _pool_cells(mask))
        self._std = upsample_bilinear(blur_box(variance, 5).sqrt() + 0.01, STATISTICS_CELL_PX, mask)
        self.standardised = self.standardize_image(self.image)


def _pool_cells(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, STATISTICS_CELL_PX, ceil_mode=True)
