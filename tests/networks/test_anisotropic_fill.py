import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from heritage.networks import anisotropic_fill
from heritage.networks.anisotropic_fill import fill_anisotropic
from heritage.networks.prefill import AnisotropicPrefill
from heritage.networks.push_pull import fill_push_pull

ROWS, COLUMNS = torch.meshgrid(torch.arange(64.0) - 32, torch.arange(64.0) - 32, indexing="ij")
DISK_MASK = (torch.hypot(ROWS, COLUMNS) < 10).float()[None, None]


def draw_edge(degrees):
    distance = ROWS * np.cos(np.radians(degrees)) + COLUMNS * np.sin(np.radians(degrees))
    return (0.2 + 0.6 * (2 * distance).sigmoid()).expand(1, 3, 64, 64)


@pytest.mark.parametrize("degrees", [0, 20, 45, 90, 135, 160])
def test_an_edge_is_continued_with_under_half_the_error_of_push_pull(degrees):
    image = draw_edge(degrees)
    fills = fill_anisotropic(image, DISK_MASK), fill_push_pull(image * (1 - DISK_MASK), DISK_MASK)
    anisotropic_error, push_pull_error = ((fill - image).square().sum() for fill in fills)
    assert anisotropic_error < push_pull_error / 2


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 1), st.integers(0, 99))
def test_fill_is_bounded_and_independent_of_masked_pixels(height, width, coverage, seed):
    generator = torch.Generator().manual_seed(seed)
    image, other = torch.rand(2, 2, 3, height, width, generator=generator)
    mask = (torch.rand(2, 1, height, width, generator=generator) < coverage).float()
    prefill = AnisotropicPrefill(image, mask)
    assert torch.equal(prefill.image * (1 - mask), image * (1 - mask))
    assert torch.equal(AnisotropicPrefill(torch.where(mask > 0, other, image), mask).standardised, prefill.standardised)
    assert (prefill.image - 0.5).abs().max() < 1


@pytest.mark.parametrize("degrees", [0, 45])
def test_descent_converges(degrees, monkeypatch):
    """An axis-aligned edge has the largest eigenvalue, so too long a step diverges there."""
    image = draw_edge(degrees) + 0.01 * torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(anisotropic_fill, "ITERATION_COUNT", 200)
    assert (fill_anisotropic(image, DISK_MASK) - image).abs().max() < 0.3


def test_a_flat_image_stays_flat():
    image = torch.full((1, 3, 64, 64), 0.7)
    torch.testing.assert_close(fill_anisotropic(image, DISK_MASK), image)


def test_prefill_is_float32_under_autocast():
    expected = AnisotropicPrefill(draw_edge(20), DISK_MASK).image
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(AnisotropicPrefill(draw_edge(20), DISK_MASK).image, expected)
