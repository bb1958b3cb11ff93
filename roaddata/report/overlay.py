"""Labels drawn over their photo."""

import colorsys
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from roaddata.core.classes import CITYSCAPES, class_key
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile
from roaddata.core.runs import Array, Mask, Size
from roaddata.core.scene import Scene

Colour = tuple[int, ...]
_KNOWN = {label.name: label.color for label in CITYSCAPES}
_ALIKE = {
    "background": "unlabeled",
    "pavement": "sidewalk",
    "tree": "vegetation",
    "sign-symbol": "traffic sign",
    "pedestrian": "person",
    "bicyclist": "rider",
}
_PREVIEWS = 16


def _hue(share: float) -> Colour:
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(share % 1, 0.8, 1.0))


def class_colour(name: str) -> Colour:
    key = class_key(name)
    return _KNOWN.get(_ALIKE.get(key, key)) or _hue(zlib.crc32(name.encode()) / 2**32)


def resized(picture: Array, size_hw: Size) -> Array:
    how = cv2.INTER_AREA if size_hw[0] < len(picture) else cv2.INTER_LINEAR
    return cv2.resize(picture, size_hw[::-1], interpolation=how)


def fitted(size_hw: Size, longest: int) -> Size:
    """The size with the same shape whose longer side is `longest`."""
    height, width = (max(round(side * longest / max(size_hw)), 1) for side in size_hw)
    return height, width


def backdrop(scene: Scene, size_hw: Size | None = None) -> Array:
    """A copy of the photo, or grey where there are only labels."""
    size_hw = size_hw or scene.size_hw
    return resized(scene.pixels, size_hw) if scene.photo else np.full((*size_hw, 3), 96, np.uint8)


def overlay(
    scene: Scene,
    *,
    least_score: float = 0.3,
    size_hw: Size | None = None,
    names: bool = True,
    photo: Array | None = None,
) -> Array:
    """(H, W, 3) RGB: the semantic map tinted, and each object in a colour of its own, named.

    Pasted regions are outlined in white. `size_hw` draws it at another size, and `photo` is its
    `backdrop`, if that is at hand.
    """
    picture = backdrop(scene, size_hw) if photo is None else photo.copy()
    if scene.semantic:
        palette = np.zeros((256, 3), np.uint8)
        for value, name in scene.semantic.legend.items():
            palette[value] = class_colour(name)
        values = _sampled(scene.semantic.values, picture.shape[:2])
        picture = cv2.addWeighted(picture, 0.6, palette.take(values, axis=0), 0.4, 0)
    shown = [o for o in scene.objects if o.score is None or o.score >= least_score]
    colours = [_hue(i * 0.618) for i in range(len(shown))]
    for instance, colour in zip(shown, colours, strict=True):
        outline(picture, instance.mask(scene.size_hw), colour, 0.4 if instance.shape else 0)
    for mask in scene.pasted:
        outline(picture, mask)
    size, scale = max(0.33, len(picture) / 1600), len(picture) / scene.size_hw[0]
    for instance, colour in zip(shown if names else (), colours, strict=False):
        text = instance.label + " crowd" * instance.crowd
        text += "" if instance.score is None else f" {instance.score:.2f}"
        x, y = (int(scale * value) for value in instance.box_xywh[:2])
        for offset, ink in ((1, (0, 0, 0)), (0, colour)):
            at = x + offset, max(y - 3, round(24 * size)) + offset
            cv2.putText(picture, text, at, cv2.FONT_HERSHEY_SIMPLEX, size, ink, 1, cv2.LINE_AA)
    return picture


def _sampled(values: Array, size_hw: Size) -> Array:
    return cv2.resize(values, size_hw[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def outline(picture: Array, mask: Mask, colour: Colour = (255, 255, 255), tint: float = 0) -> None:
    """Draw round a mask, in place, on a picture of its frame at any size."""
    patch, window = mask.patch()
    if not patch.size:
        return
    rows, columns = (
        slice(part.start * new // old, -(-part.stop * new // old))
        for part, new, old in zip(window, picture.shape, mask.size_hw, strict=False)
    )
    under = picture[rows, columns]
    patch = _sampled(patch.view(np.uint8), under.shape[:2])
    if tint:
        shade = np.zeros((3, 4))
        shade.flat[::5], shade[:, 3] = 1 - tint, [tint * level for level in colour]
        cv2.copyTo(cv2.transform(under, shade), patch, under)
    offset = columns.start, rows.start
    rings, _ = cv2.findContours(patch, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
    cv2.drawContours(picture, rings, -1, colour, max(1, len(picture) // 500))


def save_picture(path: Path, rows: Sequence[Sequence[Array]]) -> None:
    """A grid of equal pictures, as a JPEG."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(path, quality=90)


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, evenly spaced."""
    count = min(count, len(items))
    return [items[i * len(items) // count] for i in range(count)]


def preview_paths(frames: Sequence[Frame], folder: Path) -> Iterator[tuple[Frame, Path]]:
    for i, frame in enumerate(spread(frames, _PREVIEWS), start=1):
        name = re.sub(r"[^\w-]+", "_", frame.stem.rpartition("/")[2])
        yield frame, folder / f"{i:02}_{name[-60:]}.jpg"


def write_paste_previews(augmented: Dataset, originals: int, folder: Path) -> None:
    """Before and after for some of the copies, which follow the `originals` first frames.

    The top row has the photos. The bottom row has the labels, with each paste outlined.
    """
    for frame, path in preview_paths(augmented.frames[originals:], folder):
        try:
            pair = replace(frame, stages=frame.stages[:-1]).load(), frame.load()
            save_picture(path, [[scene.pixels for scene in pair], list(map(overlay, pair))])
        except BadFile:  # the writer has listed it
            continue
