"""The embroidery paper's generator: a U-Net with gated residual blocks, attention and a context module."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from heritage.networks.layers import Inpainter, InstanceNorm, append_norm_relu, init_icnr
from heritage.networks.prefill import AnisotropicPrefill, Prefill


def _build_conv3x3(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1)


class GatedConv(nn.Module):
    """A 3x3 convolution with a sigmoid gate. It preserves the shape (B, `channels`, H, W)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.value_and_gate = _build_conv3x3(channels, 2 * channels)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.value_and_gate(x).chunk(2, 1)
        return value * gate.sigmoid()


class ChannelAttention(nn.Module):
    """Scales each channel of (B, `channels`, H, W) by a function of its global mean and maximum."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = channels // 16
        self.score = nn.Sequential(
            nn.Conv2d(channels, hidden_channels, 1, bias=False),
            nn.ReLU(),
            nn.Conv2d(hidden_channels, channels, 1, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.score(F.adaptive_avg_pool2d(x, 1)) + self.score(F.adaptive_max_pool2d(x, 1))).sigmoid()


class GatedResidualBlock(nn.Module):
    """A residual block on (B, `channels`, H, W), with optional gating and channel attention."""

    def __init__(self, channels: int, gating: bool, attention: bool) -> None:
        super().__init__()
        first, second = (GatedConv(channels) if gating else _build_conv3x3(channels, channels) for _ in range(2))
        self.layers = nn.Sequential(append_norm_relu(first), second, InstanceNorm())
        if attention:
            self.layers.append(ChannelAttention(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class SelfAttention(nn.Module):
    """Residual single-head self-attention on (B, `channels`, H, W), with a learned position embedding."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.position = nn.Conv2d(2, channels, 1)
        self.query = nn.Conv2d(channels, channels // 8, 1)
        self.key = nn.Conv2d(channels, channels // 8, 1)
        self.value = nn.Conv2d(channels, channels, 1)
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        axes = [torch.linspace(-1, 1, size, device=x.device) for size in x.shape[2:]]
        embedded = x + self.position(torch.stack(torch.meshgrid(axes, indexing="ij"))[None])
        projections = (layer(embedded).flatten(2).mT[:, None] for layer in (self.query, self.key, self.value))
        # The fused kernel needs a head axis and equal widths. The unfused one is over ten times slower on a CPU.
        query, key, value = (F.pad(tokens, (0, x.shape[1] - tokens.shape[3])).contiguous() for tokens in projections)
        attended = F.scaled_dot_product_attention(query, key, value, scale=self.query.out_channels**-0.5)
        return x + self.gain.to(x.dtype) * attended[:, 0].mT.unflatten(2, x.shape[2:])


class DecoderStage(nn.Module):
    """Upsamples (B, 2 * `channels`, H, W), and merges it with a skip connection, (B, `channels`, 2H, 2W)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        expand = init_icnr(_build_conv3x3(2 * channels, 4 * channels))
        self.enlarge = append_norm_relu(nn.Sequential(expand, nn.PixelShuffle(2)))
        self.merge = append_norm_relu(_build_conv3x3(2 * channels, channels))

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.merge(torch.cat([self.enlarge(x), skip], 1))


class EmbroideryNetwork(Inpainter):
    """`width` is the base channel count. The paper gives none; 64 is taken as its full size.

    Disabling `gating`, `attention` (both kinds) or `context` gives the paper's three ablations. With `prefill`,
    `anisotropic` selects its kind.
    """

    size_multiple = 8

    def __init__(
        self,
        width: int = 64,
        *,
        gating: bool = True,
        attention: bool = True,
        context: bool = True,
        prefill: bool = False,
        anisotropic: bool = False,
    ) -> None:
        super().__init__()
        self.prefill = prefill
        self.prefill_class = AnisotropicPrefill if anisotropic else Prefill
        level_channels = (width, 2 * width, 4 * width)
        bottleneck_channels = 8 * width
        self.stem = append_norm_relu(nn.Conv2d(4, width, 7, padding=3))
        self.encoder = nn.ModuleList(append_norm_relu(nn.Conv2d(count, 2 * count, 4, 2, 1)) for count in level_channels)
        self.bottleneck = nn.Sequential(
            *(GatedResidualBlock(bottleneck_channels, gating, attention) for _ in range(2)),
            SelfAttention(bottleneck_channels) if attention else nn.Identity(),
            *(GatedResidualBlock(bottleneck_channels, gating, attention) for _ in range(4)),
        )
        self.decoder = nn.ModuleList(DecoderStage(count) for count in reversed(level_channels))
        self.context = None
        if context:
            self.context = nn.Sequential(*(append_norm_relu(_build_conv3x3(width, width)) for _ in range(2)))
        self.head = self.started(_build_conv3x3(width, 3))

    def paint(self, image: Tensor, mask: Tensor) -> Tensor:
        """Return the raw prediction, (B, 3, H, W). H and W are multiples of 8."""
        if self.prefill:
            prefill = self.prefill_class(image, mask)
            return prefill.corrected(self._run_unet(prefill.standardised, mask))
        return (self._run_unet((2 * image - 1) * (1 - mask), mask).tanh() + 1) / 2

    def _run_unet(self, normalized_image: Tensor, mask: Tensor) -> Tensor:
        x = self.stem(torch.cat([normalized_image, mask], 1).contiguous(memory_format=torch.channels_last))
        skips = []
        for stage in self.encoder:
            skips.append(x)
            x = stage(x)
        x = self.bottleneck(x)
        for stage in self.decoder:
            x = stage(x, skips.pop())
        return self.head(x if self.context is None else x + self.context(x)).float()
