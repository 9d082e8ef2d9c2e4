import cv2
import numpy as np
import pytest
import scipy.signal
import skimage

import heritage
from eval.perceptual import compute_detail_ratio
from heritage.damage.examples import draw_example
from heritage.inpainting.methods.hints import skeletonize_mask
from heritage.metrics import compute_psnr

HAIR, SKIN, ROBE = (25, 22, 28), (232, 222, 212), (150, 95, 85)
ROWS, COLUMNS = np.indices((224, 224))
HOLE = np.hypot(ROWS - 112, COLUMNS - 112) < 36


def paint_regions(*regions):
    """Return grainy skin, overpainted with each (mask, colour)."""
    image = np.full((*HOLE.shape, 3), SKIN, float)
    for mask, color in regions:
        image[mask] = color
    return (image + np.random.default_rng(0).normal(0, 4, (*HOLE.shape, 1))).clip(0, 255).astype(np.uint8)


def is_near(pixels, color):
    return abs(pixels.astype(int) - color).max(-1) < 40


@pytest.mark.parametrize("seed", range(3))
def test_two_regions_meet_in_an_edge_without_a_color_from_elsewhere(seed):
    image = paint_regions((ROWS < 112 - 0.012 * (COLUMNS - 112) ** 2, HAIR), (ROWS > 185, ROBE))
    fill = heritage.restore(image, HOLE, seed=seed).image[HOLE]
    assert is_near(fill, ROBE).mean() < 0.01
    assert (is_near(fill, HAIR) | is_near(fill, SKIN)).mean() > 0.9


def test_a_drawn_contour_becomes_a_crisp_boundary():
    hair = 112 + 16 * np.cos(np.clip((COLUMNS - 112) / 34, -1, 1) * np.pi / 2) ** 2 > ROWS
    image = paint_regions((hair, HAIR))
    lines = cv2.morphologyEx(hair.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    free, guided = (heritage.restore(image, HOLE, lines=given).image for given in (None, lines))
    beside_line = HOLE & ~cv2.dilate(lines.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    assert is_near(guided, image)[beside_line].mean() > 0.95 > is_near(free, image)[beside_line].mean()


def test_true_lines_improve_the_default_fill():
    intact = draw_example("mural")[0][32:288, 256:512]
    mask = np.zeros((256, 256), bool)
    mask[60:110, 40:220] = mask[160:210, 40:220] = True
    lines = skimage.feature.canny(skimage.color.rgb2gray(intact), 2)
    free, guided = (
        compute_psnr(intact[mask], heritage.restore(intact, mask, lines=x).image[mask]) for x in (None, lines)
    )
    assert guided > free + 1


def test_a_thick_stroke_is_thinned_to_one_pixel():
    stroke = cv2.line(np.zeros((200, 200), np.uint8), (40, 40), (160, 160), 1, 40) > 0
    assert 100 < skeletonize_mask(stroke).sum() < 140


@pytest.mark.parametrize("color", [HAIR, (40, 150, 60)])
@pytest.mark.parametrize("quality", ["draft", "standard"])
def test_a_dab_sets_the_color_even_if_the_image_lacks_it(color, quality):
    image = paint_regions((ROWS < 85, HAIR))
    dab = np.hypot(ROWS - 112, COLUMNS - 112) < 9
    layer = np.dstack([np.full_like(image, color), 255 * dab.view(np.uint8)])
    result = heritage.restore(image, HOLE, quality=quality, colors=layer).image
    assert is_near(result[dab], color).mean() > 0.9
    assert (result[HOLE] > np.maximum(SKIN, color) + 15).any(1).mean() < 0.02  # No bright halo.
    np.testing.assert_array_equal(result[~HOLE], image[~HOLE])


@pytest.mark.parametrize("method", ["auto", "mural"])
def test_the_fill_comes_from_the_source_however_far_it_is(method):
    image = np.hstack([paint_regions(), *[paint_regions()] * 3, paint_regions((ROWS >= 0, ROBE))])
    mask, source = np.zeros((2, *image.shape[:2]), bool)
    mask[:, :224] = HOLE
    source[60:120, -100:-30] = True
    fill = heritage.restore(image, mask, method, source=source).image[:, :224]
    assert is_near(fill[np.hypot(ROWS - 112, COLUMNS - 112) < 28], ROBE).all()


def test_texture_runs_from_the_smooth_estimate_to_full_grain():
    image = paint_regions()
    smooth, half, full = (heritage.restore(image, HOLE, texture=amount).image for amount in (0, 0.5, 1))
    np.testing.assert_array_equal(smooth, heritage.restore(image, HOLE, quality="draft").image)
    np.testing.assert_allclose(half, (smooth.astype(int) + full) / 2, atol=1)
    assert compute_detail_ratio(image, smooth, HOLE) < 0.3 < 0.6 < compute_detail_ratio(image, full, HOLE)


@pytest.mark.parametrize("method", ["mural", "embroidery"])
@pytest.mark.parametrize("color", [SKIN, ROBE])
def test_a_fill_of_flat_paint_has_no_periodic_peak(method, color):
    image = paint_regions((ROWS >= 0, color)) / np.float32(255)
    mask = (abs(ROWS - 111.5) < 36) & (abs(COLUMNS - 111.5) < 36)
    fill = heritage.restore(image, mask, method, "draft").image[80:144, 80:144].mean(2)
    window = np.outer(*[scipy.signal.windows.hann(64, sym=False)] * 2)
    amplitudes = 2 * 255 * abs(np.fft.fft2((fill - fill.mean()) * window)) / window.sum()
    frequencies = np.fft.fftfreq(64)
    # A grid with a period of up to 10 px, and an amplitude of a quarter of an 8-bit level, would not survive rounding.
    assert amplitudes[np.hypot(frequencies[:, None], frequencies) >= 0.1].max() < 0.25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"texture": 1.5}, "`texture` must be a number from 0 to 1, got 1.5"),
        ({"texture": 0.5, "quality": "draft"}, "`texture` needs"),
        ({"source": HOLE}, "`source` must mark an intact area"),
        ({"source": ~HOLE, "method": "telea"}, "`source` needs"),
        ({"lines": HOLE, "method": "embroidery"}, "`lines` needs"),
        ({"colors": np.zeros((224, 224, 4), np.uint8), "method": "mural"}, "`colors` needs"),
        ({"colors": np.zeros((224, 224, 3), np.uint8)}, "no alpha channel"),
        ({"colors": np.zeros((100, 224, 4), np.uint8)}, "224x100 but the image is 224x224"),
        ({"weights": "residual-damage"}, "does not fill holes"),
    ],
)
def test_steering_that_cannot_apply_is_rejected(options, message):
    with pytest.raises(heritage.InputError, match=message):
        heritage.restore(paint_regions(), HOLE, **options)
