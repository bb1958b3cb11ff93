"""Histogram-matched copy-paste, for one scene and for a whole dataset."""

import itertools
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from roaddata.augment.bank import MOST_BYTES, build_bank
from roaddata.augment.groups import Group
from roaddata.augment.matching import histogram, matching_table
from roaddata.augment.placement import Site
from roaddata.augment.rules import Rules, choose_rules
from roaddata.core.classes import class_key
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFiles, RoadDataError
from roaddata.core.images import VOID, LabelMap, Photo, look_up
from roaddata.core.runs import Array, Mask, Size
from roaddata.core.scene import Instance, Scene
from roaddata.core.selection import relabel

Mode = Literal["matched", "plain"]
Placement = tuple[int, int, int]  # a group of the bank, and its corner's x and y


class CopyPaste:
    """Pastes objects from the `train` split of `dataset`, or of `objects_from`, into scenes.

    `paste(scene, rng)` returns a new scene and leaves its input as it was. `limits` change
    fields of the rules. `dataset` is the given one, with any classes that pasting adds.
    """

    def __init__(
        self,
        dataset: Dataset,
        mode: Mode = "matched",
        *,
        objects_from: Dataset | None = None,
        rules: Rules | Path | str | None = None,
        most_bytes: int = MOST_BYTES,
        skip_bad: bool = False,
        workers: int | None = None,
        **limits: Any,
    ) -> None:
        if mode not in ("matched", "plain"):
            raise RoadDataError(f"copy-paste is 'matched' or 'plain', not {mode!r}")
        source = dataset if objects_from is None else _spelt_as(objects_from, dataset)
        self.mode, self._foreign = mode, objects_from is not None
        self.rules = choose_rules(source, dataset, rules, limits)
        self.bank = build_bank(
            source.split("train"), self.rules, most_bytes=most_bytes, workers=workers
        )
        if (faults := [*source.faults, *self.bank.faults]) and not skip_bad:
            raise BadFiles(faults, "Nothing was written. --skip-bad writes the rest.")
        if not self.bank.groups:
            causes = "; ".join(f"{n} {cause}" for cause, n in self.bank.rejected.most_common())
            raise RoadDataError(f"{source.name} has nothing to paste ({causes or 'no objects'})")
        self.dataset = _with_classes_of(self.bank.groups, dataset)

    def __call__(self, scene: Scene, rng: np.random.Generator | int | None = None) -> Scene:
        return self.apply(self.plan(scene, np.random.default_rng(rng)), scene)

    def plan(self, scene: Scene, rng: np.random.Generator) -> list[Placement]:
        """Choose groups and their places. This reads labels only, and ignores the mode."""
        site, placed = Site(scene, self.rules), list[Placement]()
        drawn = self.bank.draw(rng, self.rules, but=str(scene.photo and scene.photo.path))
        for index in itertools.islice(drawn, self.rules.draws * scene.labelled):
            if len(placed) == self.rules.groups:
                break
            group = self._sized(index, scene.size_hw)
            if group and (corner := site.place(group, rng)):
                placed.append((index, *corner))
        return placed

    def apply(self, placements: Sequence[Placement], scene: Scene) -> Scene:
        """Paste with hard edges, so that pixels and every layer of labels agree."""
        if not placements:
            return scene
        pixels, objects, pasted = scene.pixels.copy(), list(scene.objects), list(scene.pasted)
        values = scene.semantic.values.copy() if scene.semantic else None
        numbers = {name: value for value, name in reversed(list(self.dataset.legend.items()))}
        wanted: dict[tuple[str, ...], Array] = {}
        for index, x, y in placements:
            group: Any = self._sized(index, scene.size_hw)
            window = np.s_[y : y + len(group.parts), x : x + group.parts.shape[1]]
            inside, colours = group.parts > 0, group.pixels
            if self.mode == "matched":
                ground = self.rules.ground_of(group.labels) if self.rules.flat else ()
                if ground not in wanted:
                    wanted[ground] = _histogram_of(scene, ground)
                colours = cv2.LUT(colours, matching_table(group.histogram, wanted[ground]))
            cv2.copyTo(colours, group.parts, pixels[window])
            if values is not None:
                stored = np.array([VOID, *(numbers[name] for name in group.labels)], np.uint8)
                np.copyto(values[window], stored[group.parts], where=inside)
            for part, label in enumerate(group.labels[: group.objects], start=1):
                mask = Mask.from_array(group.parts == part, scene.size_hw, (x, y))
                objects.append(Instance.of(label, mask))
            pasted.append(Mask.from_array(inside, scene.size_hw, (x, y)))
        return scene.edit(
            photo=Photo.from_array(pixels),
            objects=objects,
            semantic=None if values is None else LabelMap.from_array(values, self.dataset.legend),
            pasted=pasted,
        )

    def _sized(self, index: int, size_hw: Size) -> Group | None:
        """A group at the scene's scale. Within one dataset, only a clear difference counts."""
        group = self.bank.groups[index]
        factor = size_hw[0] / group.source_hw[0]
        if factor == 1 or (not self._foreign and 2 / 3 < factor < 3 / 2):
            return group
        pixels = round(np.count_nonzero(group.parts) * factor**2)
        return (
            group.scaled(factor) if self.rules.size_fits(pixels, size_hw[0] * size_hw[1]) else None
        )


def _histogram_of(scene: Scene, ground: Sequence[str]) -> Array:
    """Of the whole photo, or of the ground alone for objects that lie flat on it."""
    if not (ground and scene.semantic):
        return histogram(scene.pixels)
    table = scene.semantic.table(dict.fromkeys(ground, 1), 0)
    return histogram(scene.pixels, look_up(table, scene.semantic.values))


def _spelt_as(source: Dataset, target: Dataset) -> Dataset:
    usual = {class_key(name): name for name in (*target.legend.values(), *target.classes)}
    names = {name: usual.get(class_key(name), name) for name in source.classes}
    legend = {value: usual.get(class_key(name), name) for value, name in source.legend.items()}
    return replace(relabel(source, names, legend), classes=tuple(names.values()))


def _with_classes_of(groups: Sequence[Group], dataset: Dataset) -> Dataset:
    things = dict.fromkeys(name for group in groups for name in group.labels[: group.objects])
    classes = tuple(dict.fromkeys((*dataset.classes, *things)))
    if not dataset.legend:
        return replace(dataset, classes=classes)
    named = dict.fromkeys(name for group in groups for name in group.labels)
    new = [name for name in named if name not in dataset.legend.values()]
    # From the top, since small values outside the legend may be in use as void.
    free = [value for value in range(VOID - 1, -1, -1) if value not in dataset.legend]
    if len(free) < len(new):
        raise RoadDataError("a semantic map holds 255 classes at most")
    legend = {**dataset.legend, **dict(zip(free, new, strict=False))}
    return replace(
        relabel(dataset, {name: name for name in dataset.classes}, legend),
        classes=classes,
        semantic_classes=(*dataset.semantic_classes, *new),
    )


def copypaste(
    dataset: Dataset,
    mode: Mode = "matched",
    *,
    seed: int = 0,
    copies: int = 1,
    workers: int | None = None,
    **options: Any,
) -> Dataset:
    """`dataset` with pasted copies of each training frame. `options` are those of `CopyPaste`."""
    paste = CopyPaste(dataset, mode, workers=workers, **options)
    source: Dataset | None = options.get("objects_from")
    train = paste.dataset.split("train")
    # A bad frame gets no copy here; the writer reports it when it meets the original.
    plans, _ = train.survey(partial(_plans, paste, seed, copies), workers=workers, title="placing")
    frames = list(paste.dataset.frames)
    notes = Counter({f"groups not used: {why}": n for why, n in paste.bank.rejected.items()})
    for frame, own in plans:
        for copy, placements in enumerate(own, start=1):
            notes["groups pasted"] += len(placements)
            notes["copies not made, as nothing fitted"] += not placements
            if placements:
                pasted = frame.then(partial(_copy, paste, placements))
                frames.append(replace(pasted.tagged(f"paste{copy}"), id=None))
    return replace(
        paste.dataset,
        frames=frames,
        sources=dataset.sources + (source.sources if source else ()),
        faults=(*dataset.faults, *(source.faults if source else ()), *paste.bank.faults),
        frames_left_out=dataset.frames_left_out + len(dataset) - len(frames),
        notes=dataset.notes + notes,
        augmented=True,
    )


def _plans(paste: CopyPaste, seed: int, copies: int, frame: Frame) -> list[list[Placement]]:
    scene, name = frame.load(), zlib.crc32(frame.stem.encode(errors="replace"))
    return [paste.plan(scene, np.random.default_rng([seed, name, i])) for i in range(copies)]


def _copy(paste: CopyPaste, placements: Sequence[Placement], scene: Scene) -> Scene:
    """The original is in the dataset too, and is the one that counts as having come in."""
    return replace(paste.apply(placements, scene), objects_in=0, dropped=Counter(), notes=Counter())
