from unittest.mock import create_autospec

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import heritage
from eval.perceptual import compute_detail_ratio
from heritage.damage.masks import draw_random_mask
from heritage.inpainting.methods import METHODS, MethodConfig, load_method
from heritage.inpainting.methods.auto import finetuning
from heritage.inpainting.methods.auto.template_matching import TemplateMatcher
from heritage.inpainting.methods.interface import InpaintContext
from heritage.io.lazy_image import LazyImage
from heritage.io.masked_image import MaskedImage
from heritage.metrics import compute_psnr


def draw_motif(seed, shape=(256, 256)):
    """Random blotches, which no network could guess."""
    blotches = cv2.resize(np.random.default_rng(seed).random((shape[0] // 8, shape[1] // 8, 3)), shape[::-1])
    return (255 * cv2.GaussianBlur(blotches, (0, 0), 1)).astype(np.uint8)


def make_disk_mask(shape, center, radius):
    rows, columns = np.indices(shape[:2])
    return np.hypot(rows - center[0], columns - center[1]) < radius


def compute_hole_psnr(target, mask, **options):
    return compute_psnr(target[mask], heritage.restore(target, mask, **options).image[mask])


@pytest.mark.parametrize("transform", [lambda x: x, np.fliplr, np.flipud, np.rot90, lambda x: x.swapaxes(0, 1)])
def test_a_motif_comes_back_from_its_exemplar_across_the_image(transform):
    target = np.hstack([draw_motif(0), draw_motif(1), transform(draw_motif(0))])
    mask = make_disk_mask(target.shape, (101, 131), 26)
    assert compute_hole_psnr(target, mask) > compute_hole_psnr(target, mask, quality="draft") + 8


def test_a_smooth_context_is_no_reason_to_copy_what_lies_inside_its_match():
    rng = np.random.default_rng(0)
    sky = (np.linspace(80, 200, 256)[:, None, None] + rng.normal(0, 2, (256, 512, 1))).repeat(3, 2).astype(np.uint8)
    sky[make_disk_mask(sky.shape, (128, 384), 14)] = (200, 40, 40)
    mask = make_disk_mask(sky.shape, (128, 128), 30)
    result = heritage.restore(sky, mask)
    assert not result.copies
    assert np.ptp(result.image[mask], axis=1).max() < 25


@pytest.mark.parametrize(("difference", "expected_search_count"), [(0, 1), (0.3, 3), (1, 1)])
def test_only_an_inexact_repeat_gets_further_searches(difference, expected_search_count, monkeypatch):
    repeat = cv2.addWeighted(draw_motif(0), 1 - difference, draw_motif(2), difference, 0)
    target = np.hstack([draw_motif(0), draw_motif(1), repeat])
    find_exemplars = create_autospec(TemplateMatcher.find_exemplars, side_effect=TemplateMatcher.find_exemplars)
    monkeypatch.setattr(TemplateMatcher, "find_exemplars", find_exemplars)
    heritage.restore(target, make_disk_mask(target.shape, (101, 131), 26), texture=0)
    assert find_exemplars.call_count == expected_search_count


def test_nothing_is_copied_where_no_context_matches():
    target = draw_motif(0, (256, 768))
    mask = make_disk_mask(target.shape, (101, 131), 26)
    assert compute_hole_psnr(target, mask) > compute_hole_psnr(target, mask, quality="draft") - 1


@pytest.mark.parametrize(("scale", "angle_deg"), [(1, 0), (1.5, 0), (0.8, 20)])
def test_a_darker_reference_at_another_scale_and_angle_is_a_source(scale, angle_deg):
    target = draw_motif(0, (320, 320))
    mask = make_disk_mask(target.shape, (150, 170), 30)
    side = int(320 * scale)
    matrix = cv2.getRotationMatrix2D((160, 160), angle_deg, scale) + np.array([[0, 0, side / 2 - 160]])
    reference = cv2.warpAffine((0.9 * target).astype(np.uint8), matrix, (side, side))
    assert compute_hole_psnr(target, mask, references=[reference]) > compute_hole_psnr(target, mask) + 8


@pytest.mark.parametrize("shape", [(1, 1), (3, 900, 3), (300, 300)])
def test_a_useless_reference_does_no_harm(shape, painting, hole_mask):
    assert (
        compute_hole_psnr(painting, hole_mask, references=np.zeros(shape, np.uint8))
        > compute_hole_psnr(painting, hole_mask) - 1
    )


def test_a_wide_hole_gets_grain_that_follows_the_seed():
    target = np.random.default_rng(0).normal(128, 12, (200, 200, 1)).repeat(3, 2).astype(np.uint8)
    mask = make_disk_mask(target.shape, (100, 100), 35)
    first, again, other = (heritage.restore(target, mask, seed=seed).image for seed in (0, 0, 1))
    assert 0.6 < compute_detail_ratio(target, first, mask) < 1.2
    assert compute_detail_ratio(target, heritage.restore(target, mask, quality="draft").image, mask) < 0.3
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


@pytest.mark.parametrize(("method", "quality"), [*((method, "standard") for method in METHODS), ("auto", "best")])
def test_what_is_ignored_is_neither_changed_nor_used(method, quality, painting, monkeypatch):
    monkeypatch.setattr(finetuning, "BATCH_SIZE", 2)
    mask, ignore_mask = make_disk_mask(painting.shape, (96, 120), 24), np.zeros(painting.shape[:2], bool)
    ignore_mask[:, 135:] = True
    white, black = (np.where(ignore_mask[..., None], np.uint8(shade), painting) for shade in (255, 0))
    on_white, on_black = (
        heritage.restore(image, mask, method, quality, ignore=ignore_mask).image for image in (white, black)
    )
    np.testing.assert_array_equal(on_white[~ignore_mask], on_black[~ignore_mask])
    assert (on_white[ignore_mask] == 255).all()
    assert (on_white[mask & ~ignore_mask] != painting[mask & ~ignore_mask]).any()


@given(st.integers(20, 330), st.integers(20, 330), st.floats(0.02, 0.8), st.floats(0.3, 3), st.integers(0, 99))
def test_any_damage_gets_a_sane_fill(height, width, coverage, scale, seed):
    rng = np.random.default_rng(seed)
    target = (0.3 + 0.4 * draw_motif(seed, (336, 336))[:height, :width] / 255).astype(np.float32)
    mask = draw_random_mask((height, width), coverage, rng, scale=scale)
    assert abs(heritage.restore(target, mask, allow_large_mask=True).image - 0.5).max() < 0.35


@pytest.mark.parametrize(("rate", "is_kept"), [(finetuning.LEARNING_RATE, True), (0.3, False)])
def test_finetuning_is_kept_only_if_it_helps_and_never_touches_the_shipped_network(rate, is_kept, monkeypatch):
    monkeypatch.setattr(finetuning, "LEARNING_RATE", rate)
    monkeypatch.setattr(finetuning, "BATCH_SIZE", 4)
    target = np.tile(draw_motif(0, (16, 16)), (16, 16, 1))
    mask = make_disk_mask(target.shape, (128, 128), 10)
    method = load_method(MethodConfig("auto", "draft"))
    before = {name: value.clone() for name, value in method.network.state_dict().items()}
    result = finetuning.finetune_on_image(
        method, InpaintContext(MaskedImage.from_image(LazyImage.open(target), mask), mask)
    )
    assert (result is not method) == is_kept
    torch.testing.assert_close(dict(method.network.state_dict()), before, rtol=0, atol=0)
