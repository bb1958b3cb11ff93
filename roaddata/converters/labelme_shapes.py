"""labelme's shapes, to and from objects. Vertices are copied unchanged and drawn by COCO's rule."""

import math
from base64 import b64decode
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from roaddata.converters.contract import Sink
from roaddata.core.classes import class_key
from roaddata.core.errors import BadFile
from roaddata.core.images import read_labels
from roaddata.core.limits import MAX_COORDINATE
from roaddata.core.png import label_png
from roaddata.core.polygons import CLIPPED, Polygons, rectangle, within_frame
from roaddata.core.runs import Mask, Size
from roaddata.core.scene import NO_PIXEL, Instance, Scene, cover

Shape = dict[str, Any]
IGNORE, BACKGROUND = SPECIAL = "__ignore__", "_background_"
NO_AREA = ("point", "points", "line", "linestrip", "cuboid")
_POLYGONS = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
_CROWD, _BOX = "iscrowd", "box_only"  # flags, for what labelme has no field for
# Any other key of a shape becomes an attribute of its object.
_OWN_KEYS = {"label", "points", "group_id", "shape_type", "mask", "score", "attributes"}
_OWN_KEYS |= {"line_color", "fill_color", "visible"}


def to_scene(shapes: Sequence[Shape], size_hw: Size, notes: Counter[str]) -> Scene:
    """Shapes with one label and group are one object. Raises ValueError naming a wrong shape."""
    groups: dict[tuple[str, str | int], Instance] = {}
    dropped, void = Counter[str](), None
    for number, shape in enumerate(shapes, start=1):
        try:
            instance = _instance(shape, size_hw, notes)
        except (ValueError, TypeError, BadFile) as error:
            cause = error.cause if isinstance(error, BadFile) else error
            raise ValueError(f"shape {number} ({shape['label']}): {cause}") from error
        if isinstance(instance, str):
            dropped[instance] += 1
            continue
        if void:
            void = void.without(instance.mask(size_hw))
        if (special := class_key(instance.label)) in SPECIAL:
            top = instance.mask(size_hw)
            void = Mask.union(filter(None, (void, top)), size_hw) if special == IGNORE else void
            left = {key: own for key, old in groups.items() for own in cover([old], top)}
            dropped[f"hidden under a later {special} shape"] += len(groups) - len(left)
            groups = left
        else:
            group = shape.get("group_id")
            key = instance.label, number if group is None else str(group).removesuffix(".0")
            groups[key] = _joined(groups[key], instance, size_hw) if key in groups else instance
    void = void if void and void.area else None
    return Scene(size_hw, list(groups.values()), void=void, dropped=+dropped, notes=notes)


def _instance(shape: Shape, size_hw: Size, notes: Counter[str]) -> Instance | str:
    """The shape as an object, or why it is none."""
    kind = shape.get("shape_type") or "polygon"
    if kind in NO_AREA:
        return f"a {kind} shape, which has no area"
    if not shape["label"].strip():
        raise ValueError("its label is empty")
    points = msgspec.convert(shape.get("points"), list[tuple[float, float]], strict=False)
    if len(points) < (3 if kind in _POLYGONS else 2):
        return f"a {kind} with too few points to have an area"
    attributes = {k: v for k, v in shape.items() if k not in _OWN_KEYS and v}
    if isinstance(shape.get("attributes"), dict):
        attributes |= shape["attributes"]
    crowd = box_only = False
    if isinstance(attributes.get("flags"), dict):
        flags = attributes.pop("flags")
        crowd, box_only = bool(flags.pop(_CROWD, False)), flags.pop(_BOX, False)
        attributes |= {"flags": flags} if flags else {}
    score = shape.get("score") if isinstance(shape.get("score"), float | int) else None
    details = {"crowd": crowd, "score": score, "attributes": attributes or None}
    if box_only and kind == "rectangle":
        x0, y0, x1, y1 = _corners(points)
        box = x0, y0, x1 - x0, y1 - y0
        return Instance(shape["label"], None, box, box[2] * box[3], **details)  # type: ignore[arg-type]
    drawn = _outline(kind, points, shape, size_hw)
    if isinstance(drawn, Polygons) and (inside := within_frame(drawn)) is not drawn:
        notes[CLIPPED] += 1
        drawn = inside
    instance = Instance.of(shape["label"], drawn, **details)
    return instance if instance.area else NO_PIXEL


def _corners(points: Sequence[tuple[float, float]]) -> tuple[float, float, float, float]:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _outline(
    kind: str, points: Sequence[tuple[float, float]], shape: Shape, size_hw: Size
) -> Polygons | Mask:
    if kind in _POLYGONS:
        return Polygons(size_hw, [list(chain.from_iterable(points))])
    if not max(map(abs, _corners(points))) <= MAX_COORDINATE:
        raise ValueError(f"it has a coordinate that is not within ±{MAX_COORDINATE:,}")
    if kind == "rectangle":
        return Polygons(size_hw, [rectangle(*_corners(points))])
    if kind == "circle":
        radius = math.dist(*points[:2])
        # So many sides that the polygon lies within a twentieth of a pixel of the circle.
        angles = np.linspace(0, 2 * np.pi, 12 + int(np.pi * math.sqrt(10 * radius)), False)
        rim = points[0] + radius * np.stack((np.cos(angles), np.sin(angles)), axis=1)
        return Polygons(size_hw, [rim.round(2).ravel().tolist()])
    if kind == "mask":
        if not (png := b64decode(shape.get("mask") or "")):
            raise ValueError("it is a mask without pixels")
        patch, (x, y, *_) = read_labels(Path("mask"), png), _corners(points)
        return Mask.from_array(np.atleast_3d(patch).max(axis=2), size_hw, (round(x), round(y)))
    raise ValueError(f"unknown shape_type {kind!r}")


def _joined(first: Instance, second: Instance, size_hw: Size) -> Instance:
    shape: Polygons | Mask
    if isinstance(first.shape, Polygons) and isinstance(second.shape, Polygons):
        shape = Polygons(size_hw, first.shape.parts + second.shape.parts)
    else:
        shape = Mask.union((first.mask(size_hw), second.mask(size_hw)), size_hw)
    attributes = {**(second.attributes or {}), **(first.attributes or {})} or None
    crowd = first.crowd or second.crowd
    return Instance.of(first.label, shape, crowd=crowd, score=first.score, attributes=attributes)


def from_scene(scene: Scene, sink: Sink) -> list[Shape]:
    void = [Instance.of(IGNORE, scene.void)] if scene.void and scene.void.area else []
    shapes = []
    for number, instance in enumerate((*void, *scene.objects)):
        parts = _parts(instance, sink)
        attributes = dict(instance.attributes or {})
        # labelme refuses a file whose flags or description are of another type.
        flags, description = attributes.get("flags"), attributes.get("description")
        fits = isinstance(flags, dict) and all(isinstance(flag, bool) for flag in flags.values())
        flags = attributes.pop("flags") if fits else {}
        marks = {_CROWD: instance.crowd, _BOX: instance.shape is None}
        common = {
            "group_id": number if len(parts) > 1 else None,
            "description": attributes.pop("description") if isinstance(description, str) else "",
            "flags": flags | {name: True for name, marked in marks.items() if marked},
        }
        common |= {} if instance.score is None else {"score": instance.score}
        common |= {"attributes": attributes} if attributes else {}
        shapes += [{"label": instance.label, **part, **common} for part in parts]
    return shapes


def _parts(instance: Instance, sink: Sink) -> list[Shape]:
    shape = sink.shape(instance)
    if isinstance(shape, Polygons):
        rings = (list(zip(part[::2], part[1::2], strict=True)) for part in shape.parts)
        return [{"shape_type": "polygon", "points": ring} for ring in rings]
    if shape is None:
        x, y, width, height = instance.box_xywh
        return [{"shape_type": "rectangle", "points": [(x, y), (x + width, y + height)]}]
    patch, (rows, columns) = shape.patch()
    corners = [(columns.start, rows.start), (columns.stop - 1, rows.stop - 1)]
    return [{"shape_type": "mask", "points": corners, "mask": label_png(patch.view(np.uint8))}]
