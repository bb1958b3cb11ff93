"""Reading predictions that come as images: label PNGs, COCO panoptic, Cityscapes' lists."""

import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from roaddata.core.classes import CITYSCAPES_NAMES, CLASS_SETS
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError, blame
from roaddata.core.images import (
    VOID,
    LabelMap,
    check_size,
    read_indices,
    read_labels,
)
from roaddata.core.runs import Mask, Size
from roaddata.core.scene import Instance, Scene
from roaddata.core.text import read_json, read_lines
from roaddata.metrics.ap import results_of
from roaddata.metrics.pairing import (
    Predictions,
    classes_by_id,
    frames_by_id,
    pair_by_name,
    readers_of,
)
from roaddata.metrics.tally import Guess

Values = Literal["stored", "index"]


def paired_files(folder: Path, suffix: str, dataset: Dataset) -> dict[int, list[Path]]:
    """For each frame, the files below `folder` that are named after it."""
    named = [
        (str(Path(parent, name).relative_to(folder)), Path(parent, name))
        for parent, _, names in sorted(os.walk(folder))
        for name in sorted(names)
        if name.lower().endswith(suffix)
    ]
    return pair_by_name(named, dataset)


def read_label_images(folder: Path, dataset: Dataset, values: Values | None) -> Predictions:
    """One PNG a frame, of the values that the truth stores or of places in its classes."""
    paired = paired_files(folder, ".png", dataset)
    stored, index = dataset.legend, dict(enumerate(dataset.semantic_classes))
    legend = index if values == "index" else stored
    readers = readers_of(folder, paired, dataset, partial(_label_image, legend))
    if values is None and any(stored.get(value) != name for value, name in index.items()):
        maps = (read_indices(files[0]) for files in paired.values())
        # Among places, void is written as 255 or as the number of classes.
        most = len(CLASS_SETS["all"] if dataset.format == "cityscapes" else index)
        if not any(((own > most) & (own != VOID)).any() for own in maps):
            raise RoadDataError(
                f"the values in {folder} can be read in two ways. Pass --values stored if they are "
                "those of the truth's own files (Cityscapes: label ids), or --values index if they "
                f"count the {len(index)} classes from 0 (Cityscapes: train ids)."
            )
    return Predictions((), dataset.semantic_classes, semantic=True, readers=readers)


def _label_image(legend: Mapping[int, str], path: Path, size_hw: Size) -> Guess:
    return Guess(semantic=LabelMap.from_file(path, legend, size_hw))


def read_mask_lists(
    folder: Path, paired: Mapping[int, Sequence[Path]], dataset: Dataset, classes: tuple[str, ...]
) -> Predictions:
    """The Cityscapes submission form: for each frame, lines of `mask.png label-id score`."""
    readers = readers_of(folder, paired, dataset, partial(_mask_list, folder.resolve(), classes))
    return Predictions(classes, instance=True, readers=readers)


def _mask_list(folder: Path, classes: Sequence[str], path: Path, size_hw: Size) -> Guess:
    objects, notes = {}, Counter[str]()
    for number, line in enumerate(read_lines(path), start=1):
        if not line:
            continue
        with blame(path, f"line {number}"):
            if len(fields := line.rsplit(maxsplit=2)) != 3:
                raise ValueError("expected a mask's path, a label id and a score")
            file = (path.parent / fields[0].replace("\\", "/")).resolve()
            if not file.is_relative_to(folder):
                raise ValueError(f"{fields[0]} is outside {folder}")
            if not math.isfinite(score := float(fields[2])):
                raise ValueError(f"the score is {score}")
            if (label := CITYSCAPES_NAMES.get(float(fields[1]))) is None:
                raise ValueError(f"{fields[1]} is not a Cityscapes label id")
        if label in classes:
            objects[file] = Instance.of(label, _mask_image(file, size_hw), score=score)
        else:
            notes[f"results left out: label id {fields[1]} is {label!r}, which is not scored"] += 1
    return Guess(results_of(objects.values(), size_hw, classes), notes=notes)


def _mask_image(path: Path, size_hw: Size) -> Mask:
    pixels = read_labels(path)
    check_size(path, pixels.shape[:2], size_hw)
    rows = np.flatnonzero(pixels.reshape(len(pixels), -1).max(axis=1))
    if not len(rows):
        return Mask.union([], size_hw)
    band = pixels[rows[0] : rows[-1] + 1]
    band = band if band.ndim == 2 else band.max(axis=2)
    columns = np.flatnonzero(band.max(axis=0))
    return Mask.from_array(band[:, columns[0] : columns[-1] + 1], size_hw, (columns[0], rows[0]))


class _Segment(msgspec.Struct, gc=False):
    id: int
    category_id: int | str


class _Annotation(msgspec.Struct):
    image_id: int | str
    file_name: str
    segments_info: list[_Segment]


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _Panoptic(msgspec.Struct):
    annotations: list[_Annotation]
    images: list[_Image] = []
    categories: list[_Category] = []


SegmentReader = Callable[[Any, Size], Sequence[tuple[Any, Mask]]]


def read_panoptic(
    path: Path, dataset: Dataset, things: tuple[str, ...], read_segments: SegmentReader
) -> Predictions:
    """A COCO panoptic file. `read_segments` pairs an annotation's segments with their pixels.

    Where the file does not list its images and categories, ids are those of the truth.
    """
    file = read_json(path, _Panoptic)
    listed = {str(image.id): image.file_name for image in file.images}
    paired = pair_by_name([(listed.get(str(a.image_id), ""), a) for a in file.annotations], dataset)
    if not paired:
        positions = frames_by_id(dataset.frames)
        for annotation in file.annotations:
            if annotation.image_id in positions:
                paired.setdefault(positions[annotation.image_id], []).append(annotation)
    known = tuple(dict.fromkeys((*dataset.semantic_classes, *things)))
    names = {str(category.id): category.name for category in file.categories}
    if not names:
        own = dataset.legend if dataset.format == "cityscapes" else dict(enumerate(known, start=1))
        names = {str(i): name for i, name in classes_by_id(dataset, own).items() if name in known}

    read = partial(_segments, path, read_segments, names, known)
    readers = readers_of(path, paired, dataset, read)
    return Predictions(things, dataset.semantic_classes, panoptic=True, readers=readers)


def _segments(
    path: Path,
    read_segments: SegmentReader,
    names: Mapping[str, str],
    known: Sequence[str],
    record: _Annotation,
    size_hw: Size,
) -> Guess:
    segments = []
    for segment, mask in read_segments(record, size_hw):
        if (name := names.get(str(segment.category_id))) is None:
            cause = f"image {record.image_id}: no scored class has id {segment.category_id!r}"
            raise BadFile(path, cause)
        segments.append(Instance(name, mask, (0, 0, 0, 0), 0))  # PQ reads only the pixels
    others = [segment.label for segment in segments if segment.label not in known]
    notes = Counter(f"segments left out: class {label!r} is not scored" for label in others)
    return Guess(panoptic=Scene(size_hw, segments), notes=notes)


def read_dataset(predicted: Dataset, dataset: Dataset) -> Predictions:
    """Predictions that were saved as a dataset, as `roaddata predict --to` does."""
    paired = pair_by_name([(f"{f.split}/{f.name}", f) for f in predicted.frames], dataset)
    first = next((o for own in paired.values() for o in own[0].load().objects), None)
    scored = bool(predicted.classes) and (first is None or first.score is not None)
    semantic = bool(predicted.semantic_classes)
    panoptic = semantic and bool(predicted.classes)
    panoptic &= predicted.format in ("coco-panoptic", "cityscapes")  # one segment a pixel
    notes = Counter({"AP is left out: the objects have no scores": int(bool(first) and not scored)})
    if not scored and not semantic:
        raise RoadDataError(f"the objects in {predicted.name} have no scores, which AP needs")
    read = partial(_saved_frame, predicted.classes * scored, semantic)
    readers = readers_of(predicted.sources[0], paired, dataset, read)
    classes = predicted.classes, predicted.semantic_classes
    return Predictions(*classes, scored, semantic, panoptic, readers, +notes)


def _saved_frame(scored: Sequence[str], mapped: bool, frame: Frame, size_hw: Size) -> Guess:
    scene = frame.load()
    check_size(Path(frame.name), scene.size_hw, size_hw)
    if scored and any(instance.score is None for instance in scene.objects):
        raise BadFile(frame.name, "a predicted object has no score")
    if mapped and scene.semantic is None:
        raise BadFile(frame.name, "its predicted semantic map is missing")
    return Guess(results_of(scene.objects, size_hw, scored), scene.semantic, scene)
