"""COCO's `segmentation` field, to and from our shapes."""

from typing import Any, NotRequired, TypedDict

import numpy as np

from roaddata.core.polygons import Polygons
from roaddata.core.runs import Mask, Size, check_counts


class Rle(TypedDict):
    counts: str | list[int]
    size: NotRequired[list[int]]


Segmentation = Rle | list[list[int | float] | int | float] | None


def parse_segmentation(field: Any, size_hw: Size) -> tuple[Mask | Polygons | None, int]:
    """The shape in a decoded `Segmentation`, and how many parts of under 3 points were dropped."""
    if not field:
        return None, 0
    if isinstance(field, dict):
        check_rle_size(field, size_hw)
        if isinstance(field["counts"], str):
            mask = Mask(size_hw, field["counts"])
            mask.check()
            return mask, 0
        check_counts(np.array(field["counts"] or [0], np.int64), size_hw)
        return Mask.from_counts(field["counts"], size_hw), 0
    if len(kinds := set(map(type, field))) > 1 and list in kinds:
        raise ValueError("segmentation mixes numbers and lists")
    parts, kept = field if list in kinds else [field], []
    for part in parts:
        if len(part) >= 6:
            if len(part) % 2:
                raise ValueError("a polygon has an odd number of coordinates")
            kept.append(part)
    return Polygons(size_hw, kept) if kept else None, len(parts) - len(kept)


def check_rle_size(rle: Any, size_hw: Size) -> None:
    if tuple(rle.get("size", size_hw)) != size_hw:
        raise ValueError(f"RLE size {rle['size']} is not the image's {list(size_hw)}")


def to_segmentation(shape: Mask | Polygons | None) -> Any:
    if shape is None:
        return []
    return shape.rle if isinstance(shape, Mask) else shape.parts
