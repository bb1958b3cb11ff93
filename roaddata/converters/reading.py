"""`load`: any path to a `Dataset`."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TypedDict

import msgspec

from roaddata.converters.contract import ReadOptions, own_stem
from roaddata.converters.formats import FORMATS
from roaddata.core.dataset import Dataset
from roaddata.core.errors import BadFiles, RoadDataError
from roaddata.core.output import read_record
from roaddata.core.scene import Scene
from roaddata.core.selection import select, with_components

Data = Dataset | str | PathLike[str]


class _Origin(TypedDict, total=False):
    source: str | None
    licence: str | None


class _Record(TypedDict, total=False):
    """What reading takes from roaddata.json."""

    format: str
    augmented: bool
    unsplit: bool
    splits: dict[str, int]
    classes: dict[str, int] | list[str]  # a run's are a list
    photos: dict[str, _Origin]


def load(
    path: Data,
    format: str | None = None,
    *,
    classes: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    clear_crowds: bool = False,
    components: str | Sequence[str] | None = None,
    coarse: bool = False,
    encoding: str | None = None,
    instance_masks: bool = False,
    ungrouped: bool = False,
    workers: int | None = None,
) -> Dataset:
    """Open a dataset, recognising its layout unless `format` names it.

    Photos and label images are read only when a frame is loaded. `classes` and `rename` are
    those of `select`; `clear_crowds` makes every crowd region an ordinary object;
    `components` names semantic classes whose connected regions become objects.
    """
    if isinstance(path, Dataset):
        dataset = path
    else:
        options = ReadOptions(coarse, encoding, instance_masks, ungrouped, workers)
        dataset = _read(Path(path), format, options)
    if components:
        dataset = with_components(dataset, components)
    dataset = select(dataset, classes, rename)
    return dataset.then(_without_crowd_flags) if clear_crowds else dataset


def _read(path: Path, format: str | None, options: ReadOptions) -> Dataset:
    if not path.exists():
        raise RoadDataError(f"{path} does not exist")
    if format is not None and format not in FORMATS:
        raise RoadDataError(f"unknown format {format!r}; the formats are {', '.join(FORMATS)}")
    path = Path(os.path.abspath(path))  # noqa: PTH100 - without "..", yet with its links
    format = format or recognise(path)
    if format is None:
        raise RoadDataError(f"{path} is in none of the layouts we read: {', '.join(FORMATS)}")
    # The path may be a file or folder inside one of our outputs.
    records = [read_record(folder, _Record) for folder in (path, *path.parents[:2])]
    record = next(filter(None, records), {})
    own = record if record.get("format") == format else {}
    dataset = FORMATS[format].read(path, replace(options, record=own))
    if not dataset.frames:
        if dataset.faults:
            raise BadFiles(dataset.faults)
        other = recognise(path)
        hint = f"; it looks like {other}" if other not in (None, format) else ""
        raise RoadDataError(f"{path} holds no {format} labels{hint}")
    # Readers leave the split empty where the source names none.
    frames = [frame if frame.split else replace(frame, split="train") for frame in dataset.frames]
    loose = sum(not frame.split for frame in dataset.frames) * any(dataset.splits)
    if origins := own.get("photos"):
        frames = [replace(frame, **origins.get(own_stem(frame), {})) for frame in frames]
    return replace(
        dataset,
        frames=frames,
        format=format,
        notes=dataset.notes + Counter({"frames in no split, taken as train": loose}),
        sources=dataset.sources or (path,),
        unsplit=set(dataset.splits) <= ({"", "train"} if record.get("unsplit") else {""}),
        augmented=bool(record.get("augmented")),
    )


def recognise(path: Path) -> str | None:
    return next((name for name, entry in FORMATS.items() if entry.recognise(path)), None)


def _without_crowd_flags(scene: Scene) -> Scene:
    return scene.edit(
        objects=[msgspec.structs.replace(instance, crowd=False) for instance in scene.objects],
        notes=["crowd flags cleared" for instance in scene.objects if instance.crowd],
    )
