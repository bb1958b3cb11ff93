"""What a format provides, and what it is given."""

import os
import platform
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from roaddata.core.cluster import make_way
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import RoadDataError
from roaddata.core.images import Photo
from roaddata.core.png import photo_png
from roaddata.core.polygons import Polygons, trace
from roaddata.core.runs import Mask
from roaddata.core.scene import Instance, Scene

MaskForm = Literal["rle", "polygons"] | None
LinkMode = Literal["link", "copy", "symlink"]
Parked = bytes | tuple[str, int, int]  # the data, or a file in PARKING, a start and a length
PARKING = ".parked"
_WORTH_PARKING_BYTES = 2048
_SUFFIXES = {"JPEG": ".jpg", "TIFF": ".tif"}


@dataclass(frozen=True)
class ReadOptions:
    coarse: bool = False  # Cityscapes: read gtCoarse even where gtFine exists
    encoding: str | None = None  # labelme and VOC: of the label files, if not UTF-8
    instance_masks: bool = False  # masks: the PNGs number objects, not classes
    ungrouped: bool = False  # CamVid: keep the colour labels' own classes
    workers: int | None = None
    record: Mapping[str, Any] = field(default_factory=dict)  # roaddata.json, if the folder is ours

    @property
    def splits(self) -> Collection[str]:
        """The splits of an output of ours, whose names may be unusual."""
        return self.record.get("splits", ())


@dataclass(frozen=True)
class Sink:
    """Writes one frame's files below `root`, and counts what the format could not hold."""

    root: Path
    out: Path  # where `root` will be moved to
    dataset: Dataset
    masks: MaskForm
    images: LinkMode
    # Paths are text in here, as pathlib would cost more than linking a photo does.
    made: set[str] = field(default_factory=set)  # folders that are known to exist
    real: dict[str, str] = field(default_factory=dict)  # the sources' folders, without links
    written: list[str] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)

    def for_frame(self) -> "Sink":
        """The same sink, with nothing written or counted yet."""
        return Sink(
            self.root, self.out, self.dataset, self.masks, self.images, self.made, self.real
        )

    def put(self, name: str, data: bytes) -> None:
        with open(self._new(name), "xb") as file:  # "x": never through a link to the source
            file.write(data)

    def park(self, data: bytes) -> Parked:
        """Keep `data` on disk for `finish`, as a million annotations would fill the memory."""
        if len(data) < _WORTH_PARKING_BYTES:
            return data
        name = f"{platform.node()}-{os.getpid()}-{threading.get_ident()}"
        with open(os.path.join(self.root, PARKING, name), "ab") as file:
            return name, file.tell(), file.write(data)

    def fetch(self, parked: Iterable[Parked]) -> Iterator[bytes]:
        with ExitStack() as files:
            opened = cache(lambda name: files.enter_context(open(self.root / PARKING / name, "rb")))
            for own in parked:
                if isinstance(own, tuple):
                    name, start, length = own
                    opened(name).seek(start)
                    own = opened(name).read(length)
                yield own

    def link(self, name: str, path: Path) -> None:
        """Place an unchanged file without re-encoding it."""
        source, target = self._resolved(str(path)), self._new(name)
        if source.startswith(f"{self.out}{os.sep}"):
            raise RoadDataError(f"{self.out} holds the input {source}; choose another output")
        if self.images == "symlink":
            return os.symlink(source, target)
        if self.images == "link":
            try:
                return os.link(source, target)
            except FileExistsError:
                raise
            except OSError:  # another volume, or one without hard links
                pass
        with open(source, "rb") as reading, open(target, "xb") as writing:
            return shutil.copyfileobj(reading, writing)

    def photo(self, folder: str, frame: Frame, scene: Scene, *, png: bool = False) -> str:
        """Place the frame's photo in `folder`, upright, and return its name there."""
        if scene.photo is None:
            self.notes["frames without a photo: labels only"] += 1
            return frame.name
        name = frame.stem + self._suffix(frame, scene.photo, png)
        self.photo_as(f"{folder}/{name}", scene, png=png)
        return name

    def photo_as(self, name: str, scene: Scene, *, png: bool = False) -> None:
        if (photo := scene.photo) is None:
            self.notes["frames without a photo: labels only"] += 1
            return
        photo.verify(scene.size_hw)
        if photo.header.orientation != 1:
            self.notes["photos turned upright by their EXIF tag, and saved as PNG"] += 1
            self.put(name, photo_png(photo.pixels))
        elif png and photo.header.format != "PNG":
            self.notes["photos saved again as PNG, which the format requires"] += 1
            self.put(name, photo_png(photo.pixels))
        elif photo.embedded is not None or photo.array is not None:
            self.put(name, photo.data)
        else:
            self.link(name, photo.path)

    def shape(self, instance: Instance) -> Mask | Polygons | None:
        """The object's shape in the form that `--masks` asks for."""
        if self.masks == "rle" and isinstance(instance.shape, Polygons):
            return instance.shape.rasterise()
        if self.masks == "polygons" and isinstance(instance.shape, Mask) and instance.shape.area:
            return trace(instance.shape)
        return instance.shape

    @staticmethod
    def _suffix(frame: Frame, photo: Photo, png: bool) -> str:
        if png or photo.array is not None or photo.header.orientation != 1:
            return ".png"
        own = frame.name[len(frame.stem) :]
        if photo.embedded is None and own:
            return own
        return _SUFFIXES.get(photo.header.format, f".{photo.header.format.lower()}")

    def _resolved(self, path: str) -> str:
        if os.path.islink(path):
            return os.path.realpath(path)
        folder, name = os.path.split(path)
        if folder not in self.real:
            self.real[folder] = os.path.join(os.path.realpath(folder), "")
        return self.real[folder] + name

    def _new(self, name: str) -> str:
        path = f"{self.root}/{name}"
        if (folder := path.rpartition("/")[0]) not in self.made:
            os.makedirs(folder, exist_ok=True)
            self.made.add(folder)
        make_way(path)
        self.written.append(path)
        return path


def own_stem(frame: Frame) -> str:
    return f"{frame.split}/{frame.stem}"


def unchanged(dataset: Dataset) -> Dataset:
    return dataset


def needs_objects(dataset: Dataset) -> Dataset:
    """Refuse a dataset of which a format for objects would keep no label at all."""
    if dataset.semantic_classes and not dataset.classes:
        raise RoadDataError(
            f"{dataset.name} has only semantic maps, which this format cannot hold; choose "
            "--to masks, or make objects of some classes with --components"
        )
    return dataset


@dataclass(frozen=True)
class Writer:
    """`frame` runs in the workers; `finish` gets its results, in order, and writes the indexes."""

    frame: Callable[[Sink, Frame, Scene], Any]
    finish: Callable[[Sink, Sequence[tuple[Frame, Any]]], None]
    # Which of "overlaps", "empty" objects, "boxes", "crowds", "semantic", "void" and "attributes"
    # survive. Scenes are stripped of the rest, and the loss is counted, before `frame` sees them.
    # Without "origins", each photo's source and licence go into roaddata.json.
    holds: frozenset[str]
    stem: Callable[[Frame], str] = own_stem  # frames with equal stems would share files
    prepare: Callable[[Dataset], Dataset] = unchanged
    class_set: str | None = "all"  # what is taken from Cityscapes by default


@dataclass(frozen=True)
class Format:
    recognise: Callable[[Path], bool]
    read: Callable[[Path, ReadOptions], Dataset]
    writer: Writer | None = None
