"""Inpainting with a trained network."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heritage.errors import InputError
from heritage.inpainting.devices import select_device
from heritage.inpainting.methods.hints import HintReader, Hints, enforce_hints
from heritage.inpainting.methods.interface import BatchFill, InpaintContext, InpaintFn, SizeRequirements, TileBatch
from heritage.inpainting.methods.registry import HINT_CAPABILITIES, NETWORK_CAPABILITIES, find_network_spec
from heritage.io.files import hash_file
from heritage.networks.attention_unet import Conditioning
from heritage.networks.layers import Inpainter
from heritage.networks.precision import select_half_dtype
from heritage.networks.weights import FILE_NAME, load_network, read_header

DIHEDRAL_COUNT = 8  # The flips and rotations of a square.
ERROR_PER_STD = 5.0  # The ratio of a fill's RMS error to the standard deviation of its augmented variants.


class NetworkMethod:
    """Implements `Method` with the network in `weights_directory`.

    The fill is averaged over the first `tta_count` dihedral transforms (test-time augmentation).
    """

    prepare_time_fraction = 0.0

    def __init__(self, weights_directory: Path, tta_count: int = 1, device: str = "auto") -> None:
        network: Any = load_network(weights_directory)
        network_name = read_header(weights_directory)[0]
        if not isinstance(network, Inpainter):
            message = f"{weights_directory} holds a {network_name} network, which does not fill holes."
            raise InputError(message, "weights")
        self.spec = find_network_spec(network_name)
        self.name = self.spec.name if self.spec else network_name
        self.capabilities = self.spec.get_capabilities("draft") if self.spec else NETWORK_CAPABILITIES
        if network.conditioned:
            self.capabilities |= HINT_CAPABILITIES
        elif self.capabilities >= HINT_CAPABILITIES:  # These weights were trained without the conditioning inputs.
            self.capabilities -= HINT_CAPABILITIES
        self.device = select_device(device)
        self.half_dtype = select_half_dtype(self.device)
        self.network: Any = network.to(self.device)
        self.tta_count = tta_count
        is_cpu = self.device.type == "cpu"
        self.limits = SizeRequirements(
            network.size_multiple,
            network.min_crop_px,
            network.max_crop_px,
            batch_pixels=2**17 if is_cpu else 2**20,
            ring_px=network.ring_px,
            core_count=torch.get_num_threads() if is_cpu else 1,
        )
        self._out_of_memory_pixel_count = math.inf  # Of the smallest batch that has run out of memory.
        self.weights_sha256: str | None = hash_file(weights_directory / FILE_NAME)

    def prepare_context(self, context: InpaintContext) -> InpaintFn:
        """Return the function that inpaints tiles with the hints of `context`."""
        hint_reader = HintReader(context)
        return lambda batch: self.inpaint_batch(batch, hint_reader.read_hints(batch), context)

    @torch.inference_mode()
    def inpaint_batch(self, batch: TileBatch, hints: Hints | None, context: InpaintContext) -> BatchFill:
        """Return the network's fill of `batch`, with its expected RMS error if `context.with_uncertainty`."""
        inputs = [self.to_tensor(batch.pixels), self.to_tensor(batch.invalid_mask[..., None])]
        if hints is not None:
            inputs.append(self.to_tensor(hints.edge_map[..., None]))
            if self.network.conditioned:
                inputs += [self.to_tensor(hints.colors), self.to_tensor(hints.color_mask[..., None])]
        # Without an error head, the error is estimated from the variance over all transforms.
        needs_variance = context.with_uncertainty and not self.network.conditioned
        outputs = self._run_transforms(inputs, DIHEDRAL_COUNT if needs_variance else self.tta_count, context)
        mean = torch.stack(outputs[: self.tta_count]).mean(0) if self.tta_count > 1 else outputs[0]
        pixels = self.to_array(mean[:, :3])
        if hints is not None:
            enforce_hints(pixels, batch.invalid_mask, hints, context.send_heartbeat)
        if not context.with_uncertainty:
            return BatchFill(pixels)
        error = mean[:, 3:]
        if needs_variance:
            error = ERROR_PER_STD * torch.stack(outputs).var(0).mean(1, keepdim=True).sqrt()
        return BatchFill(pixels, uncertainty=self.to_array(error)[..., 0])

    def _run_transforms(self, inputs: list[Tensor], count: int, context: InpaintContext) -> list[Tensor]:
        """Return the output for each of the first `count` dihedral transforms, in the orientation of `inputs`."""
        outputs = []
        for index in range(count):
            context.send_heartbeat()
            output = self.run_network([_apply_dihedral_transform(x, index) for x in inputs], context.with_uncertainty)
            outputs.append(_invert_dihedral_transform(output, index))
        return outputs

    def _call_network(self, image: Tensor, mask: Tensor, *hints: Tensor, with_error: bool) -> Tensor:
        if not (self.network.conditioned and (hints or with_error)):
            return self.network(image, mask, *hints)
        conditioning = None
        if hints:
            lines, colors, hint_mask = hints
            conditioning = Conditioning.make_empty(mask)._replace(lines=lines, colors=colors, hint_mask=hint_mask)
        return self.network.predict_with_error(image, mask, conditioning)

    def run_network(self, inputs: list[Tensor], with_error: bool) -> Tensor:
        """Return the output for `inputs`, each (B, C, H, W). A batch that exceeds GPU memory is split until it fits."""
        pixel_count = inputs[0][:, 0].numel()
        is_single = len(inputs[0]) == 1
        if is_single or pixel_count < self._out_of_memory_pixel_count:
            try:
                with self.enable_autocast():
                    return self._call_network(*inputs, with_error=with_error)
            except torch.OutOfMemoryError:
                if is_single:
                    raise
                self._out_of_memory_pixel_count = pixel_count
        halves = zip(*(x.chunk(2) for x in inputs), strict=True)
        return torch.cat([self.run_network(list(half), with_error) for half in halves])

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Convert (B, H, W, C) to float32 (B, C, H, W) on the device, in channels-last layout."""
        return torch.from_numpy(array).to(self.device, torch.float32).permute(0, 3, 1, 2)

    def to_array(self, tensor: Tensor) -> np.ndarray:
        """Convert (B, C, H, W) to a contiguous (B, H, W, C) array."""
        return tensor.permute(0, 2, 3, 1).contiguous().cpu().numpy()

    def enable_autocast(self) -> torch.autocast:
        """Return the context for half-precision hidden layers. Pixels stay in float32, as a 16-bit fill needs."""
        device_type = self.device.type if self.half_dtype else "cpu"
        return torch.autocast(device_type, self.half_dtype, enabled=self.half_dtype is not None)


def _apply_dihedral_transform(x: Tensor, index: int) -> Tensor:
    if index == 0:
        return x
    return (x.flip(3) if index >= 4 else x).rot90(index, (2, 3)).contiguous(memory_format=torch.channels_last)


def _invert_dihedral_transform(x: Tensor, index: int) -> Tensor:
    x = x.rot90(-index, (2, 3)) if index else x
    return x.flip(3) if index >= 4 else x
