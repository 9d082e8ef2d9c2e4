"""PatchMatch (Barnes et al., 2009) and patch voting, compiled by Numba.

Square target patches stand on a grid with a pitch of `STRIDE_PX`. The nearest-neighbor field `offsets`,
(rows, columns, 2), holds the step from each patch's top left corner to that of its source.
"""

import numpy as np
from numba import njit

PATCH_PX = 8
STRIDE_PX = PATCH_PX // 2
CHANNELS = 4
COHERENCE_GAIN = 0.12  # Makes large coherent pieces.
REUSE_PENALTY = 0.04  # Prevents a repeated tile.
NEIGHBOR_STEPS = ((-1, 0), (1, 0), (0, -1), (0, 1))
REFINEMENT_RADII_PX = (8, 4, 2, 1, 1)


@njit(cache=True, nogil=True)
def _compute_distance(
    target: np.ndarray, weights: np.ndarray, source: np.ndarray, starts: tuple[int, int], widths: tuple[int, int]
) -> int:
    """Return the weighted squared distance of two patches, given their flat pixel indices and their images' widths."""
    # Flat arrays, unsigned indices, 16-bit factors and 32-bit sums let the compiler vectorize a patch's row.
    target_index, source_index = np.uint64(starts[0] * CHANNELS), np.uint64(starts[1] * CHANNELS)
    total = np.int32(0)
    for _ in range(PATCH_PX):
        for i in range(np.uint64(PATCH_PX * CHANNELS)):
            difference = np.int16(np.int16(target[target_index + i]) - np.int16(source[source_index + i]))
            weighted = np.int16(difference * np.int16(weights[target_index + i]))
            total = np.int32(total + np.int32(np.int32(difference) * np.int32(weighted)))
        target_index += np.uint64(widths[0] * CHANNELS)
        source_index += np.uint64(widths[1] * CHANNELS)
    return int(total)


@njit(cache=True, nogil=True, error_model="numpy")
def update_nnf(
    target: np.ndarray,
    weights: np.ndarray,
    source: np.ndarray,
    is_usable: np.ndarray,
    source_costs: np.ndarray,
    patches: np.ndarray,
    offsets: np.ndarray,
    search_radii: np.ndarray,
    fallbacks: np.ndarray,
    crop_height: int,
    candidate_count: int,
    seed: int,
) -> None:
    """Improve `offsets` in place, in one forward and one backward sweep over `patches`, (N, 2) grid positions.

    `target`, its `weights` (at most 16) and `source` are (H, W, 4) uint8. `is_usable` marks the top left corners of
    possible sources. Each patch tries its neighbors' offsets, `candidate_count` random ones within its entry of
    `search_radii`, and small steps. A patch that finds none takes its entry of `fallbacks`, a usable (row, column).

    A match costs its weighted distance plus the source's entry of `source_costs`. That falls by
    `COHERENCE_GAIN` for each neighbor with the same offset, and rises by `REUSE_PENALTY` for each other use of the
    source. With a `crop_height`, `source` is the same stack of crops as `target`: a source must then lie in its patch's
    own crop, and costs twice as much at the search radius. With 0, it is another image, searched as a whole.
    """
    state = seed
    height, width = is_usable.shape
    flat_target, flat_weights, flat_source = target.ravel(), weights.ravel(), source.ravel()
    use_counts = np.zeros((height // STRIDE_PX + 1, width // STRIDE_PX + 1), np.int32)
    for index in range(len(patches)):
        row, column = patches[index]
        y, x = row * STRIDE_PX + offsets[row, column, 0], column * STRIDE_PX + offsets[row, column, 1]
        if not (0 <= y < height and 0 <= x < width and is_usable[y, x]):
            y, x = fallbacks[index]
            offsets[row, column, 0], offsets[row, column, 1] = y - row * STRIDE_PX, x - column * STRIDE_PX
        use_counts[y // STRIDE_PX, x // STRIDE_PX] += 1

    candidates = np.empty((1 + len(NEIGHBOR_STEPS), 2), np.int64)
    for step in range(2 * len(patches)):
        index = min(step, 2 * len(patches) - 1 - step)
        row, column = patches[index]
        y, x, radius = row * STRIDE_PX, column * STRIDE_PX, search_radii[index]
        top = y - y % crop_height if crop_height else 0
        bottom = top + crop_height if crop_height else height
        best_cost, best_dy, best_dx = np.inf, offsets[row, column, 0], offsets[row, column, 1]
        use_counts[(y + best_dy) // STRIDE_PX, (x + best_dx) // STRIDE_PX] -= 1
        candidates[0, 0], candidates[0, 1] = best_dy, best_dx
        for k, (row_step, column_step) in enumerate(NEIGHBOR_STEPS):
            neighbor_row = min(max(row + row_step, 0), offsets.shape[0] - 1)
            neighbor_column = min(max(column + column_step, 0), offsets.shape[1] - 1)
            candidates[k + 1, 0] = offsets[neighbor_row, neighbor_column, 0]
            candidates[k + 1, 1] = offsets[neighbor_row, neighbor_column, 1]
        first_refinement = len(candidates) + candidate_count
        for k in range(first_refinement + len(REFINEMENT_RADII_PX)):
            if k < len(candidates):
                dy, dx = candidates[k, 0], candidates[k, 1]
            else:
                state = state * 6364136223846793005 + 1  # A 64-bit LCG, whose high bits are used.
                bits = (state >> 33) & 0x3FFFFFFF
                if k >= first_refinement:
                    reach = REFINEMENT_RADII_PX[k - first_refinement]
                    dy = best_dy + ((bits & 0x7FFF) * (2 * reach + 1) >> 15) - reach
                    dx = best_dx + ((bits >> 15) * (2 * reach + 1) >> 15) - reach
                elif crop_height:
                    dy, dx = int(((bits & 0x7FFF) / 0x4000 - 1) * radius), int(((bits >> 15) / 0x4000 - 1) * radius)
                else:
                    dy, dx = ((bits & 0x7FFF) * height >> 15) - y, ((bits >> 15) * width >> 15) - x
            source_y, source_x = y + dy, x + dx
            if k and (dy == best_dy and dx == best_dx):
                continue
            if not (top <= source_y < bottom and 0 <= source_x < width and is_usable[source_y, source_x]):
                continue
            factor = 1.0 + REUSE_PENALTY * use_counts[source_y // STRIDE_PX, source_x // STRIDE_PX]
            if crop_height:
                factor *= 1 + (dy * dy + dx * dx) / (radius * radius)
            for neighbor in range(1, len(candidates)):
                if candidates[neighbor, 0] == dy and candidates[neighbor, 1] == dx:
                    factor *= 1 - COHERENCE_GAIN
            starts = (y * target.shape[1] + x, source_y * width + source_x)
            distance = _compute_distance(flat_target, flat_weights, flat_source, starts, (target.shape[1], width))
            cost = factor * (distance + 1 + source_costs[source_y, source_x])
            if cost < best_cost:
                best_cost, best_dy, best_dx = cost, dy, dx
        offsets[row, column, 0], offsets[row, column, 1] = best_dy, best_dx
        use_counts[(y + best_dy) // STRIDE_PX, (x + best_dx) // STRIDE_PX] += 1


@njit(cache=True, nogil=True, error_model="numpy")
def vote_changes(
    image: np.ndarray,
    source: np.ndarray,
    patches: np.ndarray,
    offsets: np.ndarray,
    window: np.ndarray,
    vote_weights: np.ndarray,
) -> np.ndarray:
    """Return the change to `image`, (H, W, 3) float32, that makes each of `patches` show its part of `source`.

    Overlaps are averaged by `window`, times each patch's entry of `vote_weights`, which is on the grid.
    """
    changes, totals = np.zeros_like(image), np.zeros(image.shape[:2], np.float32)
    for index in range(len(patches)):
        row, column = patches[index, 0], patches[index, 1]
        top, left = row * STRIDE_PX, column * STRIDE_PX
        source_top, source_left = top + offsets[row, column, 0], left + offsets[row, column, 1]
        for i in range(max(0, -source_top), min(PATCH_PX, source.shape[0] - source_top)):
            for j in range(max(0, -source_left), min(PATCH_PX, source.shape[1] - source_left)):
                # Unsigned indices need no check for negative values.
                y, x = np.uint64(top + i), np.uint64(left + j)
                source_y, source_x = np.uint64(source_top + i), np.uint64(source_left + j)
                weight = window[i, j] * vote_weights[row, column]
                totals[y, x] += weight
                for channel in range(3):
                    changes[y, x, channel] += weight * (source[source_y, source_x, channel] - image[y, x, channel])
    for (total_row, total_column), total in np.ndenumerate(totals):
        if total:
            for channel in range(3):
                changes[total_row, total_column, channel] /= total
    return changes
