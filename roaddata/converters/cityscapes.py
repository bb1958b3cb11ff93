"""The Cityscapes layout: `leftImg8bit`, with `gtFine` or `gtCoarse`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from roaddata.converters import cityscapes_polygons
from roaddata.converters.contract import Format, ReadOptions, Sink, Writer
from roaddata.converters.legends import paint_objects
from roaddata.converters.names import files_below, relative, split_order
from roaddata.core.classes import (
    CITYSCAPES,
    CITYSCAPES_IDS,
    CITYSCAPES_NAMES,
    CLASS_SETS,
    class_key,
)
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError, blame
from roaddata.core.images import (
    LabelMap,
    Photo,
    look_up,
    read_indices,
)
from roaddata.core.png import label_png
from roaddata.core.runs import Array, masks_of
from roaddata.core.scene import Instance, Scene
from roaddata.core.selection import relabel

LEGEND = CITYSCAPES_NAMES
THINGS = {label.id: label.name for label in CITYSCAPES if label.hasInstances}
_COLOURS = np.array([label.color for label in CITYSCAPES], np.uint8)
_TRAIN_IDS = np.array([label.trainId for label in CITYSCAPES], np.uint8)
_LABEL_FILE = re.compile(r"(.+)_((?:gtFine|gtCoarse)_\w+\.(?:png|json))", re.IGNORECASE)
_PHOTO = "_leftImg8bit"
_PLACEHOLDERS = 3  # the test split's files hold only the ego vehicle and borders: ids up to 3


def recognise(path: Path) -> bool:
    return bool(_folder(path, "gtFine") or _folder(path, "gtCoarse"))


def _folder(path: Path, name: str) -> Path | None:
    """`name` in the dataset at `path`, also where each zip was unpacked into its own folder."""
    if path.name in ("gtFine", "gtCoarse") and name in (path.name, "leftImg8bit"):
        path = path.parent
    elif not path.is_dir():
        return None
    return next((f for f in (path / name, *path.glob(f"{name}*/{name}")) if f.is_dir()), None)


def read(path: Path, options: ReadOptions) -> Dataset:
    fine, coarse, photos = (_folder(path, name) for name in ("gtFine", "gtCoarse", "leftImg8bit"))
    labels = coarse if options.coarse else fine or coarse
    if labels is None:
        raise RoadDataError(f"{path} holds no {'gtCoarse' if options.coarse else 'gtFine'} folder")
    notes = Counter({"gtCoarse left out; --coarse reads it": int(labels == fine and bool(coarse))})

    files: dict[str, dict[str, Path]] = {}  # by "<split>/<city>/<frame>"
    for file in files_below(labels, (".png", ".json")):
        if match := _LABEL_FILE.fullmatch(relative(file, labels)):
            kind, suffix = match[2].split(".")
            files.setdefault(match[1], {})[f"{kind}.{suffix.lower()}"] = file
        else:
            notes["files left out that are not named like Cityscapes labels"] += 1
    splits = {key.partition("/")[0] for key in files} | {"test"}
    photo_of = {}
    for file in files_below(photos, (".png", ".jpg")) if photos else ():
        key = relative(file, photos or path).rpartition(".")[0].removesuffix(_PHOTO)
        if key.partition("/")[0] in splits:
            photo_of[key] = file
        else:
            notes[f"photos left out of splits that {labels.name} does not label"] += 1

    kinds = {kind.partition("_")[2] for own in files.values() for kind in own}
    has_objects = bool(kinds & {"instanceIds.png", "polygons.json"})
    frames = []
    for key in sorted(files.keys() | photo_of.keys()):
        split, name = key.split("/", 1) if "/" in key else ("train", key)
        photo = photo_of.get(key)
        scene = partial(_scene, files.get(key, {}), photo, split, has_objects)
        stored = {k: f for k, f in files.get(key, {}).items() if k.endswith("_labelIds.png")}
        only_map = partial(_scene, stored, photo, split, False) if stored else None
        name += _PHOTO + (photo.suffix if photo else ".png")
        frames.append(Frame(name, split, scene, read_map=only_map))
    return Dataset(
        sorted(frames, key=split_order),
        tuple(THINGS.values()) if has_objects else (),
        CLASS_SETS["all"],
        LEGEND,
        sources=tuple(dict.fromkeys((path, labels, photos or labels))),
        notes=+notes,
    )


def _scene(files: Mapping[str, Path], path: Path | None, split: str, has_objects: bool) -> Scene:
    photo = Photo(path) if path else None
    by_kind = {kind.partition("_")[2]: file for kind, file in files.items()}
    if photo and not files:
        return Scene(photo.header.size_hw, photo=photo, labelled=False)
    notes = Counter[str]()
    if source := by_kind.get("instanceIds.png"):
        ids = read_indices(source)
        if ids.dtype == np.uint8 and ids.max() > max(LEGEND):
            raise BadFile(source, "instance ids need 16 bits, and this file was saved with 8")
    elif source := by_kind.get("polygons.json"):
        ids = cityscapes_polygons.draw(source)
        notes["frames drawn from polygons.json, as they have no instanceIds.png"] += 1
    elif not has_objects and (source := by_kind.get("labelIds.png")):
        ids = read_indices(source)
    else:
        raise BadFile(next(iter(files.values())), "its frame has no instanceIds.png")

    with blame(source):
        objects = objects_in(ids) if has_objects else []
    if stored := by_kind.get("labelIds.png"):
        semantic = LabelMap.from_file(stored, LEGEND, ids.shape)
        if stored == source and ids.dtype == np.uint8:  # already decoded
            semantic = replace(semantic, read=partial(np.asarray, ids))
    else:
        semantic = LabelMap(LEGEND, partial(label_ids, ids))
    labelled = split != "test" or not 0 < ids.max() <= _PLACEHOLDERS
    return Scene(ids.shape, objects, photo, semantic, labelled=labelled, files=files, notes=notes)


def objects_in(instance_ids: Array) -> list[Instance]:
    """A value from 1000 is an object of class value // 1000; a thing below it is a crowd."""
    objects = []
    for value, mask in masks_of(instance_ids, lowest=min(THINGS)).items():
        if (label := THINGS.get(value // 1000 if value >= 1000 else value)) is None:
            raise ValueError(f"value {value} is neither a Cityscapes label nor an instance")
        objects.append(Instance.of(label, mask, crowd=value < 1000))
    return objects


def label_ids(instance_ids: Array) -> Array:
    return np.where(instance_ids >= 1000, instance_ids // 1000, instance_ids).astype(np.uint8)


def _prepare(dataset: Dataset) -> Dataset:
    """Keep the classes that Cityscapes has an id for."""
    things = {n: class_key(n) for n in dataset.classes if class_key(n) in THINGS.values()}
    legend = {v: class_key(n) for v, n in dataset.legend.items() if class_key(n) in CITYSCAPES_IDS}
    if not things and not legend:
        raise RoadDataError(
            f"Cityscapes has no id for {', '.join(dataset.classes or dataset.semantic_classes)}; "
            f"choose another format, or --rename to some of: {', '.join(CLASS_SETS['all'])}"
        )
    lost = [name for name in dataset.semantic_classes if class_key(name) not in CITYSCAPES_IDS]
    notes = Counter(f"semantic class {name!r} made void: Cityscapes has no id" for name in lost)
    return replace(
        relabel(dataset, things, legend, cause="has no Cityscapes id"),
        classes=tuple(dict.fromkeys(things.values())),
        semantic_classes=tuple(class_key(n) for n in dataset.semantic_classes if n not in lost),
        notes=dataset.notes + notes,
    )


def _stem(frame: Frame) -> str:
    """<split>/<city>/<city>_<sequence>_<frame>: the official scripts need those three parts."""
    folder, _, name = frame.stem.replace(_PHOTO, "").rpartition("/")
    if name.count("_") != 2:
        city = re.sub("[_/]", "-", folder) or "frames"
        name = f"{city}_000000_{name.replace('_', '-')}"
    return f"{frame.split}/{folder.replace('/', '-') or name.partition('_')[0]}/{name}"


def _write_frame(sink: Sink, frame: Frame, scene: Scene) -> None:
    stem = _stem(frame)
    sink.photo_as(f"leftImg8bit/{stem}{_PHOTO}.png", scene, png=True)
    own = {
        kind: file for kind, file in scene.files.items() if _LABEL_FILE.fullmatch(f"_{stem}_{kind}")
    }
    folder = next(iter(own), "gtFine").partition("_")[0]
    base = f"{folder}/{stem}_{folder}"
    drawn = f"{folder}_instanceIds.png" not in own and f"{folder}_polygons.json" in own
    if own and not (scene.edited and scene.labelled) and not drawn:
        for kind, file in own.items():
            if kind.endswith(".json"):  # editors save text in place, which would reach the source
                sink.put(f"{folder}/{stem}_{kind}", file.read_bytes())
            else:
                sink.link(f"{folder}/{stem}_{kind}", file)
    elif scene.labelled:
        labels, ids = _maps(scene, sink)
        sink.put(f"{base}_labelIds.png", label_png(labels))
        sink.put(f"{base}_color.png", label_png(labels, _COLOURS))
        if sink.dataset.classes:
            sink.put(f"{base}_instanceIds.png", label_png(ids))
            sink.put(f"{base}_polygons.json", cityscapes_polygons.outline(ids))
        if f"{folder}_labelTrainIds.png" in own:
            sink.put(f"{base}_labelTrainIds.png", label_png(look_up(_TRAIN_IDS, labels)))


def _maps(scene: Scene, sink: Sink) -> tuple[Array, Array]:
    """The frame's labelIds and instanceIds."""
    if scene.semantic:
        table = scene.semantic.table(CITYSCAPES_IDS, default=0)
        if sink.dataset.classes:
            # Thing pixels outside every object would read back as a crowd.
            table[np.isin(table, list(THINGS))] = 0
        labels = look_up(table, scene.semantic.values)
    else:
        labels = np.zeros(scene.size_hw, np.uint8)
    values, counts, crowds = [], Counter[str](), Counter[str]()
    for instance in scene.objects:
        if instance.crowd:
            values.append(CITYSCAPES_IDS[instance.label])
            crowds[instance.label] += 1
        else:
            values.append(CITYSCAPES_IDS[instance.label] * 1000 + counts[instance.label])
            counts[instance.label] += 1
    if crowded := [label for label, count in counts.items() if count > 1000]:
        raise ValueError(f"Cityscapes ids hold 1000 objects of a class, and {crowded[0]} has more")
    sink.notes["crowd regions joined to another of their class"] += crowds.total() - len(crowds)
    ids = labels.astype(np.uint16)
    paint_objects(scene, labels, CITYSCAPES_IDS, ids, values)
    return labels, ids


def _finish(sink: Sink, written: Sequence[tuple[Frame, None]]) -> None:
    if not recognise(sink.root):
        (sink.root / "gtFine").mkdir()


FORMAT = Format(
    recognise,
    read,
    Writer(
        _write_frame,
        _finish,
        holds=frozenset({"crowds", "semantic"}),
        stem=_stem,
        prepare=_prepare,
        class_set=None,
    ),
)
