"""Blending repeated or mirrored motifs into a fill, weighted by how well they match the context of the hole."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from heritage.inpainting.methods.auto.search_config import SearchConfig
from heritage.inpainting.methods.auto.template_matching import (
    TEMPLATE_PX,
    Exemplar,
    TemplateMatcher,
    compute_radial_distance,
)
from heritage.inpainting.methods.filters import (
    apply_blur,
    compute_mean_square,
    convert_to_gray,
    fill_push_pull,
    resize_array,
)
from heritage.io.box import Box
from heritage.provenance.pass_settings import ExemplarCopy

ALIGNMENT_PX = 64  # Flow, color offset and error are smooth, so they are computed at this size.
MAX_VARIANCE_RATIO = 4  # Of the variance among exemplars to their errors on the context.
DISAGREEMENT_GAIN = 3  # The weight of the variance beyond that ratio, as noise. At 2, edges between regions ghost.
BOUNDARY_PX = 3
# A smooth context matches anywhere, so an exemplar may leave at most this fraction of its detail unexplained.
MAX_UNEXPLAINED_FRACTION = 0.8
MIN_KNOWN_FRACTION = 0.7  # Of the hole, that an exemplar must have valid pixels for.
BOUNDARY_ERROR_WEIGHT = 0.7  # The network is accurate near the boundary, so a difference there is the exemplar's error.
MIN_REPETITIVE_WEIGHT = 0.05  # From this mean blend weight at the holes' centers, a crop gets a second search.
SOLVED_WEIGHT = 0.9  # That search omits a hole with this blend weight.


class _SearchSite(NamedTuple):
    box: Box  # A square centered on the hole. It may extend past the crop.
    hole_radius_px: float
    downsample_factor: int


class _Hole(NamedTuple):
    """A disk inscribed in a hole."""

    y: int
    x: int
    radius_px: float

    def make_site(self, context_scale: float, min_factor: int) -> _SearchSite:
        """Return the site whose template extends about `context_scale` radii from the center."""
        context_px = context_scale * self.radius_px + 12
        factor = max(min_factor, 2 ** round(math.log2(2 * context_px / TEMPLATE_PX)))
        box = Box(self.y, self.x, self.y, self.x).expand_by(factor * max(6, round(context_px / factor)))
        return _SearchSite(box, self.radius_px, factor)


class _Candidate(NamedTuple):
    """An exemplar's per-pixel `change` to `box` of the crop, its inverse variance, and its weight among exemplars."""

    exemplar: Exemplar
    box: Box
    change: np.ndarray
    precision: np.ndarray
    weight: np.ndarray


class _Blend(NamedTuple):
    """The candidates' mean `change`, (H, W, 3), and the (H, W) `weight` with which it is added to the fill."""

    change: np.ndarray
    weight: np.ndarray
    candidate_weight_sum: np.ndarray


def blend_exemplars(
    fill: np.ndarray,
    invalid_mask: np.ndarray,
    boundary_distance: np.ndarray,
    matcher: TemplateMatcher,
    pyramid_level: int,
    config: SearchConfig,
) -> tuple[np.ndarray, list[ExemplarCopy]]:
    """Blend exemplars into `fill`, (H, W, 3) float32, in place, wherever the (H, W) `boundary_distance` is above 0.

    Return the (H, W) blend weight, from 0 to 1, and the exemplars whose mean weight rounds to at least 0.01.
    """
    crop_box = Box(0, 0, *boundary_distance.shape)
    min_factor = matcher.get_min_factor(pyramid_level)

    def find_candidates(site: _SearchSite) -> Iterator[_Candidate]:
        box = site.box
        clipped = box.clip_to(crop_box)
        in_window = clipped.relative_to(box).slices
        padding = (
            clipped.top - box.top,
            box.bottom - clipped.bottom,
            clipped.left - box.left,
            box.right - clipped.right,
        )
        window = cv2.copyMakeBorder(fill[clipped.slices], *padding, cv2.BORDER_REPLICATE)
        known = cv2.copyMakeBorder((~invalid_mask[clipped.slices]).astype(np.float32), *padding, cv2.BORDER_CONSTANT)
        taper = np.clip(4.4 - 4 * compute_radial_distance(len(window)), 0, 1)
        for exemplar in matcher.find_exemplars(
            window, known, site.hole_radius_px, site.downsample_factor, pyramid_level, config.exemplar_count
        ):
            aligned = _align_exemplar(exemplar, window, known)
            if comparison := _compare_exemplar(aligned, window, known):
                change, variance = comparison
                precision = (aligned.known * taper / variance)[in_window]
                yield _Candidate(exemplar, clipped, change[in_window], precision, precision / variance[in_window])
            elif config.stops_at_first_rejection:
                return

    def search_holes(holes: list[_Hole], context_scales: tuple[float, ...]) -> list[_Candidate]:
        sites = [hole.make_site(scale, min_factor) for hole in holes for scale in context_scales]
        with ThreadPoolExecutor(cv2.getNumThreads()) as pool:
            return list(chain.from_iterable(pool.map(lambda site: list(find_candidates(site)), sites)))

    holes = list(_iter_holes(boundary_distance, min_factor, config))
    candidates = search_holes(holes, config.context_scales)
    if not candidates:
        return np.zeros_like(boundary_distance), []
    blend = _combine_candidates(candidates, boundary_distance)
    center_weights = [blend.weight[hole.y, hole.x] for hole in holes]
    is_repetitive = np.average(center_weights, weights=[hole.radius_px**2 for hole in holes]) >= MIN_REPETITIVE_WEIGHT
    if is_repetitive:
        unsolved_holes = [hole for hole in holes if blend.weight[hole.y, hole.x] < SOLVED_WEIGHT]
        if extra_candidates := search_holes(unsolved_holes, config.repetitive_context_scales):
            candidates += extra_candidates
            blend = _combine_candidates(candidates, boundary_distance)
    fill += blend.weight[..., None] * blend.change
    copies = []
    for exemplar, box, _, _, weight in candidates:
        contribution = weight / (blend.candidate_weight_sum[box.slices] + 1e-12) * blend.weight[box.slices]
        if mean_weight := round(float(contribution.sum() / np.count_nonzero(boundary_distance[box.slices])), 2):
            is_mirrored, quarter_turns = divmod(exemplar.transform_index, 4)
            copies.append(
                ExemplarCopy(exemplar.source_index, exemplar.box, box, bool(is_mirrored), quarter_turns, mean_weight)
            )
    return blend.weight, copies


def _combine_candidates(candidates: list[_Candidate], boundary_distance: np.ndarray) -> _Blend:
    mean_change, change_sum = (np.zeros((*boundary_distance.shape, 3), np.float32) for _ in range(2))
    weight_sum, precision_sum, square_sum, count = (np.zeros_like(boundary_distance) for _ in range(4))
    for _, box, change, precision, weight in candidates:
        change_sum[box.slices] += precision[..., None] * change
        square_sum[box.slices] += precision * compute_mean_square(change)
        count[box.slices] += precision > 0
        mean_change[box.slices] += weight[..., None] * change
        weight_sum[box.slices] += weight
        precision_sum[box.slices] += precision

    target = (boundary_distance > 0).astype(np.float32)
    target_density = apply_blur(target, 12) + 1e-6
    mean_change /= weight_sum[..., None] + 1e-12
    squared_change = apply_blur(compute_mean_square(mean_change) * target, 12) / target_density
    # Exemplars that disagree more than their errors explain show different motifs, and their mean would ghost.
    variance = 1 / np.maximum(precision_sum, 1e-9)
    excess = (square_sum - MAX_VARIANCE_RATIO * count) * variance - compute_mean_square(
        change_sum * variance[..., None]
    )
    excess_variance = apply_blur(excess.clip(0) * target, 12) / target_density
    noise = variance + DISAGREEMENT_GAIN * excess_variance
    # Wiener weight: if the exemplars are the ground truth plus noise, this minimizes the squared error.
    blend_weight = np.clip(1 - noise / np.maximum(squared_change, 1e-9), 0, 1)
    blend_weight *= np.minimum(boundary_distance / BOUNDARY_PX, 1)
    return _Blend(mean_change, blend_weight, weight_sum)


def _iter_holes(boundary_distance: np.ndarray, min_factor: int, config: SearchConfig) -> Iterator[_Hole]:
    """Yield the maxima of `boundary_distance`, largest first."""
    remaining = boundary_distance.copy()
    for _ in range(math.ceil(boundary_distance.size / config.pixels_per_search)):
        _, radius_px, _, (x, y) = cv2.minMaxLoc(remaining)
        if radius_px < max(config.min_radius_px, 1.5 * min_factor):
            return
        cv2.circle(remaining, (x, y), int(1.8 * radius_px) + 6, 0, -1)
        yield _Hole(y, x, radius_px)


def _align_exemplar(exemplar: Exemplar, window: np.ndarray, known: np.ndarray) -> Exemplar:
    """Warp `exemplar` onto `window` by optical flow, measured on the context and interpolated across the hole."""
    margin = (len(exemplar.known) - len(known)) // 2
    shape = (min(len(known), ALIGNMENT_PX),) * 2
    target_luma = resize_array(convert_to_gray(window), shape)
    target_known = resize_array(known, shape)
    source_luma, source_known = (
        resize_array(plane[margin:-margin, margin:-margin], shape)
        for plane in (convert_to_gray(exemplar.pixels), exemplar.known)
    )
    source_luma = source_luma + (1 - source_known) * target_luma  # Invalid pixels then cause no flow.
    frames = [cv2.convertScaleAbs(luma, alpha=255) for luma in (target_luma, source_luma)]
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(0)
    estimator.setVariationalRefinementIterations(0)  # Refinement is slow, and did not improve the fills.
    gradient = cv2.magnitude(cv2.Sobel(target_luma, -1, 1, 0), cv2.Sobel(target_luma, -1, 0, 1))
    kernel = np.ones((5, 5), np.uint8)
    edge_strength = np.minimum(gradient / (4 * target_luma.std() + 1e-6) + 0.05, 1)
    confidence = cv2.erode(target_known * source_known, kernel) * edge_strength
    measured_flow = estimator.calc(frames[0], frames[1], np.zeros((*shape, 2), np.float32))
    flow = resize_array(fill_push_pull(measured_flow, confidence, 3), known.shape) * (len(known) / shape[0])
    coordinates = np.arange(len(known), dtype=np.float32) + margin
    map_x = flow[..., 0] + coordinates
    map_y = flow[..., 1] + coordinates[:, None]
    eroded_known = cv2.erode(exemplar.known, kernel)  # Cubic interpolation reads 2 px into invalid pixels.
    pixels = cv2.remap(exemplar.pixels, map_x, map_y, cv2.INTER_CUBIC)
    return exemplar._replace(pixels=pixels, known=cv2.remap(eroded_known, map_x, map_y, cv2.INTER_LINEAR))


def _compare_exemplar(
    exemplar: Exemplar, window: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return `exemplar` minus `window` after color matching, and its expected squared error; or None to reject it."""
    overlap = known * exemplar.known
    hole = 1 - known
    if overlap.mean() <= 0.05 or (hole * exemplar.known).sum() <= MIN_KNOWN_FRACTION * hole.sum():
        return None
    change = exemplar.pixels - window
    change -= _interpolate_from(overlap, change, 8)
    detail, unexplained = (
        (compute_mean_square(x - _interpolate_from(overlap, x, 2)) * overlap).sum() for x in (window, change)
    )
    if unexplained >= MAX_UNEXPLAINED_FRACTION * detail:
        return None
    boundary = cv2.dilate(known, np.ones((2 * BOUNDARY_PX + 1,) * 2, np.uint8)) * hole * exemplar.known
    squared_change = compute_mean_square(change)
    context_error = _interpolate_from(overlap, squared_change, 1.5)
    boundary_error = BOUNDARY_ERROR_WEIGHT * _interpolate_from(boundary, squared_change, 1.5)
    return change, np.maximum(np.maximum(context_error, boundary_error), 0) + 1e-5


def _interpolate_from(weights: np.ndarray, values: np.ndarray, sigma_px: float) -> np.ndarray:
    """Return `values` under the (H, W) `weights`, smoothed at a reduced size and interpolated over the other pixels."""
    shape = (min(len(weights), ALIGNMENT_PX // 2),) * 2
    coarse_weights = resize_array(weights, shape)
    broadcast = (..., None) if values.ndim == 3 else ...
    means = resize_array(values * weights[broadcast], shape) / (coarse_weights[broadcast] + 1e-6)
    return resize_array(fill_push_pull(means, coarse_weights, sigma_px), weights.shape)
