"""A 256-bit perceptual hash, which resizing, compression and exposure change in few bits."""

import cv2
import numpy as np

THUMBNAIL_PX = 64
FREQUENCY_COUNT = 16  # Per axis.


def compute_perceptual_hash(gray: np.ndarray) -> np.ndarray:
    """Return the signs of the lowest 256 DCT coefficients of `gray`, (H, W) float32, as four uint64 words."""
    spectrum = cv2.dct(cv2.resize(gray, (THUMBNAIL_PX, THUMBNAIL_PX), interpolation=cv2.INTER_AREA))
    # A symmetric design has many coefficients at zero. They count as positive, or noise would decide their signs.
    lowest = spectrum[:FREQUENCY_COUNT, :FREQUENCY_COUNT]
    return np.packbits(lowest > -0.1 * np.median(abs(lowest))).view(np.uint64)


def hash_image(image: np.ndarray) -> np.ndarray:
    """Return the perceptual hash of `image`, (H, W, 3) uint8."""
    return compute_perceptual_hash(image.mean(2, dtype=np.float32))


def count_differing_bits(hashes: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Return the Hamming distance from `query`, (4,) uint64, to each row of `hashes`, (N, 4) uint64."""
    return np.bitwise_count(hashes ^ query).sum(1, np.uint16)
