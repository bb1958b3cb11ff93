"""Cityscapes' `polygons.json`: painted in file order with Pillow's rule, outline included."""

from collections import Counter
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from roaddata.core.classes import CITYSCAPES
from roaddata.core.errors import blame
from roaddata.core.limits import MAX_COORDINATE, checked_size
from roaddata.core.polygons import bridge
from roaddata.core.runs import Array, masks_of
from roaddata.core.text import read_json

_BY_NAME = {label.name: label for label in CITYSCAPES}


class _Object(msgspec.Struct, omit_defaults=True):
    label: str
    polygon: list[tuple[float, float]]
    deleted: bool = False


class _File(msgspec.Struct, rename="camel"):
    img_height: int
    img_width: int
    objects: list[_Object]


def draw(path: Path) -> Array:
    """The (H, W) instance ids that the polygons give."""
    from PIL import ImageDraw

    file, counts = read_json(path, _File), Counter[str]()
    with blame(path):
        image = Image.new("I", checked_size(file.img_height, file.img_width)[::-1])
        pen = ImageDraw.Draw(image)
        for item in file.objects:
            if item.deleted or item.label == "license plate":
                continue
            name = item.label if item.label in _BY_NAME else item.label.removesuffix("group")
            if name not in _BY_NAME:
                raise ValueError(f"{item.label!r} is not a Cityscapes label")
            if len(item.polygon) < 2 or np.abs(item.polygon).max() > MAX_COORDINATE:
                raise ValueError(f"a {item.label} polygon has under 2 points, or one far outside")
            value = _BY_NAME[name].id
            if _BY_NAME[name].hasInstances and name == item.label:
                value = value * 1000 + counts[name]
                counts[name] += 1
                if counts[name] > 1000:
                    raise ValueError(f"more than 1000 objects are labelled {name}")
            pen.polygon(item.polygon, fill=value)
    return np.asarray(image).astype(np.uint16)


def outline(ids: Array) -> bytes:
    """Polygons for an (H, W) map of instance ids.

    Larger outlines come first, so that whatever fills a hole is painted over it. An object must
    be one polygon, so the pieces of a split object are joined by a line one pixel wide: the only
    place where the polygons differ from the map.
    """
    import cv2

    found: list[tuple[float, int, _Object]] = []
    for value, mask in masks_of(ids, lowest=0).items():
        x, y, width, height = map(int, mask.box)
        patch = ids[y : y + height, x : x + width] == value
        contours, _ = cv2.findContours(
            patch.view(np.uint8),
            cv2.RETR_EXTERNAL,
            cv2.CHAIN_APPROX_SIMPLE,
            offset=(x, y),
        )
        rings = [contour[:, 0] for contour in contours]
        label = CITYSCAPES[value // 1000 if value >= 1000 else value]
        name = label.name + "group" * (label.hasInstances and value < 1000)
        for ring in [bridge(rings[0], rings[1:])] if value >= 1000 else rings:
            points = ring.tolist() * (3 if len(ring) < 3 else 1)
            found.append((-cv2.contourArea(ring), len(found), _Object(name, points)))
    return msgspec.json.encode(_File(len(ids), ids.shape[1], [item for *_, item in sorted(found)]))
