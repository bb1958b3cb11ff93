"""Masks as runs of pixels down the columns, which is COCO's order."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray
from pycocotools import mask as coco_mask

Array = NDArray[Any]
Size = tuple[int, int]  # (height, width)
Box = tuple[float, float, float, float]  # (x, y, width, height)
Window = tuple[slice, slice]  # (rows, columns)


class Mask(msgspec.Struct, frozen=True, gc=False):
    """A set of pixels in a frame, held as compressed COCO RLE."""

    size_hw: Size
    counts: str

    @classmethod
    def from_counts(cls, counts: Sequence[int], size_hw: Size) -> Self:
        """From run lengths that alternate between outside and inside, outside first."""
        rle = coco_mask.frPyObjects({"size": size_hw, "counts": counts}, *size_hw)
        return cls(size_hw, rle["counts"].decode())

    @classmethod
    def from_bounds(cls, bounds: Array, size_hw: Size) -> Self:
        """From start, end, start, end... of runs that do not touch, as column-major indices."""
        edges = np.concatenate(([0], bounds, [size_hw[0] * size_hw[1]]))
        counts = (edges[1:] - edges[:-1]).tolist()
        return cls.from_counts(counts if counts[-1] else counts[:-1], size_hw)

    @classmethod
    def from_array(
        cls, patch: Array, size_hw: Size | None = None, origin_xy: tuple[int, int] = (0, 0)
    ) -> Self:
        """From a 2-D array, nonzero inside, placed at `origin_xy` and clipped to the frame."""
        height, width = size_hw = size_hw or patch.shape
        x, y = origin_xy
        patch = patch[max(-y, 0) : max(height - y, 0), max(-x, 0) : max(width - x, 0)]
        padded = np.zeros((patch.shape[0] + 2, patch.shape[1]), bool)
        np.not_equal(patch, 0, out=padded[1:-1])
        rows, columns = np.divmod(np.flatnonzero(padded[1:] != padded[:-1]), max(patch.shape[1], 1))
        bounds = np.sort((columns + max(x, 0)) * height + rows + max(y, 0))
        if len(patch) == height:  # a run may go on from the foot of one column into the next
            bounds, uses = np.unique(bounds, return_counts=True)
            bounds = bounds[uses == 1]
        return cls.from_bounds(bounds, size_hw)

    @classmethod
    def union(cls, masks: Iterable["Mask"], size_hw: Size) -> Self:
        rles = [mask.rle for mask in masks]
        if not rles:
            return cls.from_counts([size_hw[0] * size_hw[1]], size_hw)
        while len(rles) > 16:  # merging one after another takes quadratic time
            rles = [coco_mask.merge(rles[i : i + 16]) for i in range(0, len(rles), 16)]
        return cls(size_hw, coco_mask.merge(rles)["counts"].decode())

    @property
    def rle(self) -> dict[str, Any]:
        return {"size": list(self.size_hw), "counts": self.counts}

    @property
    def area(self) -> int:
        return int(coco_mask.area(self.rle))

    @property
    def box(self) -> Box:
        x, y, width, height = coco_mask.toBbox(self.rle).tolist()
        return x, y, width, height

    def run_lengths(self) -> Array:
        """Undo COCO's compression. Raises ValueError unless the runs fill the frame exactly."""
        counts, _ = _numbers(self.counts)
        # From the fourth on, each is stored as its difference from the one two before.
        counts[1::2] = counts[1::2].cumsum()
        counts[2::2] = counts[2::2].cumsum()
        check_counts(counts, self.size_hw)
        return counts

    def patch(self) -> tuple[Array, Window]:
        """The pixels inside the tight box, as (h, w) bool, and where that box lies."""
        return _patch(self, self.run_lengths())

    def array(self) -> Array:
        """The whole frame, (H, W) bool."""
        return paint([self], [True], self.size_hw, bool)

    def overlaps(self, *others: "Mask") -> bool:
        """Whether any of `others` shares a pixel with this mask."""
        ious = coco_mask.iou([self.rle], [other.rle for other in others], [0] * len(others))
        return bool(np.any(ious))

    def without(self, other: "Mask") -> "Mask":
        outside = Mask.from_counts([0, *other.run_lengths().tolist()], self.size_hw)
        left = coco_mask.merge([self.rle, outside.rle], intersect=True)
        return Mask(self.size_hw, left["counts"].decode())


def _patch(mask: Mask, counts: Array) -> tuple[Array, Window]:
    (x, y, width, height), rows = map(int, mask.box), mask.size_hw[0]
    edges, inside = np.zeros(len(counts) + 1, np.int64), np.zeros(len(counts), bool)
    edges[1:], inside[1::2] = counts.cumsum(), True
    edges = np.minimum(np.maximum(edges, x * rows), (x + width) * rows)
    columns = inside.repeat(edges[1:] - edges[:-1]).reshape(width, rows)
    window = slice(y, y + height), slice(x, x + width)
    return columns[:, window[0]].T.copy(), window


def _numbers(text: str) -> tuple[Array, Array]:
    """The numbers in COCO's string, and the position of each one's last character."""
    # Each number is 5 bits a character, low bits first; bit 5 says that more follow.
    codes = np.frombuffer(text.encode(), np.uint8) - np.uint8(48)
    if len(codes) and codes[-1] < 32 and codes.max() < 64:
        last = (codes < 32).nonzero()[0]
        numbers = ((codes[last] ^ 16).view(np.int8) - 16).astype(np.int64)  # bit 4 is the sign
        longer = (codes[last - 1] > 31).nonzero()[0]
        for back in range(1, 8):  # few numbers are long
            if not len(longer):
                return numbers, last
            at = last[longer] - back
            numbers[longer] = 32 * numbers[longer] + (codes[at] & 31)
            longer = longer[codes[at - 1] > 31]
    raise ValueError("RLE counts are not a COCO string")


def all_fill(masks: Sequence[Mask], size_hw: Size) -> bool:
    """Whether no mask's `run_lengths` would raise."""
    return not masks or _joined_runs(masks, size_hw) is not None


def all_run_lengths(masks: Sequence[Mask]) -> list[Array]:
    """The `run_lengths` of each of one frame's masks."""
    if len(masks) < 2 or not (joined := _joined_runs(masks, masks[0].size_hw)):
        return [mask.run_lengths() for mask in masks]
    counts, starts = joined
    return [counts[start:end] for start, end in pairwise([*starts.tolist(), len(counts)])]


def _joined_runs(masks: Sequence[Mask], size_hw: Size) -> tuple[Array, Array] | None:
    """All runs and where each mask's start, five times quicker than one by one; None if broken."""
    texts = [mask.counts for mask in masks]
    if not all("0" <= text[-1:] < "P" for text in texts):  # each must end with a whole number
        return None
    try:
        numbers, last = _numbers("".join(texts))
    except ValueError:
        return None
    ends = last.searchsorted(list(accumulate(map(len, texts))))
    starts = np.concatenate(([0], ends[:-1]))
    sums = np.concatenate(([0, 0], numbers))
    sums[::2], sums[1::2] = sums[::2].cumsum(), sums[1::2].cumsum()
    # A run is the sum of every second number back to its mask's second or third.
    own = starts.repeat(ends - starts)
    place = np.arange(len(numbers)) - own
    counts = sums[2:] - sums[own + np.minimum(place, 2 - (place & 1))]
    pixels = size_hw[0] * size_hw[1]
    fit = counts.min() >= 0 and counts.max() <= pixels
    return (counts, starts) if fit and (np.add.reduceat(counts, starts) == pixels).all() else None


def check_counts(counts: Array, size_hw: Size) -> None:
    """Raise ValueError unless `counts` are run lengths that fill the frame exactly."""
    pixels = size_hw[0] * size_hw[1]
    if counts.sum() != pixels or counts.min() < 0 or counts.max() > pixels:
        raise ValueError(f"RLE runs cover {counts.sum():,} pixels, but the image has {pixels:,}")


def label_runs(ids: Array, lowest: int = 0) -> tuple[Array, Array]:
    """All runs of an (H, W) map of values below 2**32: their N + 1 edges and N values.

    Runs of values below `lowest` may be joined to one another.
    """
    height, width = ids.shape
    band = np.flatnonzero(ids.max(axis=1) >= lowest) if lowest else np.arange(height)
    top, foot = (max(band[0] - 1, 0), band[-1] + 2) if len(band) else (0, 0)
    # Comparing rows reads memory in order; only the few change points are then sorted.
    below = np.flatnonzero(ids[top:foot][1:] != ids[top:foot][:-1]) + (top + 1) * width
    tops = np.flatnonzero(ids[0, 1:] != ids[-1, :-1]) + 1
    points = np.concatenate(([0], tops, below))
    rows = points // width
    keys = ((points - rows * width) * height + rows) << 32 | ids.ravel()[points].astype(np.int64)
    keys.sort()
    return np.append(keys >> 32, height * width), keys & 0xFFFFFFFF


def masks_of(ids: Array, lowest: int = 1) -> dict[int, Mask]:
    """The mask of every value from `lowest` up in an (H, W) map, in one pass, by rising value."""
    edges, values = label_runs(ids, lowest)
    kept = np.flatnonzero(values >= lowest)
    if not len(kept):
        return {}
    keys = values[kept] << 31 | kept
    keys.sort()
    values, order = keys >> 31, keys & 0x7FFFFFFF
    bounds = np.stack((edges[order], edges[order + 1]), axis=1)
    cuts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return {
        int(values[start]): Mask.from_bounds(bounds[start:stop].ravel(), ids.shape)
        for start, stop in pairwise(cuts)
    }


def paint(masks: Iterable[Mask], values: Iterable[int], size_hw: Size, dtype: DTypeLike) -> Array:
    """An (H, W) map of zeros with each mask painted in its value; later masks win."""
    return paint_over(np.zeros(size_hw, dtype), masks, values)


def paint_over(canvas: Array, masks: Iterable[Mask], values: Iterable[int]) -> Array:
    """Paint each mask in its value onto the (H, W) `canvas`, in place; later masks win."""
    masks = list(masks)
    for mask, counts, value in zip(masks, all_run_lengths(masks), values, strict=True):
        patch, window = _patch(mask, counts)
        np.copyto(canvas[window], value, where=patch, casting="unsafe")
    return canvas
