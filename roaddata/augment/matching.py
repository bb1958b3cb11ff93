"""Histogram matching as a look-up table, so that only the pasted pixels are touched."""

import cv2
import numpy as np

from roaddata.core.compiled import compiled
from roaddata.core.runs import Array

Colour = tuple[float, ...]


def histogram(pixels: Array) -> Array:
    """(3, 256) counts of an (H, W, 3) uint8 photo."""
    return (
        _count(pixels.astype(np.uint8, casting="no", copy=False).ravel())
        .reshape(4, 3, 256)
        .sum(axis=0, dtype=np.int32)
    )


@compiled
def _count(levels: Array) -> Array:
    """Neighbours are often equal, so four pixels in a row count apart and wait for no other."""
    counts, whole = np.zeros((12, 256), np.int32), len(levels) // 12
    for i in range(whole):
        for lane in range(12):
            counts[lane, levels[np.uint64(12 * i + lane)]] += 1
    for lane, level in enumerate(levels[12 * whole :]):
        counts[lane, level] += 1
    return counts


def matching_table(source: Array, target: Array) -> Array:
    """(256, 1, 3) uint8, for `cv2.LUT`: takes each source level to the target's of equal rank."""
    table = np.empty((256, 1, 3), np.uint8)
    ranks = np.array((source, target), float).cumsum(axis=2)
    for channel, (have, want) in enumerate((ranks / ranks[..., -1:]).swapaxes(0, 1)):
        (used,) = target[channel].nonzero()
        table[:, 0, channel] = np.interp(have, want[used], used).round()
    return table


def gain_table(source: Colour, target: Colour) -> Array:
    """As `matching_table`, for the change of light that turns one colour into the other."""
    table = np.empty((256, 1, 3), np.uint8)
    for channel, (have, want) in enumerate(zip(source, target, strict=True)):
        # Brightening levels off above the source's colour, so that highlights do not burn out.
        white = 255 * min(want / max(have, 1), 1)
        table[:, 0, channel] = np.interp(range(256), (0, have, 255), (0, want, white)).round()
    return table


def mean_colour(pixels: Array, where: Array) -> Colour:
    """Of the pixels where the (H, W) uint8 `where` is nonzero."""
    return cv2.mean(pixels, where)[:3]
