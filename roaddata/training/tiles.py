"""Predicting a large photo at its own scale, in overlapping tiles, and joining the results."""

import math
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np
from pycocotools import mask as coco_mask

from roaddata.core.images import LabelMap
from roaddata.core.runs import Mask, Size, Window
from roaddata.core.scene import Instance, Scene

_OVERLAP = 1 / 3  # of a tile's shorter side
_MARGIN_PX = 2  # an object this near to a tile's inner border has been cut by it


def tile_windows(size_hw: Size, short_side: int, long_side: int) -> list[Window]:
    """Tiles of the network's size, row by row, turned as the photo is."""
    tile_hw = (short_side, long_side) if size_hw[0] <= size_hw[1] else (long_side, short_side)
    spans = []
    for side, tile in zip(size_hw, map(min, tile_hw, size_hw), strict=True):
        steps = math.ceil((side - tile) / max(tile - _OVERLAP * short_side, 1))
        starts = np.linspace(0, side - tile, steps + 1).round().astype(int).tolist()
        spans.append([slice(start, start + tile) for start in starts])
    return [(rows, columns) for rows in spans[0] for columns in spans[1]]


def joined[S: Scene](whole: S, tiles: Sequence[Scene], windows: Sequence[Window]) -> S:
    """Objects come from the tiles, except those too large to be sure of lying whole in one."""
    largest = _OVERLAP * min(tiles[0].size_hw) - 2 * _MARGIN_PX
    objects = [instance for instance in whole.objects if max(instance.box_xywh[2:]) > largest]
    for tile, window in zip(tiles, windows, strict=True):
        moved = (_moved(instance, tile.size_hw, window, whole.size_hw) for instance in tile.objects)
        objects += filter(None, moved)
    semantic = whole.semantic
    if semantic:
        values = np.empty(whole.size_hw, np.uint8)
        for tile, (rows, columns) in zip(tiles, windows, strict=True):
            # Each tile leaves its upper and left margins to the earlier tiles, which saw more.
            y, x = (int(largest / 2) * bool(span.start) for span in (rows, columns))
            values[rows, columns][y:, x:] = tile.semantic.values[y:, x:]  # type: ignore[union-attr]
        semantic = LabelMap.from_array(values, semantic.legend)
    return replace(whole, objects=_distinct(objects, whole.size_hw), semantic=semantic)


def _moved(instance: Instance, tile_hw: Size, window: Window, size_hw: Size) -> Instance | None:
    patch, inner = instance.mask(tile_hw).patch()
    for own, tile, side in zip(inner, window, size_hw, strict=True):
        if tile.start and own.start < _MARGIN_PX:
            return None
        if tile.stop < side and tile.start + own.stop > tile.stop - _MARGIN_PX:
            return None
    (x, y, width, height), top, left = instance.box_xywh, window[0].start, window[1].start
    shape = Mask.from_array(patch, size_hw, (left + inner[1].start, top + inner[0].start))
    return msgspec.structs.replace(
        instance, shape=shape, box_xywh=(x + left, y + top, width, height)
    )


def _distinct(objects: Sequence[Instance], size_hw: Size) -> list[Instance]:
    """Best first, without those that lie mostly within a better one of their class."""
    kept: list[Instance] = []
    better: dict[str, list[object]] = {}
    for instance in sorted(objects, key=lambda instance: -(instance.score or 0)):
        rle, others = instance.mask(size_hw).rle, better.setdefault(instance.label, [])
        if not others or coco_mask.iou([rle], others, [1] * len(others)).max() < 0.6:
            kept.append(instance)
            others.append(rle)
    return kept
