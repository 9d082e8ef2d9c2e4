import re

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from skimage.feature import canny as reference_canny

from heritage import InputError
from heritage.networks.baselines.context_encoder import ContextEncoder, ContextEncoderDiscriminator
from heritage.networks.baselines.deepfill import (
    DeepFillDiscriminator,
    SpectralPatchDiscriminator,
    apply_contextual_attention,
)
from heritage.networks.baselines.glnet import GLNetDiscriminator
from heritage.networks.baselines.pconv import PartialConv
from heritage.networks.discriminators import EmbroideryDiscriminator, MuralDiscriminator
from heritage.networks.edges import convert_to_gray, detect_canny_edges
from heritage.networks.embroidery import EmbroideryNetwork, SelfAttention
from heritage.networks.layers import InstanceNorm, init_zeros
from heritage.networks.mural import MuralNetwork
from heritage.networks.optimizers import Muon
from heritage.networks.precision import has_fast_bf16
from heritage.networks.weights import FILE_NAME, NETWORKS, SHIPPED_DIRECTORY, build_network, load_network, save_weights
from heritage.training.presets import PRESETS
from heritage.training.presets.paper import PAPER


def to_tensor(array):
    return torch.tensor(np.atleast_3d(array), dtype=torch.float32).permute(2, 0, 1)[None]


def build_paper_network(name, **changes):
    recipe = PAPER[name]
    return NETWORKS[recipe.network](**recipe.settings | changes)


@pytest.mark.parametrize(
    ("build_module", "millions"),
    [
        (lambda: build_paper_network("mural").edge_generator, 10.42),
        (lambda: build_paper_network("edgeconnect").edge_generator, 10.76),
        (lambda: build_paper_network("mural").paint_generator, 10.77),
        (lambda: MuralDiscriminator(3), 2.76),
        (lambda: build_paper_network("embroidery"), 67.7),
        (lambda: EmbroideryNetwork(32), 16.9),
        (lambda: EmbroideryDiscriminator(), 2.76 + 0.66),
        (lambda: build_paper_network("context-encoder"), 71.3),
        (lambda: ContextEncoder(side_px=128), 71.2),
        (lambda: ContextEncoderDiscriminator(), 2.9),
        (lambda: build_paper_network("glnet"), 6.07),
        (lambda: GLNetDiscriminator(), 45.1),
        (lambda: build_paper_network("pconv"), 25.8),
        (lambda: build_paper_network("deepfill-v1"), 3.60),
        (lambda: DeepFillDiscriminator(), 7.07),
        (lambda: build_paper_network("deepfill-v2"), 4.05),
        (lambda: SpectralPatchDiscriminator(), 5.95),
    ],
)
def test_full_width_networks_have_the_specified_parameter_count(build_module, millions):
    with torch.device("meta"):
        module = build_module()
    assert sum(p.numel() for p in module.parameters()) / 1e6 == pytest.approx(millions, rel=0.003)


@pytest.mark.parametrize("prefill", [False, True])
@pytest.mark.parametrize("name", PAPER)
def test_networks_return_the_composite_and_ignore_masked_pixels(name, prefill, painting, hole_mask):
    model = build_paper_network(name, width=4, prefill=prefill).eval()
    image, mask = (torch.nn.functional.pad(to_tensor(x), (0, 0, 0, 64)) for x in (painting / 255, hole_mask))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    output = model(image, mask)
    assert torch.equal(output * (1 - mask), image * (1 - mask))
    assert torch.equal(model(image * (1 - mask) + mask * torch.rand_like(image), mask), output)


@pytest.mark.parametrize(
    ("part", "layers"),
    [("gating", {"GatedConv"}), ("attention", {"SelfAttention", "ChannelAttention"}), ("context", set())],
)
def test_each_ablation_removes_its_layers(part, layers):
    full, ablated = (build_paper_network(name, width=4) for name in ("embroidery", f"embroidery-no-{part}"))
    assert {type(m).__name__ for m in full.modules()} - {type(m).__name__ for m in ablated.modules()} >= layers
    assert sum(p.numel() for p in ablated.parameters()) < sum(p.numel() for p in full.parameters())


@torch.no_grad()
def test_self_attention_equals_its_definition():
    torch.manual_seed(0)
    layer = SelfAttention(32)
    layer.gain.fill_(1)
    init_zeros(layer.position)
    features = 3 * torch.randn(2, 32, 5, 7)
    query, key, value = (projection(features).flatten(2) for projection in (layer.query, layer.key, layer.value))
    expected = value @ (key.mT @ query / 2).softmax(1)
    torch.testing.assert_close(layer(features), features + expected.view_as(features))


def test_partial_convolution_renormalizes_by_the_valid_fraction():
    layer = PartialConv(2, 1, 3, 1)
    valid = torch.ones(1, 1, 9, 9)
    torch.nn.init.ones_(layer.conv.weight)
    valid[..., 2:7, 2:7] = 0
    sums, output_mask = layer((torch.ones(1, 2, 9, 9), valid))
    assert output_mask.sum() == 81 - 9
    torch.testing.assert_close(sums, 18 * output_mask)


def test_contextual_attention_copies_the_matching_known_patch():
    features = torch.randn(1, 8, 16, 16, generator=torch.Generator().manual_seed(0)).repeat(1, 1, 1, 2)
    mask = torch.zeros(1, 1, 64, 128)
    mask[..., 24:40, 24:40] = 1
    damaged = features.clone()
    damaged[..., 7:10:2, 7:10:2] = 0
    torch.testing.assert_close(apply_contextual_attention(damaged, mask)[..., 7:9, 7:9], features[..., 7:9, 7:9])


def test_both_fourier_blocks_get_gradients_at_odd_sizes():
    generator = MuralNetwork(4).edge_generator
    generator(torch.rand(1, 3, 36, 44)).square().sum().backward()
    filters = [block.global_to_global.filter for block in generator.encoder]
    assert [next(layer.parameters()).grad.abs().sum() > 0 for layer in filters] == [True, True]


def test_edges_agree_with_scikit_image_and_ignore_the_hole(painting, hole_mask):
    image = to_tensor(painting / 255)
    actual = detect_canny_edges(image * to_tensor(~hole_mask), to_tensor(hole_mask))[0, 0].numpy() > 0
    expected = reference_canny(convert_to_gray(image)[0, 0].numpy(), sigma=2, mask=~hole_mask)
    assert (actual & expected).sum() > 0.85 * max(actual.sum(), expected.sum()) > 1000
    assert not detect_canny_edges(torch.ones_like(image) * to_tensor(~hole_mask), to_tensor(hole_mask)).any()


def test_instance_norm_agrees_with_torch():
    x = torch.rand(3, 5, 6, 7).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(InstanceNorm()(x), torch.nn.functional.instance_norm(x))


def test_shipped_weights_come_with_recipes_and_fit_in_20_mb():
    files = list(SHIPPED_DIRECTORY.glob("*/*.*"))
    expected = {(name, file) for name in ("auto", "mural", "embroidery") for file in (FILE_NAME, "recipe.json")}
    names = ("auto", "mural", "embroidery", "residual-damage", "detector")
    expected |= {(name, file) for name in names for file in (FILE_NAME, "training-hashes.safetensors")}
    assert {(path.parent.name, path.name) for path in files} == expected
    assert sum(path.stat().st_size for path in files) < 20e6


def test_missing_foreign_or_mismatched_weights_are_an_error(tmp_path):
    (tmp_path / "foreign").mkdir()
    save_file({"x": torch.zeros(1)}, tmp_path / "foreign" / FILE_NAME)
    save_weights(MuralNetwork(4), "mural", {"width": 8}, tmp_path / "mismatched")
    for name in ("missing", "foreign", "mismatched"):
        with pytest.raises(InputError, match="does not hold Heritage weights"):
            load_network(tmp_path / name)


@pytest.mark.skipif(not has_fast_bf16(torch.device("cpu")), reason="this processor has no bf16")
def test_bf16_inference_matches_float32(painting, hole_mask):
    network = load_network(SHIPPED_DIRECTORY / "auto")
    inputs = to_tensor(painting[:191, :251] / 255), to_tensor(hole_mask[:191, :251])
    with torch.inference_mode():
        expected = network(*inputs)
        with torch.autocast("cpu", torch.bfloat16):
            torch.testing.assert_close(network(*inputs), expected, rtol=0, atol=2e-2)


@pytest.mark.parametrize("active_radii", [(), (1, 1, 2)], ids=["dense", "sparse"])
def test_pyramid_gives_identical_values_with_and_without_gradients(active_radii, painting, hole_mask):
    network = load_network(SHIPPED_DIRECTORY / "auto")
    network.active_radii = active_radii
    inputs = to_tensor(painting[40:103, 70:141] / 255), to_tensor(hole_mask[40:103, 70:141])
    expected = network(*inputs)
    with torch.inference_mode():
        assert torch.equal(network(*inputs), expected)


def test_source_uses_no_private_torch_api():
    for path in SHIPPED_DIRECTORY.parent.rglob("*.py"):
        assert not re.search(r"\btorch(\.\w+)*\.(_[^_]|ops\b)", path.read_text(encoding="utf-8")), path


@pytest.mark.parametrize("name", PRESETS["compact"])
def test_untrained_output_depends_on_the_input(name):
    recipe = PRESETS["compact"][name]
    torch.manual_seed(0)
    network = build_network(recipe.network, recipe.settings | {"prefill": False})
    mask = torch.zeros(2, 1, 128, 128)
    mask[..., 50:70, 50:70] = 1
    with torch.no_grad():
        first, second = network.paint(torch.rand(2, 3, 128, 128), mask)
    assert 1e-3 < (first - second).std() < 1


@pytest.mark.parametrize("name", ["deepfill-v1", "deepfill-v2", "glnet"])
def test_near_identity_initialization_preserves_the_input(name):
    torch.manual_seed(0)
    recipe = PRESETS["compact"][name]
    network = build_network(recipe.network, recipe.settings)
    input_image = torch.nn.functional.interpolate(torch.randn(2, 1, 8, 8), size=64, mode="bicubic")
    with torch.no_grad():
        if name == "glnet":
            features = network.layers[:-4](input_image.expand(-1, 4, -1, -1))  # Up to its transposed layers.
        else:
            features = network.coarse(input_image.expand(-1, 5, -1, -1))
    input_image = torch.nn.functional.interpolate(input_image, features.shape[2:]).flatten()
    assert (
        torch.corrcoef(torch.stack([features[:, :3].mean(1).flatten(), input_image]))[0, 1] > 0.3
    )  # By chance, about 0.


@pytest.mark.parametrize("name", PRESETS["compact"])
def test_prefill_residual_leaves_known_pixels_unchanged(name):
    recipe = PRESETS["compact"][name]
    network = build_network(recipe.network, recipe.settings)
    image = torch.rand(2, 3, 128, 128)
    mask = torch.zeros(2, 1, 128, 128)
    mask[..., 50:70, 50:70] = 1
    with torch.no_grad():
        before = network.paint(image, mask)
        for parameter in network.parameters():
            parameter += 0.01
        after = network.paint(image, mask)
    assert (after != before).any()
    torch.testing.assert_close(after * (1 - mask), image * (1 - mask))


@pytest.mark.parametrize("shape", [(32, 16, 3, 3), (300, 64, 4, 4), (512, 16, 3, 3)])
def test_muon_update_has_the_same_rms_for_every_kernel_shape(shape):
    torch.manual_seed(0)
    kernel = torch.nn.Parameter(torch.zeros(shape))
    kernel.grad = 100 * torch.randn(shape)
    Muon([kernel], lr=1, weight_decay=0).step()
    assert kernel.square().mean().sqrt().item() == pytest.approx(0.2, rel=0.2)
    assert torch.cosine_similarity(kernel.flatten(), kernel.grad.flatten(), 0) < -0.8
