"""The qualities standard and best: a network predicts the structure, exemplars correct it, and patches add texture."""

from dataclasses import replace

import cv2
import numpy as np

from heritage.inpainting.methods.auto.exemplar_blending import blend_exemplars
from heritage.inpainting.methods.auto.finetuning import finetune_on_image
from heritage.inpainting.methods.auto.search_config import BEST_SEARCH, STANDARD_SEARCH
from heritage.inpainting.methods.auto.sources import make_source_reader
from heritage.inpainting.methods.auto.template_matching import TemplateMatcher
from heritage.inpainting.methods.auto.texture import synthesize_texture
from heritage.inpainting.methods.filters import apply_blur, compute_mean_square, select_components
from heritage.inpainting.methods.hints import HintReader
from heritage.inpainting.methods.interface import BatchFill, InpaintContext, InpaintFn, TileBatch
from heritage.inpainting.methods.network import NetworkMethod
from heritage.inpainting.methods.registry import SYNTHESIS_CAPABILITIES
from heritage.io.box import Box
from heritage.provenance.pass_settings import ExemplarCopy

MIN_FULL_SEARCH_AREA = 2**17  # A smaller image seldom holds an exemplar, so only its widest hole gets a search.
MAX_HINT_DISTANCE_PX = 1000.0  # The value where there is no hint.


class SynthesisMethod:
    """Implements `Method` as `network_method`, then exemplar blending, then texture synthesis.

    With `is_best_quality` the search is wider, and the network is first fine-tuned if its registry entry says so.
    """

    def __init__(self, network_method: NetworkMethod, *, is_best_quality: bool) -> None:
        self.network_method = network_method
        self.is_best_quality = is_best_quality
        self.name = network_method.name
        self.capabilities = network_method.capabilities | SYNTHESIS_CAPABILITIES
        self.limits = network_method.limits
        self.weights_sha256 = network_method.weights_sha256
        spec = network_method.spec
        self.should_finetune = is_best_quality and spec is not None and spec.finetunes_at_best
        self.prepare_time_fraction = 0.8 if self.should_finetune else 0.0

    def prepare_context(self, context: InpaintContext) -> InpaintFn:
        """Fine-tune the network if enabled, and return the function that inpaints tiles of `context.image`."""
        source_image = context.image
        read_source = None
        if context.source_mask is not None:
            source_image = context.image.mask_out(context.image.invalid_mask | ~context.source_mask)
            read_source = make_source_reader(source_image)
        network_method = self.network_method
        if self.should_finetune:
            network_method = finetune_on_image(network_method, context)
        search_config = BEST_SEARCH if self.is_best_quality or context.references else STANDARD_SEARCH
        if search_config is STANDARD_SEARCH and context.image.box.area < MIN_FULL_SEARCH_AREA:
            search_config = search_config._replace(pixels_per_search=MIN_FULL_SEARCH_AREA, repetitive_context_scales=())
        matcher = TemplateMatcher([source_image, *context.references], context.send_heartbeat)
        hint_reader = HintReader(context)

        def inpaint_batch(batch: TileBatch) -> BatchFill:
            level = batch.pyramid_level
            hints = hint_reader.read_hints(batch)
            prediction = network_method.inpaint_batch(batch, hints, context)
            pixels = prediction.pixels.copy()
            boundary_distance = _compute_distances(batch.invalid_mask) * batch.target_mask
            hint_distance = np.broadcast_to(np.float32(MAX_HINT_DISTANCE_PX), boundary_distance.shape)
            unhinted_distance = boundary_distance
            if hints is not None:
                is_hinted = (hints.edge_map & batch.invalid_mask) | hints.color_mask
                hint_distance = _compute_distances(~is_hinted).clip(max=MAX_HINT_DISTANCE_PX)
                # An exemplar would overwrite the hints, so a hole that has any gets none.
                hinted_holes = np.stack(list(map(select_components, batch.invalid_mask, is_hinted)))
                unhinted_distance = boundary_distance * ~hinted_holes
            blend_weight = np.zeros_like(boundary_distance)
            copies: list[ExemplarCopy] = []
            for index in np.flatnonzero(unhinted_distance.max((1, 2)) >= search_config.min_radius_px).tolist():
                blend_weight[index], tile_copies = blend_exemplars(
                    pixels[index], batch.invalid_mask[index], unhinted_distance[index], matcher, level, search_config
                )
                copies += (_map_copy_to_image(copy, batch.boxes[index], level) for copy in tile_copies)
            if context.texture:
                textured = synthesize_texture(
                    pixels,
                    batch.invalid_mask,
                    boundary_distance,
                    search_config,
                    np.random.default_rng([context.seed, level, *batch.boxes[0]]),  # Batches finish in any order.
                    exemplar_weight=blend_weight,
                    hint_distance=hint_distance,
                    source=read_source(batch.boxes[0], level) if read_source else None,
                    send_heartbeat=context.send_heartbeat,
                )
                pixels += np.float32(context.texture) * (textured - pixels)
            uncertainty = None
            if prediction.uncertainty is not None:
                changes = pixels - prediction.pixels
                uncertainty = np.stack(list(map(_estimate_error, prediction.uncertainty, changes, batch.invalid_mask)))
                uncertainty *= 1 - blend_weight / 2
            return BatchFill(pixels, uncertainty, copies=tuple(copies))

        return inpaint_batch


def _compute_distances(masks: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest False one of its own mask, for `masks` of (B, H, W) bool."""
    return np.stack([cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3) for mask in masks])


def _map_copy_to_image(copy: ExemplarCopy, crop: Box, pyramid_level: int) -> ExemplarCopy:
    """Return `copy` with its target converted from the coordinates of `crop` to those of the full-size image."""
    target = copy.target.translate_by(crop.top, crop.left).clip_to(crop)
    return replace(copy, target=target.scale_by(2**pyramid_level))


def _estimate_error(network_error: np.ndarray, change: np.ndarray, invalid_mask: np.ndarray) -> np.ndarray:
    """Return the (H, W) expected RMS error: the network's own, plus the later stages' `change`, (H, W, 3)."""
    squared_error = network_error**2 + compute_mean_square(change)
    weights = invalid_mask.astype(np.float32)
    return np.sqrt(apply_blur(squared_error * weights, 1) / (apply_blur(weights, 1) + 1e-6))
