"""YOLO: a text file for each photo, with one polygon or box a row, and a YAML file of names."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain, cycle, pairwise
from operator import mul
from pathlib import Path
from typing import Any

import numpy as np

from roaddata.converters import legends
from roaddata.converters.contract import Format, ReadOptions, Sink, Writer, needs_objects
from roaddata.converters.names import files_below, relative, split_named, split_off, split_order
from roaddata.core.classes import usual_spellings
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError, blame
from roaddata.core.images import PHOTO_SUFFIXES, Photo
from roaddata.core.polygons import Polygons, one_ring, rectangle, trace
from roaddata.core.runs import Array, Size
from roaddata.core.scene import NO_PIXEL, Instance, Scene
from roaddata.core.text import read_bytes, read_lines

_YAML = (".yaml", ".yml")
_UNLABELLED = "unlabelled"  # kept apart, as YOLO takes a photo without labels to be empty
_DECIMALS = 6
_MOST_CLASSES = 100_000


def recognise(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in _YAML
    if _settings_file(path) and (path / _UNLABELLED).is_dir():
        return True
    return any(_row_files(path))


def _row_files(root: Path) -> Iterator[Path]:
    """Text files in a folder called labels, or beside a photo of their name."""
    for text in files_below(root, (".txt",)):
        beside = (text.with_suffix(end).exists() for end in (".jpg", ".png", ".JPG", ".PNG"))
        placed = "/labels/" in f"/{relative(text, root)}" or any(beside)
        if placed and text.name.lower() not in legends.NAME_LISTS:
            yield text


def _settings_file(path: Path) -> Path | None:
    if not path.is_dir():
        return path if path.suffix.lower() in _YAML else None
    files = sorted(f for f in path.iterdir() if f.suffix.lower() in _YAML and f.name[0] != ".")
    with blame(path):
        files = [f for f in files if any(word in read_bytes(f) for word in (b"names", b"nc:"))]
    return min(files, key=lambda file: file.stem.lower() not in ("data", "dataset"), default=None)


def _read_settings(path: Path) -> tuple[dict[str, Any], dict[int, str]]:
    """The YAML file's settings, and its class names by number."""
    import yaml

    with blame(path):
        try:
            # Every value stays text, so that a class may be called "no" or "007".
            settings = yaml.load(read_bytes(path), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from None
        if not isinstance(settings, dict) or not settings.keys() & {"names", "nc"}:
            raise ValueError("expected YOLO's settings, with `names` or `nc`")
        if "kpt_shape" in settings:
            raise ValueError("its rows hold keypoints, not outlines")
        names = settings.get("names")
        if not names and isinstance(count := settings.get("nc"), str):
            names = [f"class_{i}" for i in range(min(int(float(count)), _MOST_CLASSES))]
        names = dict(enumerate(names)) if isinstance(names, list) else names
        if not isinstance(names, dict) or not all(isinstance(n, str) for n in names.values()):
            raise ValueError("`names` must be a list of names, or a map from numbers to names")
        return settings, dict(sorted((int(number), name) for number, name in names.items()))


def read(path: Path, options: ReadOptions) -> Dataset:
    file, root = _settings_file(path), path if path.is_dir() else path.parent
    settings: dict[str, Any] = {}
    lists = (legends.find_list(root / own, legends.NAME_LISTS) for own in ("", "labels", "images"))
    if file:
        settings, names = _read_settings(file)
    elif file := next(filter(None, lists), None):
        names = dict(enumerate(filter(None, read_lines(file))))
    elif recognise(path):
        raise RoadDataError(f"{path} has no data.yaml or classes.txt to name its classes")
    else:
        return Dataset([], ())
    spelling = usual_spellings(names.values())
    names = {number: spelling[name] for number, name in names.items()}
    roboflow = settings.get("roboflow")
    licence = roboflow.get("license") if isinstance(roboflow, dict) else None

    photos, notes = dict[Path, tuple[str, str]](), Counter[str]()
    for photo, split, name in _photos(root, file, settings, options, notes):
        repeated = photos.setdefault(photo, (split, name))[0] != split
        notes[f"photos that are listed again as {split}, and kept in their first split"] += repeated
    # Extensions may be in any case, so the label folders are listed and not probed.
    folders = {own.parent for photo in photos for own in (_label_path(photo), photo)}
    labels = {
        text.with_suffix(""): text
        for folder in folders
        if folder.is_dir()
        for text in folder.iterdir()
        if text.suffix.lower() == ".txt" and text.name[0] != "."
    }
    own = {
        photo: labels.get(_label_path(photo).with_suffix("")) or labels.get(photo.with_suffix(""))
        for photo in photos
    }
    labelled = {photos[photo][0] for photo in photos if own[photo]}
    frames = [
        Frame(
            name,
            split,
            partial(_scene, names, photo, own[photo], split in labelled),
            licence=licence,
        )
        for photo, (split, name) in photos.items()
    ]
    for photo in files_below(root / _UNLABELLED, PHOTO_SUFFIXES) if options.record else ():
        split, name = split_off(relative(photo, root / _UNLABELLED), options.splits)
        frames.append(Frame(name, split, partial(_scene, names, photo, None, False)))
    unused = {*labels.values(), *(_row_files(root) if path.is_dir() else ())} - set(own.values())
    stems = {p.with_suffix("") for p in files_below(root, PHOTO_SUFFIXES)} if unused else set()
    faults = []
    for text in sorted(unused):
        if _swapped(text, "labels", "images").with_suffix("") in stems:
            notes[f"labelled photos left out, as {file.name} does not list them"] += 1
        elif "/labels/" in f"/{relative(text, root)}" and text.name not in legends.NAME_LISTS:
            faults.append(BadFile(text, "no photo has this name, and its rows need a photo's size"))
    return Dataset(
        sorted(frames, key=split_order),
        tuple(dict.fromkeys(names.values())),
        sources=(path,) if path.is_dir() else (path, *sorted(folders)),
        faults=tuple(faults),
        notes=+notes,
    )


def _photos(
    root: Path, file: Path, settings: Mapping[str, Any], options: ReadOptions, notes: Counter[str]
) -> Iterator[tuple[Path, str, str]]:
    """Each photo with its split and name: those that the YAML file lists, or else all."""
    keys = [
        key for key in settings if (split_named(key) or key in options.splits) and settings[key]
    ]
    if not keys:
        for photo in files_below(root, PHOTO_SUFFIXES):
            split, name = split_off(relative(photo, root))
            yield photo, split, name.removeprefix("images/")
    for key in sorted(keys, key=lambda key: key != "train"):
        split = split_named(key) or key
        for entry in settings[key] if isinstance(settings[key], list) else [settings[key]]:
            place = _resolve(root, str(settings.get("path", "")), str(entry))
            if place is None and split == "train":
                raise BadFile(file, f"{key}: {entry} does not exist")
            if place is None:  # Roboflow lists a test split whether or not there is one
                notes[f"{file.name} lists {entry}, which does not exist"] += 1
            elif place.is_dir():
                for photo in files_below(place, PHOTO_SUFFIXES):
                    yield photo, split, relative(photo, place).removeprefix("images/")
            else:
                for line in filter(None, read_lines(place)):
                    photo = _resolve(place.parent, str(root), line) or place.parent / line
                    yield photo, split, photo.name


def _resolve(root: Path, base: str, entry: str) -> Path | None:
    """A listed path. It may be another machine's, so its longest tail found in `root` wins."""
    base, entry = base.replace("\\", "/"), entry.replace("\\", "/")
    parts = [part for part in entry.split("/") if part not in ("", ".", "..")]
    tails = [root.joinpath(*parts[i:]) for i in range(len(parts))]
    with blame(root / entry):
        places = (*tails[:1], root / base / entry, root / entry, *tails[1:])
        return next((Path(os.path.normpath(place)) for place in places if place.exists()), None)


def _swapped(path: Path, old: str, new: str) -> Path:
    """`path` with its last folder called `old` replaced."""
    head, found, tail = path.as_posix().rpartition(f"/{old}/")
    return Path(f"{head}/{new}/{tail}") if found else path


def _label_path(photo: Path) -> Path:
    return _swapped(photo, "images", "labels").with_suffix(".txt")


def _scene(names: Mapping[int, str], path: Path, labels: Path | None, labelled: bool) -> Scene:
    photo = Photo(path)
    size_hw, objects, dropped = photo.header.size_hw, [], Counter[str]()
    for number, row in enumerate(read_lines(labels) if labels else (), start=1):
        if row:
            with blame(labels or path, f"line {number}"):
                instance = _instance(row, names, size_hw)
            if instance.area > 0:
                objects.append(instance)
            else:
                dropped[NO_PIXEL] += 1
    return Scene(size_hw, objects, photo, labelled=labelled, dropped=dropped)


def _instance(row: str, names: Mapping[int, str], size_hw: Size) -> Instance:
    kind, *numbers = map(float, row.split())
    if (label := names.get(kind)) is None:  # type: ignore[call-overload]
        raise ValueError(f"class {kind:g} is not among the {len(names)} that are named")
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError(f"expected a class, then a box or 3 or more x y pairs: {row[:40]!r}")
    if not (min(numbers) >= -0.5 and max(numbers) <= 1.5) or math.isnan(sum(numbers)):
        raise ValueError("expected coordinates from 0 to 1, as shares of the width and height")
    if len(numbers) > 4:
        return Instance.of(label, Polygons(size_hw, [[*map(mul, numbers, cycle(size_hw[::-1]))]]))
    unit_xy = np.reshape(numbers, (2, 2))
    corners = (unit_xy[0] + unit_xy[1] * [[-0.5], [0.5]]).clip(0, 1) * size_hw[::-1]
    (x, y), (width, height) = corners[0].tolist(), (corners[1] - corners[0]).clip(0).tolist()
    return Instance(label, None, (x, y, width, height), width * height)


def _write_frame(sink: Sink, frame: Frame, scene: Scene) -> tuple[bool, tuple[bytes, bytes] | None]:
    """Whether the frame has masks. One with only boxes returns its rows in both forms."""
    if not scene.labelled:
        sink.photo(f"{_UNLABELLED}/{frame.split}", frame, scene)
        return False, None
    sink.photo(f"images/{frame.split}", frame, scene)
    numbers = sink.dataset.numbers
    rings = list(zip(scene.objects, _rings(scene.objects, scene.size_hw), strict=True))
    rows = [_row(numbers[o.label], ring) for o, ring in rings]
    sink.notes["rows equal to another, which Ultralytics reads as one"] += len(rows) - len(
        set(rows)
    )
    boxes = [instance for instance in scene.objects if instance.shape is None]
    if boxes and len(boxes) == len(rows):
        corners = [(numbers[o.label], ring[::2]) for o, ring in rings]
        short = [_row(n, np.array([own.mean(axis=0), own[1] - own[0]])) for n, own in corners]
        return False, (b"".join(short), b"".join(rows))
    sink.notes[_BOXES_FILLED] += len(boxes)
    sink.put(f"labels/{frame.split}/{frame.stem}.txt", b"".join(rows))
    return bool(rows), None


_BOXES_FILLED = "boxes written as rectangles, as YOLO cannot mix them with polygons"


def _rings(objects: Sequence[Instance], size_hw: Size) -> Iterator[Array]:
    """For each object, (V, 2) xy within 0..1, which rasterises to its pixels after rounding."""
    shapes, scale = [o.shape for o in objects], np.array(size_hw[::-1], float)
    parts = [s.parts[0] if isinstance(s, Polygons) and len(s.parts) == 1 else () for s in shapes]
    points = np.fromiter(chain.from_iterable(parts), float).reshape(-1, 2)
    unit_xy, wanted = (points / scale).clip(0, 1).round(_DECIMALS), _fifths(points)
    slipped = np.sign(wanted - _fifths(unit_xy * scale))
    unit_xy = (unit_xy + slipped / 10**_DECIMALS).clip(0, 1).round(_DECIMALS)
    moved = (_fifths(unit_xy * scale) != wanted).tobytes()  # a byte for each coordinate
    spans = pairwise(accumulate(map(len, parts), initial=0))
    for instance, (start, stop) in zip(objects, spans, strict=True):
        ring = unit_xy[start // 2 : stop // 2]
        if instance.shape is None:
            x, y, width, height = instance.box_xywh
            yield (np.reshape(rectangle(x, y, x + width, y + height), (4, 2)) / scale).clip(0, 1)
        elif len(ring) and (
            not any(moved[start:stop])
            or Polygons(size_hw, [(ring * scale).ravel().tolist()]).rasterise()
            == instance.mask(size_hw)
        ):
            yield ring
        else:
            yield one_ring(trace(instance.mask(size_hw))) / scale


def _fifths(points: Array) -> Array:
    """COCO's rasteriser first rounds each vertex to a fifth of a pixel, so 0.1 lies on an edge."""
    return np.floor(5 * points + 0.5)


def _row(number: int, unit_xy: Array) -> bytes:
    return b"%d%s\n" % (number, b" %.6f" * unit_xy.size % tuple(unit_xy.ravel().tolist()))


def _finish(
    sink: Sink, written: Sequence[tuple[Frame, tuple[bool, tuple[bytes, bytes] | None]]]
) -> None:
    import yaml

    has_masks = any(masks for _, (masks, _) in written)
    for frame, (_, forms) in written:
        if forms:
            sink.put(f"labels/{frame.split}/{frame.stem}.txt", forms[has_masks])
            sink.notes[_BOXES_FILLED] += forms[1].count(b"\n") * has_masks
    splits = [split for split in sink.dataset.splits if (sink.root / "labels" / split).is_dir()]
    # Ultralytics wants both keys. A missing split points at an empty folder, never at the other.
    folders = {split: f"images/{split}" for split in ("train", "val", *splits)}
    for folder in folders.values():
        (sink.root / folder).mkdir(parents=True, exist_ok=True)
    settings = {**folders, "names": dict(enumerate(sink.dataset.classes))}
    sink.put("data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False).encode())


FORMAT = Format(
    recognise,
    read,
    Writer(_write_frame, _finish, holds=frozenset({"overlaps", "boxes"}), prepare=needs_objects),
)
