"""Polygons under COCO's rule, where pixel (x, y) spans x..x+1 and y..y+1."""

import math
from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np
from hotcoco import mask as one_mask

from roaddata.core.limits import MAX_COORDINATE, MAX_OUTLINE_PX, MAX_POINTS, check_count
from roaddata.core.runs import Array, Mask, Size

CLIPPED = "shapes clipped to the photo"
# How many rings turn at a lattice point, by its code. Where two pixels touch at a corner only, one
# does for the west pixel, then one for the east.
_VISITS = np.array([0, 1, 1, 0, 1, 0, 2, 1, 1, 2, 0, 1, 0, 1, 1, 0], np.uint8)


class Polygons(msgspec.Struct, frozen=True, dict=True):
    """The union of `parts`, each a ring x1, y1, x2, y2... of three or more points."""

    size_hw: Size
    parts: list[list[float]]

    def __post_init__(self) -> None:
        check_count(sum(map(len, self.parts)) // 2, MAX_POINTS, "points in one object")

    def rasterise(self) -> Mask:
        return self._mask

    @cached_property
    def _mask(self) -> Mask:
        for part in self.parts:
            _check_extent(part)
        rles = (one_mask.fr_poly(part, *self.size_hw) for part in self.parts)
        masks = [Mask(self.size_hw, rle["counts"].decode()) for rle in rles]
        return masks[0] if len(masks) == 1 else Mask.union(masks, self.size_hw)


def _check_extent(part: list[float]) -> None:
    reach = max(max(part), -min(part))
    if not reach <= MAX_COORDINATE or math.isnan(sum(part)):
        raise ValueError(f"a polygon has a coordinate that is not within ±{MAX_COORDINATE:,}")
    if reach * len(part) > MAX_OUTLINE_PX:
        length = np.abs(np.diff(np.reshape(part, (-1, 2)), axis=0)).max(axis=1).sum()
        if length > MAX_OUTLINE_PX:
            raise ValueError(f"a polygon's outline is longer than {MAX_OUTLINE_PX:,} pixels")


def rectangle(x0: float, y0: float, x1: float, y1: float) -> list[float]:
    return [x0, y0, x1, y0, x1, y1, x0, y1]


def reach_outside(parts: Sequence[Sequence[float]], size_hw: Size) -> float:
    """How many pixels the farthest vertex lies outside the frame; 0 or less if none does."""
    height, width = size_hw
    return max(max(-min(p), max(p[::2]) - width, max(p[1::2]) - height) for p in parts)


def within_frame(polygons: Polygons) -> Polygons | Mask:
    """The same pixels, with no vertex outside the frame: `polygons` itself if it has none."""
    height, width = polygons.size_hw
    if reach_outside(polygons.parts, polygons.size_hw) <= 0:
        return polygons
    mask = polygons.rasterise()
    parts = [np.reshape(p, (-1, 2)).clip(0, (width, height)).ravel() for p in polygons.parts]
    moved = Polygons(polygons.size_hw, [part.tolist() for part in parts])
    return moved if moved.rasterise() == mask else trace(mask) if mask.area else mask


def trace(mask: Mask) -> Polygons:
    """Polygons along the pixels' edges, which rasterise to exactly `mask`.

    There is one part for each 4-connected piece. COCO unites parts, so each hole is joined to
    the outline around it by a bridge of no width.
    """
    patch, (rows, columns) = mask.patch()
    outlines, holes = _rings(patch)
    if holes:
        import cv2  # slow to import, and most masks have no hole

        _, pieces = cv2.connectedComponents(patch.view(np.uint8), connectivity=4)
        inner: dict[int, list[Array]] = {}
        for hole in holes:
            inner.setdefault(pieces[hole[0, 1] - 1, hole[0, 0]], []).append(hole)
        outlines = [
            bridge(ring, inner.get(pieces[ring[0, 1], ring[0, 0]], [])) for ring in outlines
        ]
    origin = np.array([columns.start, rows.start])
    return Polygons(mask.size_hw, [(ring + origin).ravel().tolist() for ring in outlines])


def _rings(patch: Array) -> tuple[list[Array], list[Array]]:
    """Clockwise outlines and anticlockwise holes, each (V, 2) xy from its top-left corner."""
    padded = np.zeros((patch.shape[0] + 2, patch.shape[1] + 2), np.uint8)
    padded[1:-1, 1:-1] = patch
    # The four pixels around each lattice point: 1 north-west, 2 north-east, 4 and 8 south.
    codes = padded[:-1, :-1] + 2 * padded[:-1, 1:] + 4 * padded[1:, :-1] + 8 * padded[1:, 1:]
    ys, xs = np.divmod(np.flatnonzero(_VISITS.take(codes) > 0), codes.shape[1])
    visits = _VISITS[codes[ys, xs]]
    ys, xs = np.repeat(ys, visits), np.repeat(xs, visits)
    code = codes[ys, xs]
    # Along a row, corners pair up into level edges (i with i ^ 1); down a column, into upright
    # ones. For code 6 the west pixel is the lower, so its corner comes second in the column.
    order = np.arange(len(xs))
    by_column = np.lexsort((np.where(code == 6, -order, order), ys, xs))
    partners = np.empty_like(order)
    partners[by_column] = by_column[order ^ 1]
    upright, points = partners.tolist(), np.stack((xs, ys), axis=1)

    outlines, holes = [], []
    seen = bytearray(len(xs))
    for start in range(0, len(xs), 2):
        ring, corner = list[int](), start
        while not seen[corner]:
            seen[corner] = seen[corner ^ 1] = True
            ring += corner, corner ^ 1
            corner = upright[corner ^ 1]
        if ring and code[start] & 8:
            outlines.append(points[ring])
        elif ring:
            holes.append(points[ring[:1] + ring[:0:-1]])
    return outlines, holes


def one_ring(polygons: Polygons) -> Array:
    """Parts that do not overlap as one (V, 2) ring, joined by short bridges of no width."""
    outline, *others = sorted((np.reshape(p, (-1, 2)) for p in polygons.parts), key=len)[::-1]
    starts = [_nearest(ring, outline[_nearest(outline, ring[0])]) for ring in others]
    return bridge(outline, [np.roll(ring, -i, 0) for ring, i in zip(others, starts, strict=True)])


def _nearest(ring: Array, point: Array) -> int:
    return int(np.square(ring - point).sum(axis=1).argmin())


def bridge(outline: Array, others: Sequence[Array]) -> Array:
    """One (V, 2) ring that leaves `outline` at the nearest vertex to go round each other ring."""
    anchors = [_nearest(outline, ring[0]) for ring in others]
    pieces, done = [], 0
    for anchor, ring in sorted(zip(anchors, others, strict=True), key=lambda pair: pair[0]):
        pieces += [outline[done : anchor + 1], ring, ring[:1]]
        done = anchor
    return np.concatenate([*pieces, outline[done:]])
