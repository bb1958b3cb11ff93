"""A few frames of a dataset, each as layers that the page switches between."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from roaddata.augment import CopyPaste
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError
from roaddata.core.parallel import parallel_map
from roaddata.core.runs import Mask
from roaddata.core.scene import Scene
from roaddata.report.maps import spectra_pictures
from roaddata.report.overlay import backdrop, fitted, outline, overlay, resized, spread
from roaddata.report.page import jpeg

_FRAMES, _SIDE, _BANK_FRAMES = 12, 720, 32
_MOST_BYTES = 8 * 10**6  # of pictures; a page holds them at 4/3 of that
_COPY = re.compile(r"-paste\d+")


@dataclass(frozen=True)
class Item:
    name: str
    split: str
    versions: dict[str, dict[str, bytes]]  # for "original" and perhaps "pasted", each layer's JPEG

    @property
    def nbytes(self) -> int:
        return sum(len(data) for layers in self.versions.values() for data in layers.values())


def gallery(dataset: Dataset, workers: int | None) -> tuple[list[Item], str]:
    """Frames from every split, and a sentence on where their pasted objects come from."""
    named = {(frame.split, frame.stem): frame for frame in dataset.frames}
    copies, originals = {}, []
    for (split, stem), frame in named.items():
        if (own := (split, _COPY.sub("", stem))) != (split, stem) and own in named:
            copies[own] = frame
        else:
            originals.append(frame)
    paste, note = None, "Pasted objects are those of this dataset's own copies, outlined in white."
    if not copies:
        paste, note = _trial_paste(dataset, workers)
    chosen = []
    for split in dataset.splits[:_FRAMES]:
        frames = [frame for frame in originals if frame.split == split]
        chosen += spread(frames, max(round(_FRAMES * len(frames) / len(originals)), 1))
    jobs = [(frame, copies.get((frame.split, frame.stem))) for frame in chosen]
    draw = partial(_item, paste, bool(dataset.classes))
    drawn = parallel_map(draw, jobs, workers=workers, title="drawing")
    items = [item for item in drawn if not isinstance(item, BadFile)]  # `check` lists those
    while sum(item.nbytes for item in items) > _MOST_BYTES:
        items = spread(items, len(items) - 1)
    return items, note


def _trial_paste(dataset: Dataset, workers: int | None) -> tuple[CopyPaste | None, str]:
    train: Sequence[Frame] = [frame for frame in dataset.frames if frame.split == "train"]
    sample = replace(dataset, frames=spread(train, _BANK_FRAMES))
    try:
        paste = CopyPaste(sample, skip_bad=True, workers=workers)
    except RoadDataError:  # no training photos, or nothing in them to paste
        return None, ""
    return paste, "Pasted objects, outlined in white, show what copy-paste would add for training."


def _item(paste: CopyPaste | None, spectra: bool, job: tuple[Frame, Frame | None]) -> Item:
    frame, copy = job
    pasted = scene = frame.load()
    if copy:
        pasted = _with_changes_marked(copy.load(), scene)
    elif paste and frame.split == "train" and scene.photo:
        pasted = paste(scene, 0)
    versions = {"original": scene} | ({"pasted": pasted} if pasted.pasted else {})
    layers = {version: _layers(own, spectra) for version, own in versions.items()}
    return Item(frame.name, frame.split, layers)


def _with_changes_marked(copy: Scene, original: Scene) -> Scene:
    """No format records where pastes lie, but a copy equals its original everywhere else."""
    if copy.size_hw != original.size_hw:
        return copy
    changed = (backdrop(copy) != backdrop(original)).any(axis=2).view(np.uint8)
    return replace(copy, pasted=[Mask.from_array(cv2.morphologyEx(changed, cv2.MORPH_CLOSE, None))])


def _layers(scene: Scene, spectra: bool) -> dict[str, bytes]:
    size_hw = fitted(scene.size_hw, min(max(*scene.size_hw, 512), _SIDE))
    photo = backdrop(scene, size_hw)
    layers = {"photo": photo, "labels": overlay(scene, photo=photo)}
    for mask in scene.pasted:
        outline(photo, mask)
    if spectra:
        from roaddata.spectra import scene_spectra  # Numba is slow to import

        stride = max(max(scene.size_hw) // _SIDE, 1)
        fields, dimmed = scene_spectra(scene).normalised()[:4, ::stride, ::stride], photo // 5
        for name, picture in zip(("nearest", "farthest"), spectra_pictures(fields), strict=True):
            layers[name] = cv2.add(resized(picture, size_hw), dimmed)
    return {name: jpeg(picture) for name, picture in layers.items()}
