"""Photos with PNGs of class numbers, of object numbers, or of both."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from roaddata.converters import legends, semantic_folder
from roaddata.converters.contract import Format, ReadOptions, Sink, Writer
from roaddata.converters.legends import BACKGROUND
from roaddata.converters.names import files_below, relative, split_off, split_order
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError
from roaddata.core.images import (
    PHOTO_SUFFIXES,
    VOID,
    LabelMap,
    Photo,
    check_size,
    pack_colours,
    read_indices,
    read_labels,
)
from roaddata.core.parallel import parallel_map
from roaddata.core.png import label_png
from roaddata.core.runs import Array, masks_of
from roaddata.core.scene import Instance, Scene
from roaddata.core.text import read_json

_OBJECTS = "instances/objects.json"
_ROLES = {
    "instances": r"inst(ances?)?([-_ ]?(masks?|ids?|maps?))?",
    "semantic": r"[a-z]*[-_ ]?masks?|semantics?|labels?|ann(otations?|_dir)?|gt|seg(mentations?)?",
    "photo": r"(jpeg|png)?images?|imgs?(_dir)?|photos?|rgb",
}
_FOLDER = re.compile("|".join(f"(?P<{role}>{words})" for role, words in _ROLES.items()), re.I)
_ENDING = re.compile(r"[-_.]((?P<instances>inst(ances?)?)|mask|label|gt|seg)$", re.I)
_UNNAMED = "object"
_MOST_UNNAMED = 100
_GREY = 0x010101

Files = Mapping[str, Path]  # by role


class _Object(msgspec.Struct, omit_defaults=True, gc=False):
    label: str
    crowd: bool = False


class _Objects(msgspec.Struct):
    """What each number in our instance PNGs stands for: value k is the k-th of its frame."""

    classes: tuple[str, ...]
    frames: dict[str, list[_Object]]


@dataclass(frozen=True)
class _Context:
    legend: Mapping[int, str]
    colours: Mapping[int, int] | None  # where the maps are coloured: the value of each colour
    has_photos: bool


def recognise(path: Path) -> bool:
    return any(own.keys() - {"photo"} for own in _files(path, ReadOptions()).values())


def _files(path: Path, options: ReadOptions) -> dict[str, dict[str, Path]]:
    """Each frame's files, by the path and stem that they share once role words are taken out."""
    frames: dict[str, dict[str, Path]] = {}
    images = list(files_below(path, PHOTO_SUFFIXES))
    not_png = {str(file).rpartition(".")[0] for file in images if file.suffix.lower() != ".png"}
    for file in images:
        *folders, _ = relative(file, path).split("/")
        role, stem = None, file.stem
        for i, folder in enumerate(folders):
            if found := _FOLDER.fullmatch(folder):
                role = found.lastgroup
                del folders[i]
                break
        if file.suffix.lower() == ".png" and (not role or (role == "photo" and not options.record)):
            if ending := _ENDING.search(stem):
                role = "instances" if ending["instances"] else "semantic"
            elif not role and str(file).rpartition(".")[0] in not_png:
                role = "semantic"
        if role in ("semantic", "instances") and not options.record:
            stem = _ENDING.sub("", stem)
        role = "instances" if role == "semantic" and options.instance_masks else role or "photo"
        own = frames.setdefault("/".join([*folders, stem]), {})
        if role in own:  # such as a.jpg and a.png: the second is a frame of its own
            own = frames.setdefault("/".join([*folders, file.name]), {})
        own[role] = file
    return frames


def read(path: Path, options: ReadOptions) -> Dataset:
    files = _files(path, options)
    roles = {role for own in files.values() for role in own}
    if not roles - {"photo"} and not options.record:
        return Dataset([], ())
    listed = read_json(path / _OBJECTS, _Objects) if (path / _OBJECTS).is_file() else None
    stated = semantic_folder.read_legend(path)
    context = _Context(stated.values, None, "photo" in roles)
    if "semantic" in roles and not stated.values:
        maps = [own["semantic"] for own in files.values() if "semantic" in own]
        context = _Context(*_legend(path, maps, options.workers), context.has_photos)
    frames = []
    for key, own in sorted(files.items()):
        split, stem = split_off(key, options.splits)
        suffix = own["photo"].suffix if "photo" in own else ".png"
        scene = partial(_scene, context, own, listed and listed.frames.get(key))
        frames.append(Frame(stem + suffix, split, scene))
    semantic_classes = stated.classes or tuple(dict.fromkeys(context.legend.values()))
    dataset = Dataset(sorted(frames, key=split_order), (), semantic_classes, context.legend)
    if listed and all(key in listed.frames for key in files if "instances" in files[key]):
        used = (own.label for objects in listed.frames.values() for own in objects)
        return replace(dataset, classes=tuple(dict.fromkeys((*listed.classes, *used))))
    if "instances" not in roles:
        return dataset
    # Only the maps can tell which of their classes have objects.
    found = {n for _, own in dataset.survey(_labels, workers=options.workers)[0] for n in own}
    known = dict.fromkeys((*(listed.classes if listed else ()), *semantic_classes, _UNNAMED))
    return replace(dataset, classes=tuple(name for name in known if name in found))


def _labels(frame: Frame) -> set[str]:
    return {instance.label for instance in frame.load().objects}


def _stored(path: Path) -> set[int]:
    """The map's values as packed colours; a number is taken as that grey."""
    values = read_labels(path)
    if values.ndim == 3:
        return legends.values_in(pack_colours(values))
    return {min(value, VOID) * _GREY for value in legends.values_in(values)}


def _legend(
    root: Path, maps: Sequence[Path], workers: int | None
) -> tuple[dict[int, str], dict[int, int] | None]:
    """Names for the values in `maps`, and the value of each colour if they are coloured."""
    first: dict[int, Path] = {}
    for path, own in zip(maps, parallel_map(_stored, maps, workers=workers), strict=True):
        for colour in () if isinstance(own, BadFile) else own:  # loading reports a bad one
            first.setdefault(colour, path)
    greys = {colour // _GREY: path for colour, path in first.items() if colour % _GREY == 0}
    colour_list = legends.find_list(root, legends.COLOUR_LISTS)
    name_list = legends.find_list(root, legends.NAME_LISTS)
    if len(first) > _MOST_UNNAMED and not (colour_list or name_list):
        raise RoadDataError(
            f"the masks in {root} hold {len(first)} values: if they are not blurred, name them in "
            "classes.txt, one a line from 0, or pass --instance-masks if they number objects"
        )
    if colour_list:
        colours = legends.read_colour_names(colour_list)
    else:
        colours = {
            c: f"#{c.to_bytes(3, 'little').hex()}" if c else BACKGROUND for c in sorted(first)
        }
    names = list(colours.values())
    if len(greys) < len(first) or (colour_list and first.keys() <= colours.keys()):
        legend = {value: name for value, name in enumerate(names) if not legends.is_void(name)}
        return legend, {colour: value for value, colour in enumerate(colours)}
    if name_list:
        names = legends.read_names(name_list)
    elif not colour_list:
        names = [BACKGROUND, *(f"class_{value}" for value in range(1, VOID))]
        names = [BACKGROUND, _UNNAMED] if greys.keys() <= {0, VOID} else names
    if VOID in greys and greys.keys() <= {0, VOID} and len(names) <= 2:  # black and white
        return {0: names[0] if len(names) == 2 else BACKGROUND, VOID: names[-1]}, None
    if strays := sorted(value for value in greys if len(names) <= value < VOID):
        raise BadFile(
            greys[strays[0]],
            f"value {strays[0]} has no name: {name_list or colour_list} names 0 to "
            f"{len(names) - 1}, one a line",
        )
    kept = (
        range(min(len(names), VOID)) if name_list or colour_list else sorted(greys.keys() - {VOID})
    )
    return {value: names[value] for value in kept if not legends.is_void(names[value])}, None


def _scene(context: _Context, files: Files, listed: Sequence[_Object] | None) -> Scene:
    labels = [path for role, path in files.items() if role != "photo"]
    photo = Photo(files["photo"]) if "photo" in files else None
    if photo is None and context.has_photos:
        raise BadFile(labels[0], "no photo has this name")
    size_hw = photo.header.size_hw if photo else read_labels(labels[0]).shape[:2]
    semantic, notes = None, Counter[str]()
    if (path := files.get("semantic")) and context.colours:
        values = legends.from_colours(path, context.colours, notes)
        check_size(path, values.shape, size_hw)
        semantic = LabelMap.from_array(values, context.legend)
    elif path:
        semantic = LabelMap.from_file(path, context.legend, size_hw)
    scene = Scene(size_hw, (), photo, semantic, labelled=bool(labels), notes=notes)
    if "instances" not in files:
        return scene
    path = files["instances"]
    ids = read_labels(path) if listed is None else read_indices(path)
    ids = pack_colours(ids) if ids.ndim == 3 else ids
    check_size(path, ids.shape, size_hw)
    return _with_objects(scene, path, ids, listed)


def _with_objects(scene: Scene, path: Path, ids: Array, listed: Sequence[_Object] | None) -> Scene:
    objects, dropped = [], Counter[str]()
    for value, mask in masks_of(ids).items():
        if listed is not None:
            if value > len(listed):
                raise BadFile(path, f"object {value} is not listed in {_OBJECTS}")
            label, crowd = msgspec.structs.astuple(listed[value - 1])
            objects.append(Instance.of(label, mask, crowd=crowd))
        elif scene.semantic is None:
            objects.append(Instance.of(_UNNAMED, mask))
        else:
            label = scene.semantic.legend.get(legends.majority(mask, scene.semantic.values))
            label = label or scene.semantic.legend.get(VOID)
            if label in (None, BACKGROUND):
                dropped["its class map says void or background"] += 1
            else:
                objects.append(Instance.of(label, mask))
    return replace(scene, objects=objects, dropped=dropped)


def _names(dataset: Dataset) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*(dataset.semantic_classes or [BACKGROUND]), *dataset.classes)))


def _prepare(dataset: Dataset) -> Dataset:
    if len(names := _names(dataset)) > VOID:
        raise RoadDataError(f"a class map holds {VOID} classes, not {len(names)}; see --classes")
    return dataset


def _write_frame(sink: Sink, frame: Frame, scene: Scene) -> list[_Object] | None:
    sink.photo(f"images/{frame.split}", frame, scene)
    if not scene.labelled:
        return None
    names, name = _names(sink.dataset), f"{frame.split}/{frame.stem}.png"
    unchanged = scene.semantic and scene.semantic.legend == dict(enumerate(names))
    # An unchanged map is linked, not decoded.
    classes = np.empty(scene.size_hw, np.uint8) if unchanged else legends.ground_map(scene, names)
    ids, numbers = np.zeros(scene.size_hw, np.uint16), {own: i for i, own in enumerate(names)}
    if len(scene.objects) > np.iinfo(np.uint16).max:
        raise ValueError("an instance PNG holds 65,535 objects at most")
    legends.paint_objects(scene, classes, numbers, ids, range(1, len(scene.objects) + 1))
    if unchanged:
        semantic_folder.write_map(sink, frame, scene)
    else:
        sink.put(f"{semantic_folder.FOLDER}/{name}", label_png(classes))
    if not sink.dataset.classes:
        return None
    sink.put(f"instances/{name}", label_png(ids))
    return [_Object(instance.label, instance.crowd) for instance in scene.objects]


def _finish(sink: Sink, written: Sequence[tuple[Frame, list[_Object] | None]]) -> None:
    names = _names(sink.dataset)
    semantic_folder.write_legend(sink, semantic_folder.Legend(names, dict(enumerate(names))))
    if sink.dataset.classes:
        frames = {f"{f.split}/{f.stem}": own for f, own in written if own is not None}
        sink.put(_OBJECTS, msgspec.json.encode(_Objects(sink.dataset.classes, frames)))


FORMAT = Format(
    recognise,
    read,
    Writer(
        _write_frame, _finish, holds=frozenset({"crowds", "semantic", "void"}), prepare=_prepare
    ),
)
