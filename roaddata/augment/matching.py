"""Histogram matching as a look-up table, so that only the pasted pixels are touched."""

import cv2
import numpy as np

from roaddata.core.runs import Array


def histogram(pixels: Array, where: Array | None = None) -> Array:
    """(3, 256) counts of an (H, W, 3) uint8 photo, or of the pixels where `where` is nonzero."""
    counts = [cv2.calcHist([pixels], [channel], where, [256], [0, 256]) for channel in range(3)]
    return np.reshape(counts, (3, 256))


def matching_table(source: Array, target: Array) -> Array:
    """(256, 1, 3) uint8, for `cv2.LUT`: takes each source level to the target's of equal rank."""
    table = np.empty((256, 1, 3), np.uint8)
    for channel in range(3):
        have, want = (counts[channel].cumsum(dtype=float) for counts in (source, target))
        used = np.flatnonzero(target[channel])
        table[:, 0, channel] = np.interp(have / have[-1], want[used] / want[-1], used).round()
    return table
