"""Histogram-matched copy-paste, for one scene and for a whole dataset."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from roaddata.augment.bank import Bank, build_bank
from roaddata.augment.groups import Group, source_of
from roaddata.augment.matching import gain_table, histogram, matching_table, mean_colour
from roaddata.augment.placement import Site
from roaddata.augment.rules import Rules, choose_rules
from roaddata.core.classes import class_key
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFiles, RoadDataError
from roaddata.core.images import VOID, LabelMap, Photo
from roaddata.core.runs import Mask, Size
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
        skip_bad: bool = False,
        workers: int | None = None,
        **limits: Any,
    ) -> None:
        if mode not in ("matched", "plain"):
            raise RoadDataError(f"copy-paste is 'matched' or 'plain', not {mode!r}")
        source = dataset if objects_from is None else _spelt_as(objects_from, dataset)
        self.mode, self._foreign = mode, objects_from is not None
        self.rules = choose_rules(source, dataset, rules, limits)
        self.bank = build_bank(source.split("train"), self.rules, workers=workers)
        faults = [*source.faults, *self.bank.faults.values()]
        if faults and not (skip_bad and self.bank.groups):
            raise BadFiles(faults)
        if not self.bank.groups:
            causes = "; ".join(f"{cause}: {n}" for cause, n in self.bank.rejected.most_common())
            raise RoadDataError(f"{source.name} has nothing to paste ({causes or 'no objects'})")
        if not any(self.rules.favour.get(name, 1) for name in self.bank.holding):
            raise RoadDataError("every class that can be pasted has a weight of 0")
        self.dataset = _with_classes_of(self.bank, dataset)

    def __call__(self, scene: Scene, rng: np.random.Generator | int | None = None) -> Scene:
        return self.apply(self.plan(scene, np.random.default_rng(rng)), scene)

    def plan(self, scene: Scene, rng: np.random.Generator) -> list[Placement]:
        """Choose groups and their places. This reads labels only, and ignores the mode."""
        site, placed = Site(scene, self.rules), list[Placement]()
        drawn = self.bank.draw(rng, self.rules.favour, but=source_of(scene))
        for index, whole in islice(drawn, self.rules.draws * scene.labelled):
            if len(placed) == self.rules.groups:
                break
            group = self._sized(whole, scene.size_hw) if self._can_label(whole, scene) else None
            if group and (corner := site.place(group, rng)):
                placed.append((index, *corner))
        return placed

    def apply(self, placements: Sequence[Placement], scene: Scene) -> Scene:
        """Paste with hard edges, so that pixels and every layer of labels agree."""
        if not placements:
            return scene
        if (scene.pixels.dtype, scene.pixels.shape[2:]) != (np.uint8, (3,)):
            raise RoadDataError("a scene's photo must be (H, W, 3) uint8")
        pixels, objects, pasted = scene.pixels.copy(), list(scene.objects), list(scene.pasted)
        values = scene.semantic.values.copy() if scene.semantic else None
        numbers = {name: value for value, name in reversed(list(self.dataset.legend.items()))}
        matched = self.mode == "matched"
        wanted = histogram(pixels) if matched and not self.rules.flat else None
        for index, x, y in placements:
            group: Any = self._sized(self.bank.groups[index], scene.size_hw)
            window = np.s_[y : y + len(group.parts), x : x + group.parts.shape[1]]
            inside, colours = group.parts > 0, group.pixels
            if wanted is not None:
                colours = cv2.LUT(colours, matching_table(group.histogram, wanted))
            elif matched:  # a road's narrow histogram would flatten the object into a stain
                ground = mean_colour(pixels[window], group.parts)
                colours = cv2.LUT(colours, gain_table(group.surround, ground))
            cv2.copyTo(colours, group.parts, pixels[window])
            if values is not None:
                stored = np.array([VOID, *(numbers[name] for name in group.labels)], np.uint8)
                cv2.copyTo(stored.take(group.parts), group.parts, values[window])
            pasted.append(mask := Mask.from_array(inside, scene.size_hw, (x, y)))
            for part, label in enumerate(group.labels[: group.objects], start=1):
                if len(group.labels) > 1:
                    mask = Mask.from_array(group.parts == part, scene.size_hw, (x, y))
                objects.append(Instance.of(label, mask))
        return scene.edit(
            photo=Photo.from_array(pixels),
            objects=objects,
            semantic=None if values is None else LabelMap.from_array(values, self.dataset.legend),
            pasted=pasted,
        )

    def _can_label(self, group: Group, scene: Scene) -> bool:
        """Whether the scene can record the group, with an object for each class that has them."""
        without_object = set(group.labels) - set(group.labels[: group.objects])
        recorded = bool(group.objects or scene.semantic)
        return recorded and without_object.isdisjoint(self.dataset.classes)

    def _sized(self, group: Group, size_hw: Size) -> Group | None:
        """A group at the scene's scale. Within one dataset, only a clear difference counts."""
        factor = size_hw[0] / group.source_hw[0]
        if factor == 1 or (not self._foreign and 2 / 3 < factor < 3 / 2):
            return group
        pixels = round(np.count_nonzero(group.parts) * factor**2)
        return (
            group.scaled(factor) if self.rules.size_fits(pixels, size_hw[0] * size_hw[1]) else None
        )


def _spelt_as(source: Dataset, target: Dataset) -> Dataset:
    usual = {class_key(name): name for name in (*target.legend.values(), *target.classes)}
    names = {name: usual.get(class_key(name), name) for name in source.classes}
    legend = {value: usual.get(class_key(name), name) for value, name in source.legend.items()}
    return replace(relabel(source, names, legend), classes=tuple(names.values()))


def _with_classes_of(bank: Bank, dataset: Dataset) -> Dataset:
    classes = tuple(dict.fromkeys((*dataset.classes, *bank.things)))
    if not dataset.legend:
        return replace(dataset, classes=classes)
    new = [name for name in bank.holding if name not in dataset.legend.values()]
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
    """`dataset` with pasted copies of each training frame. `options` are those of `CopyPaste`.

    Bad files are left in the result's `faults`, so that saving it lists them with any others.
    """
    dataset.split("train")  # an error now, not after the objects have been cut
    paste = CopyPaste(dataset, mode, workers=workers, skip_bad=True, **options)
    source: Dataset | None = options.get("objects_from")
    faults, positions = [*(source.faults if source else ()), *paste.bank.faults.values()], count()
    frames = [
        frame
        for frame in paste.dataset.frames
        if source or frame.split != "train" or next(positions) not in paste.bank.faults
    ]
    train = replace(paste.dataset, frames=frames).split("train")
    # Any other bad frame gets no copy here; the writer reports it when it meets the original.
    plans, _ = train.survey(partial(_plans, paste, seed, copies), workers=workers, title="placing")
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
        faults=(*dataset.faults, *faults),
        frames_left_out=dataset.frames_left_out + len(dataset) - len(frames) - len(faults),
        notes=dataset.notes + notes,
        augmented=True,
    )


def _plans(paste: CopyPaste, seed: int, copies: int, frame: Frame) -> list[list[Placement]]:
    scene, name = frame.load(), zlib.crc32(frame.stem.encode(errors="replace"))
    return [paste.plan(scene, np.random.default_rng([seed, name, i])) for i in range(copies)]


def _copy(paste: CopyPaste, placements: Sequence[Placement], scene: Scene) -> Scene:
    """The original is in the dataset too, and is the one that counts as having come in."""
    return replace(paste.apply(placements, scene), objects_in=0, dropped=Counter(), notes=Counter())
