import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from heritage.networks.pyramid import PyramidNetwork
from heritage.networks.sparse import ActiveSites, dilate_by_square

shapes = st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 20))
seeds = st.integers(0, 1000)


def draw_masks(shape, seed):
    return torch.from_numpy(np.random.default_rng(seed).random(shape) < 0.05)[:, None]


def build_random_network(active_radii):
    torch.manual_seed(0)
    network = PyramidNetwork(16, [1, 3], 8, [2, 1], active_radii=active_radii)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return network


@given(shapes, st.integers(0, 4), seeds)
def test_dilation_agrees_with_opencv(shape, radius, seed):
    masks = draw_masks(shape, seed)
    kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
    expected = [cv2.dilate(mask[0].numpy().view(np.uint8), kernel) > 0 for mask in masks]
    np.testing.assert_array_equal(dilate_by_square(masks, radius)[:, 0], expected)


@given(shapes, st.integers(0, 2), st.integers(1, 3), seeds)
def test_gathered_patches_give_the_dense_convolution_at_the_active_sites(shape, radius, dilation, seed):
    torch.manual_seed(seed)
    masks = draw_masks(shape, seed)
    features = torch.randn(shape[0], 4, *shape[1:])
    kernel = torch.randn(4, 4, 3, 3)
    sites = ActiveSites(masks.float(), radius, padding=3)
    table = sites.to_table(features)
    values = F.linear(torch.cat(list(sites.iterate_patches(table, dilation))), kernel.permute(0, 2, 3, 1).flatten(1))
    expected = torch.where(
        dilate_by_square(masks, radius), F.conv2d(features, kernel, None, 1, dilation, dilation), features
    )
    actual = sites.to_feature_map(table.index_copy(0, sites.indices, values))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_a_radius_that_covers_the_image_gives_the_dense_output_and_gradients(monkeypatch):
    monkeypatch.setattr("heritage.networks.sparse.CHUNK_SITE_COUNT", 100)
    dense, sparse = build_random_network(()), build_random_network([40])
    image = torch.rand(2, 3, 37, 50)
    mask = draw_masks((2, 37, 50), 0).float()
    outputs = [network(image, mask) for network in (dense, sparse)]
    torch.testing.assert_close(*outputs)
    sum(output.square().mean() for output in outputs).backward()
    for expected, actual in zip(dense.parameters(), sparse.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad)


@pytest.mark.parametrize("use_bf16", [False, True])
@pytest.mark.parametrize("hole_px", [0, 9])
def test_sparse_network_changes_only_the_hole_and_ignores_its_pixels(hole_px, use_bf16):
    network = build_random_network([1, 2])
    image = torch.rand(1, 3, 40, 40)
    mask = torch.zeros(1, 1, 40, 40)
    mask[..., :hole_px, :hole_px] = 1
    with torch.autocast("cpu", enabled=use_bf16):
        output = network(image, mask)
        assert torch.equal(network(image * (1 - mask), mask), output)
    assert torch.equal(output * (1 - mask), image * (1 - mask))
    output.sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
