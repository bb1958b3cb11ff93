"""Masks as runs of pixels down the columns, which is COCO's order.

hotcoco handles one mask several times faster than pycocotools. It is never given a batch, for
which it would start threads that do not survive a fork.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, Self

import msgspec
import numpy as np
from hotcoco import mask as one_mask
from numpy.typing import DTypeLike, NDArray
from pycocotools import mask as coco_mask

Array = NDArray[Any]
Size = tuple[int, int]  # (height, width)
Box = tuple[float, float, float, float]  # (x, y, width, height)
Window = tuple[slice, slice]  # (rows, columns)
# In COCO's string a number is 5 bits a character, low bits first; bit 5 says that more follow.
_MORE = bytes(range(80, 112))
_KINDS = b"?" * 48 + b"." * 32 + b"+" * 32 + b"?" * 144  # by character: wrong, last or not last


class Mask(msgspec.Struct, frozen=True, gc=False):
    """A set of pixels in a frame, held as compressed COCO RLE."""

    size_hw: Size
    counts: str

    @classmethod
    def from_counts(cls, counts: Sequence[int], size_hw: Size) -> Self:
        """From run lengths that alternate between outside and inside, outside first."""
        return cls(size_hw, one_mask.rle_to_string({"size": size_hw, "counts": counts}))

    @classmethod
    def from_bounds(cls, bounds: Array, size_hw: Size) -> Self:
        """From start, end, start, end... of runs that do not touch, as column-major indices."""
        if not len(bounds):
            return cls.from_counts([size_hw[0] * size_hw[1]], size_hw)
        counts = [bounds.item(0), *(bounds[1:] - bounds[:-1]).tolist()]
        rest = size_hw[0] * size_hw[1] - bounds.item(-1)
        return cls.from_counts([*counts, rest] if rest else counts, size_hw)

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
        return one_mask.area(self.rle)

    @property
    def box(self) -> Box:
        x, y, width, height = one_mask.to_bbox(self.rle).tolist()
        return x, y, width, height

    def check(self) -> None:
        """Raise ValueError unless the string is well formed and its runs fill the frame exactly."""
        kinds, pixels = self.counts.encode().translate(_KINDS), self.size_hw[0] * self.size_hw[1]
        if not kinds.endswith(b".") or b"?" in kinds or b"+" * 7 in kinds:
            raise ValueError("RLE counts are not a COCO string")
        try:  # hotcoco adds the runs up quickly, but gives the sum only for too small a frame
            one_mask.area({"size": (1, pixels - 1), "counts": self.counts})
        except ValueError as error:
            if f"total counts {pixels} exceed" in str(error):
                return
        check_counts(self.run_lengths(), self.size_hw)

    def run_lengths(self) -> Array:
        """Undo COCO's compression."""
        return all_run_lengths([self])[0]

    def patch(self) -> tuple[Array, Window]:
        """The pixels inside the tight box, as (h, w) bool, and where that box lies."""
        (x, y, width, height), rows = map(int, self.box), self.size_hw[0]
        window = slice(y, y + height), slice(x, x + width)
        if not width:
            return np.zeros((0, 0), bool), window
        # Only the box's columns are decoded. No number in the string depends on the first or the
        # last, so the first run can be shortened, and a last one outside the mask left off.
        text = one_mask.merge([self.rle, self.rle])["counts"]  # now without empty runs
        if len(text.translate(None, _MORE)) % 2:
            text = text[:-1].rstrip(_MORE)
        rest = text.lstrip(_MORE)[1:]
        first = one_mask.area({"size": self.size_hw, "counts": b"0" + text[: -len(rest)]})
        start = Mask.from_counts([first - x * rows], self.size_hw).counts.encode()
        columns = one_mask.decode({"size": (rows, width), "counts": start + rest})
        return columns[window[0]].view(bool).copy(), window

    def array(self) -> Array:
        """The whole frame, (H, W) bool."""
        return paint([self], [True], self.size_hw, bool)

    def overlaps(self, *others: "Mask") -> bool:
        """Whether any of `others` shares a pixel with this mask."""
        shared = (one_mask.merge([self.rle, other.rle], intersect=True) for other in others)
        return any(map(one_mask.area, shared))

    def without(self, other: "Mask") -> "Mask":
        outside = Mask.from_counts([0, *other.run_lengths().tolist()], self.size_hw)
        left = coco_mask.merge([self.rle, outside.rle], intersect=True)
        return Mask(self.size_hw, left["counts"].decode())


def all_run_lengths(masks: Sequence[Mask]) -> list[Array]:
    """The `run_lengths` of each mask, five times quicker than one by one."""
    if not masks:
        return []
    texts = [mask.counts for mask in masks]
    codes = np.frombuffer("".join(texts).encode(), np.uint8) - np.uint8(48)
    last = (codes < 32).nonzero()[0]
    numbers = ((codes[last] ^ 16).view(np.int8) - 16).astype(np.int64)  # bit 4 is the sign
    longer, back = (codes[last - 1] > 31).nonzero()[0], 1
    while len(longer):  # few numbers are long
        at = last[longer] - back
        numbers[longer] = 32 * numbers[longer] + (codes[at] & 31)
        longer, back = longer[codes[at - 1] > 31], back + 1
    ends = last.searchsorted(list(accumulate(map(len, texts)))).tolist()
    own = [numbers[start:end] for start, end in pairwise([0, *ends])]
    for counts in own:  # from the fourth on, each is stored as its difference from two before
        np.add.accumulate(counts[1::2], out=counts[1::2])
        np.add.accumulate(counts[2::2], out=counts[2::2])
    return own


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
    return masks_in(*label_runs(ids, lowest), ids.shape, lowest)


def masks_in(edges: Array, values: Array, size_hw: Size, lowest: int = 1) -> dict[int, Mask]:
    """As `masks_of`, from the map's runs."""
    kept = np.flatnonzero(values >= lowest)
    if not len(kept):
        return {}
    keys = values[kept] << 31 | kept
    keys.sort()
    values, order = keys >> 31, keys & 0x7FFFFFFF
    bounds = np.empty(2 * len(order), np.int64)
    bounds[::2], bounds[1::2] = edges[order], edges[order + 1]
    cuts = [0, *((values[1:] != values[:-1]).nonzero()[0] + 1).tolist(), len(values)]
    return {
        values.item(start): Mask.from_bounds(bounds[2 * start : 2 * stop], size_hw)
        for start, stop in pairwise(cuts)
    }


def topmost_runs(masks: Sequence[Mask], size_hw: Size) -> tuple[Array, Array]:
    """The `label_runs` of the map that has i + 1 where mask i is on top, without painting it."""
    own = [counts[: len(counts) & ~1].cumsum() for counts in all_run_lengths(masks)]
    bounds = np.concatenate([[0, size_hw[0] * size_hw[1]], *own])  # start, end, start, end...
    numbers = np.arange(len(own) + 1).repeat([1, *(len(each) // 2 for each in own)])
    cuts, places = np.unique(bounds, return_inverse=True)
    firsts, lengths = places[::2], places[1::2] - places[::2]
    # The cuts part the frame into pieces. Two spans of 2**k pieces cover any run, and each span
    # hands its number down to its halves, so the work does not grow with the depth of overlap.
    top, levels = np.zeros(len(cuts) - 1, np.int64), np.frexp(lengths * (numbers > 0))[1] - 1
    for level in range(levels.max(), -1, -1):
        span, at = 1 << level, (levels == level).nonzero()[0]
        top[span:] = np.maximum(top[span:], top[:-span])
        np.maximum.at(top, firsts[at], numbers[at])
        np.maximum.at(top, firsts[at] + lengths[at] - span, numbers[at])
    changes = np.concatenate(([True], top[1:] != top[:-1], [True]))
    return cuts[changes], top[changes[:-1]]


def paint(masks: Iterable[Mask], values: Iterable[int], size_hw: Size, dtype: DTypeLike) -> Array:
    """An (H, W) map of zeros with each mask painted in its value; later masks win."""
    return paint_over(np.zeros(size_hw, dtype), masks, values)


def paint_over(canvas: Array, masks: Iterable[Mask], values: Iterable[int]) -> Array:
    """Paint each mask in its value onto the (H, W) `canvas`, in place; later masks win."""
    for mask, value in zip(masks, values, strict=True):
        patch, window = mask.patch()
        np.copyto(canvas[window], value, where=patch, casting="unsafe")
    return canvas
