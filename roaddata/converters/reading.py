"""`load`: any path to a `Dataset`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import msgspec

from roaddata.converters.contract import ReadOptions
from roaddata.converters.formats import FORMATS
from roaddata.core.dataset import Dataset
from roaddata.core.errors import BadFiles, RoadDataError
from roaddata.core.output import read_record
from roaddata.core.scene import Scene
from roaddata.core.selection import select

Data = Dataset | str | PathLike[str]


def load(
    path: Data,
    format: str | None = None,
    *,
    classes: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    clear_crowds: bool = False,
    coarse: bool = False,
    encoding: str | None = None,
    workers: int | None = None,
) -> Dataset:
    """Open a dataset, recognising its layout unless `format` names it.

    Photos and label images are read only when a frame is loaded. `classes` and `rename` are
    those of `select`; `clear_crowds` makes every crowd region an ordinary object.
    """
    if isinstance(path, Dataset):
        dataset = path
    else:
        dataset = _read(Path(path), format, ReadOptions(coarse, encoding, workers))
    dataset = select(dataset, classes, rename)
    return dataset.then(_without_crowd_flags) if clear_crowds else dataset


def _read(path: Path, format: str | None, options: ReadOptions) -> Dataset:
    if not path.exists():
        raise RoadDataError(f"{path} does not exist")
    if format is not None and format not in FORMATS:
        raise RoadDataError(f"unknown format {format!r}; the formats are {', '.join(FORMATS)}")
    format = format or recognise(path)
    if format is None:
        raise RoadDataError(f"{path} is in none of the layouts we read: {', '.join(FORMATS)}")
    path = path.absolute()
    dataset = FORMATS[format].read(path, options)
    if not dataset.frames:
        if dataset.faults:
            raise BadFiles(dataset.faults)
        other = recognise(path)
        hint = f"; it looks like {other}" if other not in (None, format) else ""
        raise RoadDataError(f"{path} holds no {format} labels{hint}")
    # The path may be a file or folder inside one of our outputs.
    records = [read_record(folder) for folder in (path, *path.parents[:2]) if folder.is_dir()]
    augmented = next((record.get("augmented") for record in records if record), False)
    return replace(
        dataset, format=format, sources=dataset.sources or (path,), augmented=bool(augmented)
    )


def recognise(path: Path) -> str | None:
    return next((name for name, entry in FORMATS.items() if entry.recognise(path)), None)


def _without_crowd_flags(scene: Scene) -> Scene:
    return scene.edit(
        objects=[msgspec.structs.replace(instance, crowd=False) for instance in scene.objects],
        notes=["crowd flags cleared" for instance in scene.objects if instance.crowd],
    )
