"""A loaded frame: its photo, its objects and its semantic map."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import msgspec

from roaddata.core.errors import RoadDataError
from roaddata.core.images import LabelMap, Photo, check_size
from roaddata.core.polygons import Polygons, rectangle
from roaddata.core.runs import Array, Box, Mask, Size, masks_in, paint, topmost_runs

NO_PIXEL = "it covers no pixel of the photo"


class Instance(msgspec.Struct, frozen=True, gc=False):
    """One object, or one crowd region. `shape` is None where the source gives only a box."""

    label: str
    shape: Mask | Polygons | None
    box_xywh: Box
    area: float
    crowd: bool = False
    score: float | None = None
    attributes: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, label: str, shape: Mask | Polygons, **details: Any) -> Self:
        """An object whose box and area are measured from its pixels."""
        mask = shape if isinstance(shape, Mask) else shape.rasterise()
        return cls(label, shape, mask.box, mask.area, **details)

    def mask(self, size_hw: Size) -> Mask:
        """The object's pixels; for a box alone, the filled box."""
        if isinstance(self.shape, Mask):
            return self.shape
        x, y, width, height = self.box_xywh
        shape = self.shape or Polygons(size_hw, [rectangle(x, y, x + width, y + height)])
        return shape.rasterise()

    def with_mask(self, mask: Mask) -> Self:
        return msgspec.structs.replace(self, shape=mask, box_xywh=mask.box, area=mask.area)

    def with_label(self, label: str) -> Self:
        return self if label == self.label else msgspec.structs.replace(self, label=label)


@dataclass(frozen=True)
class Scene:
    """Objects may overlap; where a format cannot hold that, the later one lies on top."""

    size_hw: Size
    objects: Sequence[Instance] = ()
    photo: Photo | None = None
    semantic: LabelMap | None = None
    void: Mask | None = None  # neither object nor background
    pasted: Sequence[Mask] = ()  # where copy-paste has changed the frame
    labelled: bool = True  # False: nothing is known, which is not the same as no objects
    files: Mapping[str, Path] = field(default_factory=dict)  # the reader's own label files
    edited: bool = False  # whether the labels now differ from `files`
    objects_in: int = 0  # how many objects the reader met, with those that it dropped
    dropped: Counter[str] = field(default_factory=Counter)  # objects left out, by cause
    notes: Counter[str] = field(default_factory=Counter)  # repairs and other losses

    @property
    def pixels(self) -> Array:
        """The photo: (H, W, 3) uint8 RGB, upright."""
        if self.photo is None:
            raise RoadDataError("this frame has labels but no photo")
        check_size(self.photo.path, self.photo.header.size_hw, self.size_hw)
        return self.photo.pixels

    def masks(self) -> list[Mask]:
        return [instance.mask(self.size_hw) for instance in self.objects]

    def edit(
        self, *, dropped: Iterable[str] = (), notes: Iterable[str] = (), **changes: Any
    ) -> Self:
        """A copy with other labels, and with more causes counted."""
        dropped, notes = self.dropped + Counter(dropped), self.notes + Counter(notes)
        return replace(self, edited=True, dropped=dropped, notes=notes, **changes)

    def instance_ids(self) -> Array:
        """(H, W) int32: i + 1 where object i is on top, 0 elsewhere."""
        return paint(self.masks(), range(1, len(self.objects) + 1), self.size_hw, "int32")

    def flattened(self, *, keep_boxes: bool = False) -> Self:
        """The scene as a label map holds it: no mask overlaps another or is empty.

        Objects that are only a box are dropped, or moved to the end.
        """
        boxes = [instance for instance in self.objects if instance.shape is None]
        shaped = [instance for instance in self.objects if instance.shape is not None]
        masks = [instance.mask(self.size_hw) for instance in shaped]
        areas = [mask.area for mask in masks]
        if Mask.union(masks, self.size_hw).area < sum(areas):
            visible = masks_in(*topmost_runs(masks, self.size_hw), self.size_hw)
        else:
            visible = {i + 1: mask for i, mask in enumerate(masks) if areas[i]}
        trimmed = sum(mask.area < areas[i - 1] for i, mask in visible.items())
        return self.edit(
            objects=[shaped[i - 1].with_mask(mask) for i, mask in visible.items()]
            + boxes * keep_boxes,
            dropped=["a box without a mask"] * (len(boxes) * (not keep_boxes))
            + ["no visible pixel"] * (len(shaped) - len(visible)),
            notes=["objects trimmed where a later one overlaps them"] * trimmed,
        )


def cover(objects: Sequence[Instance], top: Mask) -> list[Instance]:
    """`objects` less the pixels of `top`. Those that it hides wholly are left out."""
    left = []
    for instance in objects:
        if instance.shape is None or not (mask := instance.mask(top.size_hw)).overlaps(top):
            left.append(instance)
        elif (mask := mask.without(top)).area:
            left.append(instance.with_mask(mask))
    return left
