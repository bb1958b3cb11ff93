"""labelme 3 to 7 and X-AnyLabeling: one JSON file for each photo."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from roaddata.converters import labelme_shapes, legends
from roaddata.converters.contract import Format, ReadOptions, Sink, Writer, needs_objects
from roaddata.converters.labelme_shapes import IGNORE, NO_AREA, SPECIAL, Shape
from roaddata.converters.names import files_below, relative, split_off, split_order
from roaddata.core.classes import class_key, usual_spellings
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, blame
from roaddata.core.images import PHOTO_SUFFIXES, Photo
from roaddata.core.limits import checked_size
from roaddata.core.parallel import parallel_map
from roaddata.core.scene import Scene
from roaddata.core.text import parse_json, pretty_json, read_bytes, read_text

_NUMBERED = re.compile(r"(.+)-(\d+)")
_VERSION = "5.4.0"  # the first that opens mask shapes


class _Name(msgspec.Struct, gc=False):
    label: str | int
    shape_type: str | None = None
    group_id: Any = msgspec.UNSET


class _Names(msgspec.Struct, rename="camel", gc=False):
    """What the first look at a file needs. Points and pixels are passed over."""

    shapes: list[_Name] | None = None
    image_path: str | msgspec.UnsetType | None = msgspec.UNSET
    version: str | float | None = None
    line_color: Any = None

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", str(self.version or ""))))

    @property
    def before_groups(self) -> bool:
        """Whether labelme 3 or earlier wrote it. X-AnyLabeling's versions are as low."""
        grouped = any(shape.group_id is not msgspec.UNSET for shape in self.shapes or ())
        old = self.line_color is not None or (bool(self.release) and not grouped)
        return self.release < (4,) and old


class _File(msgspec.Struct, rename="camel", gc=False):
    shapes: list[Shape]
    image_data: bytes | None = None
    image_height: int | None = None
    image_width: int | None = None
    flags: Any = None
    has_photo: bool = True


class _Look(msgspec.Struct, gc=False):
    image_path: str
    labels: list[str]  # of each shape that has an area
    numbered: bool  # "car-1" means one car
    stored_pixels: bool  # the points are on the photo as stored, not as its EXIF tag turns it


@dataclass(frozen=True)
class _Context:
    spelling: Mapping[str, str]
    encoding: str | None


def recognise(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".json"
    with blame(path):
        files = islice(files_below(path, (".json",)), 20)
        return any(b'"shapes"' in read_bytes(file).replace(b"\0", b"") for file in files)


def _parse(path: Path, kind: Any, encoding: str | None) -> Any:
    text = read_text(path, encoding)
    with blame(path):
        return parse_json(text, kind)


def _look(encoding: str | None, path: Path) -> _Look | None:
    """None for a JSON file that has nothing to do with labelme."""
    file: Any = _parse(path, _Names | list | str | float | None, encoding)
    if not isinstance(file, _Names) or (file.shapes is None and not file.image_path):
        return None
    if file.shapes is None or file.image_path is msgspec.UNSET:
        missing = "shapes" if file.shapes is None else "imagePath"
        raise BadFile(path, f"not a labelme file: it has no `{missing}`")
    numbered = file.before_groups
    labels = [str(s.label) for s in file.shapes if s.shape_type not in NO_AREA]
    return _Look(
        (file.image_path or "").replace("\\", "/"),
        [_named(label, numbered)[0] for label in labels if class_key(label) not in SPECIAL],
        numbered,
        file.line_color is not None and file.release < (3, 7),
    )


def _named(label: str, numbered: bool) -> tuple[str, str | None]:
    """The class, and which object of it an early file's label means."""
    found = _NUMBERED.fullmatch(label.strip()) if numbered else None
    return (found[1], found[2]) if found else (label, None)


def read(path: Path, options: ReadOptions) -> Dataset:
    root = path if path.is_dir() else path.parent
    found = list(files_below(root, (".json", *PHOTO_SUFFIXES)) if path.is_dir() else root.iterdir())
    files = [f for f in found if f.suffix.lower() == ".json"] if path.is_dir() else [path]
    photos = [file for file in found if file.suffix.lower() in PHOTO_SUFFIXES]
    by_name = {str(photo).casefold(): photo for photo in photos}
    by_stem = {str(photo).rpartition(".")[0].casefold(): photo for photo in photos}
    looks, faults, notes = [], [], Counter[str]()
    results = parallel_map(partial(_look, options.encoding), files, workers=options.workers)
    for file, look in zip(files, results, strict=True):
        if isinstance(look, BadFile):
            faults.append(look)
        elif look is None:
            notes[f"{relative(file, root)} left out, as it is not a labelme file"] += 1
        else:
            looks.append((file, look))

    listing = legends.find_list(root, ("labels.txt",))
    listed = legends.read_names(listing, options.encoding) if listing else []
    listed = [name for name in listed if name != legends.BACKGROUND]
    labels = [label for _, look in looks for label in look.labels if label.strip()]
    spelling = usual_spellings(labels)
    stated = {class_key(name): name for name in options.record.get("classes", listed)}
    spelling = {label: stated.get(class_key(label), usual) for label, usual in spelling.items()}
    for label, count in Counter(labels).items():
        notes[f"labels {label!r} read as {spelling[label]!r}"] = count * (label != spelling[label])
    context, frames, used = _Context(spelling, options.encoding), [], set()
    for file, look in looks:
        named = file.parent / look.image_path
        base = by_name.get(str(file.parent / named.name).casefold())
        stem = by_stem.get(str(file).rpartition(".")[0].casefold())
        photo = by_name.get(str(named).casefold()) or _existing(named) or base or stem
        used |= {photo, stem}
        split, name = split_off(relative(file, root).rpartition(".")[0], options.splits)
        suffix = (photo or named).suffix
        name += suffix if suffix.lower() in PHOTO_SUFFIXES else ".jpg"
        frames.append(Frame(name, split, partial(_scene, context, file, photo, look)))
    if path.is_dir():
        notes["photos left out, as no labelme file names them"] = len(set(photos) - used)
    return Dataset(
        sorted(frames, key=split_order),
        tuple(dict.fromkeys((*stated.values(), *sorted(spelling.values(), key=class_key)))),
        faults=tuple(faults),
        notes=+notes,
    )


def _existing(path: Path) -> Path | None:
    """A photo that `imagePath` reaches by way of "..", or outside the folder that was listed."""
    plain = os.path.normpath(path)
    found = plain.lower().endswith(PHOTO_SUFFIXES) and os.path.isfile(plain)  # noqa: PTH113 - it never raises
    return Path(plain) if found else None


def _scene(context: _Context, path: Path, found: Path | None, look: _Look) -> Scene:
    file: _File = _parse(path, _File, context.encoding)
    notes = Counter[str]()
    photo = Photo(path, file.image_data) if file.image_data else Photo(found) if found else None
    if photo is None and file.has_photo:
        raise BadFile(path, f"its photo {look.image_path!r} is neither embedded nor to be found")
    if photo and look.stored_pixels and photo.header.orientation != 1:
        photo = Photo.from_array(photo.stored_pixels())
        notes["photos saved without their EXIF rotation, which labelme before 3.7 ignored"] += 1
    if isinstance(file.flags, dict) and any(file.flags.values()):
        notes["photos whose own flags are left out"] += 1
    with blame(path):
        if photo and not (file.image_height and file.image_width):
            size_hw = photo.header.size_hw
        else:
            size_hw = checked_size(file.image_height or 0, file.image_width or 0)
        for shape in file.shapes:
            label, number = _named(str(shape["label"]), look.numbered)
            shape["label"] = context.spelling.get(label, label)
            if number is not None:
                shape["group_id"] = number
        scene = labelme_shapes.to_scene(file.shapes, size_hw, notes)
    return replace(scene, photo=photo)


def _write_frame(sink: Sink, frame: Frame, scene: Scene) -> None:
    name = sink.photo(frame.split, frame, scene)
    if scene.labelled:
        file: dict[str, Any] = {
            "version": _VERSION,
            "flags": {},
            "shapes": labelme_shapes.from_scene(scene, sink),
            "imagePath": name.rpartition("/")[2],
            "imageData": None,
            "imageHeight": scene.size_hw[0],
            "imageWidth": scene.size_hw[1],
        } | ({} if scene.photo else {"hasPhoto": False})
        sink.put(f"{frame.split}/{frame.stem}.json", pretty_json(file))


def _finish(sink: Sink, written: Sequence[tuple[Frame, None]]) -> None:
    """The list that `labelme --labels` and its export scripts take."""
    names = (IGNORE, labelme_shapes.BACKGROUND, *sink.dataset.classes)
    sink.put("labels.txt", "".join(f"{name}\n" for name in names).encode())


FORMAT = Format(
    recognise,
    read,
    Writer(
        _write_frame,
        _finish,
        holds=frozenset({"overlaps", "boxes", "crowds", "void", "attributes"}),
        prepare=needs_objects,
    ),
)
