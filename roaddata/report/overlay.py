"""Labels drawn over their photo."""

import colorsys
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from roaddata.core.classes import CITYSCAPES
from roaddata.core.dataset import Dataset
from roaddata.core.errors import BadFile
from roaddata.core.runs import Array, Mask
from roaddata.core.scene import Scene

Colour = tuple[int, ...]
_KNOWN = {label.name: label.color for label in CITYSCAPES}
_PREVIEWS = 16


def _hue(share: float) -> Colour:
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(share % 1, 0.8, 1.0))


def class_colour(name: str) -> Colour:
    return _KNOWN.get(name) or _hue(zlib.crc32(name.encode()) / 2**32)


def overlay(scene: Scene, *, least_score: float = 0.3) -> Array:
    """(H, W, 3) RGB: the semantic map tinted, and each object in a colour of its own, named."""
    picture = scene.pixels.copy()
    if scene.semantic:
        palette = np.zeros((256, 3), np.uint8)
        for value, name in scene.semantic.legend.items():
            palette[value] = class_colour(name)
        picture = cv2.addWeighted(picture, 0.6, palette[scene.semantic.values], 0.4, 0)
    shown = [o for o in scene.objects if o.score is None or o.score >= least_score]
    colours = [_hue(i * 0.618) for i in range(len(shown))]
    for instance, colour in zip(shown, colours, strict=True):
        _outline(picture, instance.mask(scene.size_hw), colour, 0.4 if instance.shape else 0)
    size = max(0.33, len(picture) / 1600)
    for instance, colour in zip(shown, colours, strict=True):
        text = instance.label + " crowd" * instance.crowd
        text += "" if instance.score is None else f" {instance.score:.2f}"
        corner = int(instance.box_xywh[0]), max(int(instance.box_xywh[1]) - 3, round(24 * size))
        for offset, ink in ((1, (0, 0, 0)), (0, colour)):
            at = corner[0] + offset, corner[1] + offset
            cv2.putText(picture, text, at, cv2.FONT_HERSHEY_SIMPLEX, size, ink, 1, cv2.LINE_AA)
    return picture


def _outline(picture: Array, mask: Mask, colour: Colour, tint: float = 0.0) -> None:
    patch, (rows, columns) = mask.patch()
    if not patch.size:
        return
    under = picture[rows, columns]
    under[patch] = under[patch] * (1 - tint) + np.multiply(colour, tint)
    offset = columns.start, rows.start
    rings, _ = cv2.findContours(
        patch.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset
    )
    cv2.drawContours(picture, rings, -1, colour, max(1, len(picture) // 500))


def save_picture(path: Path, rows: Sequence[Sequence[Array]]) -> None:
    """A grid of equal pictures, as a JPEG."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(path, quality=90)


def write_paste_previews(augmented: Dataset, originals: int, folder: Path) -> None:
    """Before and after for some of the copies, which follow the `originals` first frames.

    The top row has the photos. The bottom row has the labels, with each paste outlined.
    """
    copies = augmented.frames[originals:]
    for i, frame in enumerate(copies[:: max(len(copies) // _PREVIEWS, 1)][:_PREVIEWS], start=1):
        try:
            before = replace(frame, stages=frame.stages[:-1]).load()
            after = frame.load()
        except BadFile:  # the writer has listed it
            continue
        labelled = overlay(after)
        for mask in after.pasted:
            _outline(labelled, mask, (255, 255, 255))
        name = re.sub(r"[^\w-]+", "_", frame.stem.rpartition("/")[2])
        grid = [[before.pixels, after.pixels], [overlay(before), labelled]]
        save_picture(folder / f"{i:02}_{name}.jpg", grid)
