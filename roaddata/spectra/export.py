"""The spectra of a whole dataset, written in parallel, whole or not at all."""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

import msgspec
import numpy as np

from roaddata.core.cluster import make_way
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFiles, RoadDataError
from roaddata.core.images import look_up
from roaddata.core.names import with_distinct_names
from roaddata.core.output import seal, staged
from roaddata.core.runs import Mask, paint_over
from roaddata.core.scene import Scene
from roaddata.core.selection import usual_classes
from roaddata.spectra.fields import distance_spectra
from roaddata.spectra.files import IGNORE, VERSION, StoredSpectra, id_type, write_spectra


@dataclass
class Summary:
    format: str
    version: int
    sources: list[str]
    frames_in: int
    frames: int
    splits: dict[str, int]
    objects: int
    classes: dict[str, int]
    bytes: int
    dropped: dict[str, int]  # objects that have no spectra, by cause
    notes: dict[str, int]
    skipped: list[str]  # bad files, each with its cause


@dataclass
class _Written:
    labels: Sequence[str]
    bytes: int
    dropped: Counter[str]
    notes: Counter[str]


def scene_spectra(scene: Scene, semantic_classes: Sequence[str] = ()) -> StoredSpectra:
    """The spectra of the visible pixels of a scene's objects, numbered from 1 in their order.

    Crowds, boxes without a mask, void, and semantic classes that are not among
    `semantic_classes`, if any are given, are marked IGNORE.
    """
    return _flat_spectra(scene.flattened(keep_boxes=True), semantic_classes)


def _flat_spectra(scene: Scene, semantic_classes: Sequence[str]) -> StoredSpectra:
    objects = [o for o in scene.objects if o.shape and not o.crowd]
    masks = [instance.mask(scene.size_hw) for instance in objects]
    ids = np.zeros(scene.size_hw, id_type(len(objects)))
    spectra = distance_spectra(paint_over(ids, masks, range(1, len(masks) + 1)))
    unknown = [o.mask(scene.size_hw) for o in scene.objects if o.crowd or not o.shape]
    unknown += [scene.void] if scene.void else []
    if scene.semantic and semantic_classes:
        table = scene.semantic.table(dict.fromkeys(semantic_classes, 0), default=1)
        ids[look_up(table, scene.semantic.values).view(bool) & (ids == 0)] = IGNORE
    for patch, window in map(Mask.patch, unknown):
        ids[window][patch & (ids[window] == 0)] = IGNORE
    labels = [instance.label for instance in objects]
    return StoredSpectra(spectra.nearest, spectra.farthest, spectra.instances, ids, labels)


def save_spectra(
    dataset: Dataset,
    out: str | PathLike[str],
    *,
    overwrite: bool = False,
    skip_bad: bool = False,
    workers: int | None = None,
    extras: Callable[[Dataset, Path], None] | None = None,
) -> Summary:
    """Write `out/<split>/<frame>.npz` for each labelled frame.

    `extras` is given the frames that have objects, and may add files before `out` appears.
    """
    dataset = usual_classes(dataset, "all")
    no_objects = RoadDataError(f"{dataset.name} has no object masks, so it has no spectra")
    if not dataset.classes:
        raise no_objects
    frames, notes = with_distinct_names(dataset.frames, _stem)
    dataset = replace(dataset, frames=frames)
    with staged(Path(out), dataset.sources, overwrite=overwrite) as root:
        write = partial(_write, root, dataset.semantic_classes)
        results, faults = dataset.survey(write, workers=workers, title="spectra")
        if faults and not (skip_bad and results):
            raise BadFiles(faults, "Nothing was written. --skip-bad writes the rest.")
        written = [(frame, done) for frame, done in results if done]
        labels = Counter(label for _, done in written for label in done.labels)
        if not labels:
            raise no_objects
        if extras:
            extras(replace(dataset, frames=[frame for frame, d in written if d.labels]), root)
        notes["frames without ground truth, left out"] += len(results) - len(written)
        summary = Summary(
            format="spectra",
            version=VERSION,
            sources=[str(source) for source in dataset.sources],
            frames_in=len(results) + len(faults),
            frames=len(written),
            splits=dict(Counter(frame.split for frame, _ in written)),
            objects=labels.total(),
            classes={name: labels[name] for name in dataset.classes},
            bytes=sum(done.bytes for _, done in written),
            dropped=dict(sum((done.dropped for _, done in written), dataset.dropped)),
            notes=dict(sum((done.notes for _, done in written), dataset.notes + notes)),
            skipped=list(dict.fromkeys(map(str, faults))),
        )
        seal(root, msgspec.to_builtins(summary))
    return summary


def _stem(frame: Frame) -> str:
    return f"{frame.split}/{frame.stem}"


def _write(root: Path, semantic_classes: Sequence[str], frame: Frame) -> _Written | None:
    scene = frame.load()
    if not scene.labelled:
        return None
    scene = scene.flattened(keep_boxes=True)
    spectra, path = _flat_spectra(scene, semantic_classes), root / f"{_stem(frame)}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    make_way(path)
    write_spectra(buffer := io.BytesIO(), spectra)  # it seeks, which is slow in a file
    with path.open("xb") as file:
        size = file.write(buffer.getbuffer())
    ignored = Counter(
        "a crowd region, marked to be ignored" if o.crowd else "a box without a mask"
        for o in scene.objects
        if o.crowd or not o.shape
    )
    return _Written(spectra.labels, size, scene.dropped + ignored, scene.notes)
