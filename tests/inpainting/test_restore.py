import cv2
import numpy as np
import PIL.Image
import pytest
import skimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

import heritage
from heritage.damage.examples import EXAMPLES, draw_example
from heritage.inpainting.methods import METHODS, QUALITIES, MethodConfig, load_method
from heritage.metrics import compute_psnr

NETWORKS = ["auto", "mural", "embroidery"]


@pytest.mark.parametrize("method", METHODS)
@given(
    height=st.integers(1, 90),
    width=st.integers(2, 150),
    channels=st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    dtype=st.sampled_from([np.uint8, np.uint16, np.float32, np.float64]),
    seed=st.integers(0, 999),
)
def test_only_the_mask_changes_and_what_lies_under_it_has_no_effect(method, height, width, channels, dtype, seed):
    rng = np.random.default_rng(seed)
    max_value = np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1
    image = (rng.random((height, width, *channels)) * max_value).astype(dtype)
    mask = rng.random((height, width)) < 0.1
    mask[: height // 2, width // 2 :] = True
    mask[0, 0] = False
    other, before = image.copy(), image.copy()
    colors = other[..., :-1] if channels in [(2,), (4,)] else other
    colors[mask] = np.nan if max_value == 1 else max_value

    result = heritage.restore(image, mask, method).image

    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    np.testing.assert_array_equal(image, before)
    np.testing.assert_array_equal(result[~mask], image[~mask])
    np.testing.assert_array_equal(heritage.restore(other, mask, method).image, result)
    assert np.isfinite(result).all()
    if channels in [(2,), (4,)]:
        np.testing.assert_array_equal(result[..., -1], image[..., -1])


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("method", NETWORKS)
def test_shipped_networks_beat_telea_on_images_they_never_saw(method, name):
    intact, damaged, mask = draw_example(name)
    network_psnr, telea = (
        compute_psnr(intact[mask], heritage.restore(damaged, mask, m).image[mask]) for m in (method, "telea")
    )
    assert network_psnr > telea + 0.5


@pytest.mark.parametrize("method", ["mural", "embroidery"])
def test_averaging_over_flips_helps_the_papers_networks(method):
    painting, _, hole_mask = (array[:256, :384] for array in draw_example("mural"))
    standard, best = (
        heritage.restore(painting, hole_mask, method, quality, texture=0).image for quality in ("standard", "best")
    )
    assert compute_psnr(painting[hole_mask], best[hole_mask]) > compute_psnr(painting[hole_mask], standard[hole_mask])


@pytest.mark.parametrize("method", NETWORKS)
def test_a_mask_drawn_too_tight_does_not_smear_the_damage(method):
    rng = np.random.default_rng(0)
    image = (rng.normal(0, 4, (128, 128, 1)) + np.array([60, 90, 130])).astype(np.uint8)
    radius = np.hypot(*(np.indices((128, 128)) - 64))
    image[radius < 15.5] = (225, 215, 195)
    mask = radius < 14
    errors = {
        m: abs(heritage.restore(image, mask, m).image[mask].mean(0) - (60, 90, 130)).max() for m in (method, "telea")
    }
    assert errors[method] < 20 < errors["telea"]


@pytest.mark.parametrize("method", NETWORKS)
def test_a_16_bit_fill_has_16_bit_precision(method, painting, hole_mask):
    fill = heritage.restore(painting.astype(np.uint16) * 257, hole_mask, method).image[hole_mask]
    assert len(np.unique(fill)) > 1000


@pytest.mark.parametrize("shape", [(3, 5000), (5000, 3), (1, 2)])
@pytest.mark.parametrize("method", NETWORKS)
def test_slivers_are_filled_with_their_color(method, shape):
    image, mask = np.full((*shape, 3), 120, np.uint8), np.zeros(shape, bool)
    mask[-(shape[0] // 1000 + 1) :, -(shape[1] // 1000 + 1) :] = True
    np.testing.assert_allclose(heritage.restore(image * ~mask[..., None], mask, method).image, image, atol=10)


def test_paths_arrays_and_pil_images_agree_and_nothing_is_printed(painting, hole_mask, tmp_path, capfd):
    image, mask = PIL.Image.fromarray(painting), PIL.Image.fromarray(hole_mask)
    image.save(tmp_path / "a.png")
    mask.save(tmp_path / "m.png")
    expected = heritage.restore(painting, hole_mask).image
    np.testing.assert_array_equal(heritage.restore(image, mask).image, expected)
    np.testing.assert_array_equal(heritage.restore(str(tmp_path / "a.png"), tmp_path / "m.png").image, expected)
    np.testing.assert_array_equal(heritage.restore(painting, ~hole_mask, invert_mask=True).image, expected)
    assert capfd.readouterr() == ("", "")


def test_an_empty_mask_changes_nothing(painting, hole_mask):
    np.testing.assert_array_equal(heritage.restore(painting, hole_mask & False).image, painting)


def test_a_result_does_not_follow_later_changes_to_its_inputs(painting, hole_mask):
    image, mask = painting.copy(), hole_mask.copy()
    result = heritage.restore(image, mask)
    image[:], mask[:] = 0, False
    np.testing.assert_array_equal(result.mask, hole_mask)
    np.testing.assert_array_equal(result.image[~hole_mask], painting[~hole_mask])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda image, mask: (image, mask[:100]), "mask is 256x100 but the image is 256x192"),
        (lambda image, mask: (image, ~mask), "probably inverted"),
        (lambda image, mask: (image, mask | True), "whole image"),
        (lambda image, mask: (image, mask, "lama"), "no method 'lama'"),
        (lambda image, mask: (image, mask, "auto", "high"), "no quality 'high'"),
        (lambda image, mask: (image.astype(np.float32), mask), "from 0 to 1"),
        (lambda image, mask: (image.astype(np.int64), mask), "int64"),
        (lambda image, mask: (image.transpose(2, 0, 1), mask), "shape"),
        (lambda image, mask: (PIL.Image.fromarray(image).convert("CMYK"), mask), "CMYK"),
        (lambda image, mask: (None, mask), "NoneType"),
    ],
)
def test_bad_input_is_rejected_with_its_cause(change, message, painting, hole_mask):
    with pytest.raises(heritage.InputError, match=message):
        heritage.restore(*change(painting, hole_mask))


def test_true_lines_improve_the_mural_models_fill_however_thickly_drawn():
    intact, _, _ = draw_example("mural")
    target, mask = intact[32:288, 256:512], np.zeros((256, 256), bool)
    mask[60:110, 40:220] = mask[160:210, 40:220] = True
    lines = skimage.feature.canny(skimage.color.rgb2gray(target), 2)
    free, guided, thick = (
        compute_psnr(target[mask], heritage.restore(target, mask, "mural", lines=array).image[mask])
        for array in (None, lines, cv2.dilate(lines.view(np.uint8), np.ones((3, 3))))
    )
    assert min(guided, thick) > free + 0.5


def test_proposed_lines_continue_an_edge_through_a_hole():
    image, mask = np.full((128, 128, 3), 60, np.uint8), np.zeros((128, 128), bool)
    image[64:], mask[50:80, 58:70] = 200, True
    rows, columns = np.nonzero(heritage.propose_lines(image, mask))
    assert set(columns) == set(range(58, 70))
    assert abs(rows - 63.5).max() < 3


@pytest.mark.parametrize("method", NETWORKS)
def test_uncertainty_follows_the_error_and_leaves_the_fill_alone(method):
    intact, damaged, mask = (array[:256, :384] for array in draw_example("mural"))
    result = heritage.restore(damaged, mask, method, uncertainty=True)
    error = np.sqrt(np.square(result.image / 255 - intact / 255).mean(2))
    assert spearmanr(result.uncertainty[mask], error[mask]).statistic > 0.4
    assert not result.uncertainty[~mask].any()
    np.testing.assert_array_equal(result.image, heritage.restore(damaged, mask, method).image)


def test_progress_rises_and_can_cancel():
    _, damaged, mask = draw_example("mural")
    fractions = []
    heritage.restore(damaged, mask, progress=fractions.append)
    assert fractions == sorted(fractions) and 0 == fractions[0] < fractions[-1] <= 1
    with pytest.raises(ZeroDivisionError):
        heritage.restore(damaged, mask, progress=lambda fraction: 1 / fraction)


def test_a_batch_that_memory_cannot_hold_is_halved(painting, monkeypatch):
    painting = np.tile(painting, (3, 3, 1))
    mask = np.zeros(painting.shape[:2], bool)
    mask[30::120, 30::120] = True
    expected, method = (
        heritage.restore(painting, mask, quality="draft").image,
        load_method(MethodConfig("auto", "draft")),
    )
    call_network, rejected_sizes = method._call_network, []

    def run_with_limited_memory(image, holes, **options):
        if len(image) > 2:
            rejected_sizes.append(len(image))
            raise torch.OutOfMemoryError
        return call_network(image, holes, **options)

    monkeypatch.setattr(method, "_call_network", run_with_limited_memory)
    monkeypatch.setattr(method, "_out_of_memory_pixel_count", method._out_of_memory_pixel_count)
    np.testing.assert_allclose(heritage.restore(painting, mask, quality="draft").image, expected, atol=1)
    rejected_count = len(rejected_sizes)
    heritage.restore(painting, mask)
    assert len(rejected_sizes) == rejected_count > 0


@pytest.mark.parametrize("quality", ["standard", "best"])
def test_a_run_can_be_cancelled_inside_a_tile(quality, painting, hole_mask, monkeypatch):
    monkeypatch.setattr("heritage.inpainting.progress.HEARTBEAT_INTERVAL_S", 0)
    fractions = []

    def cancel_on_fifth_call(fraction):
        fractions.append(fraction)
        if len(fractions) == 5:
            raise TimeoutError

    hole_mask[100:] = False  # One tile remains.
    with pytest.raises(TimeoutError):
        heritage.restore(painting, hole_mask, "mural", quality, progress=cancel_on_fifth_call)
    assert fractions == [0] * 5


@pytest.mark.parametrize("quality", QUALITIES)
@pytest.mark.parametrize("method", METHODS)
def test_a_loaded_method_has_its_declared_capabilities(method, quality):
    config = MethodConfig(method, quality)
    assert load_method(config).capabilities == config.spec.get_capabilities(quality)
