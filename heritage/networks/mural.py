"""The mural paper's model: EdgeConnect, with fast Fourier convolutions in the edge generator.

The edge generator completes the edge map inside the hole, and the paint generator predicts the colors from it.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from heritage.networks.edges import convert_to_gray, detect_canny_edges
from heritage.networks.fourier import FourierDownsample
from heritage.networks.layers import Inpainter, InstanceNorm, append_norm_relu, composite_fill
from heritage.networks.prefill import AnisotropicPrefill, Prefill


def _init_conv(conv: nn.Conv2d | nn.ConvTranspose2d, use_spectral_norm: bool) -> nn.Module:
    nn.init.normal_(conv.weight, std=0.02)
    return spectral_norm(conv) if use_spectral_norm else conv


def _build_reflect_conv(
    in_channels: int, out_channels: int, kernel_size: int, dilation: int = 1, bias: bool = True
) -> nn.Conv2d:
    padding = dilation * (kernel_size // 2)
    return nn.Conv2d(in_channels, out_channels, kernel_size, 1, padding, dilation, bias=bias, padding_mode="reflect")


class ResidualBlock(nn.Module):
    """EdgeConnect's dilated residual block on (B, `channels`, H, W)."""

    def __init__(self, channels: int, use_spectral_norm: bool) -> None:
        super().__init__()
        first, second = (
            _init_conv(_build_reflect_conv(channels, channels, 3, dilation, not use_spectral_norm), use_spectral_norm)
            for dilation in (2, 1)
        )
        self.layers = nn.Sequential(append_norm_relu(first), second, InstanceNorm())

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class Generator(nn.Module):
    """The encoder-decoder architecture of both stages."""

    def __init__(
        self, in_channels: int, out_channels: int, base_channels: int, *, use_spectral_norm: bool, fourier: bool
    ) -> None:
        super().__init__()

        def build_block(conv: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
            return append_norm_relu(_init_conv(conv, use_spectral_norm))

        def build_downsample(channels: int) -> nn.Module:
            return FourierDownsample(channels) if fourier else build_block(nn.Conv2d(channels, 2 * channels, 4, 2, 1))

        def build_upsample(channels: int) -> nn.Module:
            return build_block(nn.ConvTranspose2d(2 * channels, channels, 4, 2, 1))

        self.stem = build_block(_build_reflect_conv(in_channels, base_channels, 7))
        self.encoder = nn.Sequential(build_downsample(base_channels), build_downsample(2 * base_channels))
        self.blocks = nn.Sequential(*(ResidualBlock(4 * base_channels, use_spectral_norm) for _ in range(8)))
        self.decoder = nn.Sequential(build_upsample(2 * base_channels), build_upsample(base_channels))
        self.head = _init_conv(_build_reflect_conv(base_channels, out_channels, 7), use_spectral_norm=False)

    def forward(self, *inputs: Tensor) -> Tensor:
        """Map `inputs`, each (B, C, H, W), to (B, `out_channels`, H, W) float32, without an activation."""
        x = torch.cat(inputs, 1).contiguous(memory_format=torch.channels_last)
        return self.head(self.decoder(self.blocks(self.encoder(self.stem(x))))).float()


class MuralNetwork(Inpainter):
    """`width` is the base channel count, 64 in the paper. Without `fourier`, it is plain EdgeConnect.

    With `prefill`, the paint generator also receives the mask, and `anisotropic` selects its kind of prefill.
    Edge maps are (B, 1, H, W) in [0, 1].
    """

    size_multiple = 4

    def __init__(
        self, width: int = 64, *, fourier: bool = True, prefill: bool = False, anisotropic: bool = False
    ) -> None:
        super().__init__()
        self.prefill = prefill
        self.prefill_class = AnisotropicPrefill if anisotropic else Prefill
        self.edge_generator = Generator(3, 1, width, use_spectral_norm=True, fourier=fourier)
        self.paint_generator = Generator(5 if prefill else 4, 3, width, use_spectral_norm=False, fourier=False)
        self.started(self.paint_generator.head)

    def forward(self, image: Tensor, mask: Tensor, lines: Tensor | None = None) -> Tensor:
        """Return the composite, (B, 3, H, W). In the hole, the edge map `lines` replaces the predicted edges."""
        edges = None if lines is None else composite_fill(lines, detect_canny_edges(image, mask), mask)
        return composite_fill(self.paint(image, mask, edges), image, mask)

    def predict_edge_logits(self, image: Tensor, mask: Tensor, known_edges: Tensor) -> Tensor:
        """Return the edge generator's logits, (B, 1, H, W). `known_edges` is the edge map outside the hole."""
        gray = convert_to_gray(image)
        masked_gray = Prefill(gray, mask).standardised if self.prefill else gray * (1 - mask) + mask
        return self.edge_generator(masked_gray, known_edges, mask)

    def predict_edges(self, image: Tensor, mask: Tensor) -> Tensor:
        """Return an edge map with Canny edges outside the hole, and predicted edge probabilities inside it."""
        known_edges = detect_canny_edges(image, mask)
        return composite_fill(self.predict_edge_logits(image, mask, known_edges).sigmoid(), known_edges, mask)

    def paint(self, image: Tensor, mask: Tensor, edges: Tensor | None = None) -> Tensor:
        """Return the raw prediction, (B, 3, H, W), for the edge map `edges`, which is predicted if it is None."""
        edges = self.predict_edges(image, mask) if edges is None else edges
        if self.prefill:
            prefill = self.prefill_class(image, mask)
            return prefill.corrected(self.paint_generator(prefill.standardised, edges, mask))
        return (self.paint_generator(image * (1 - mask) + mask, edges).tanh() + 1) / 2
