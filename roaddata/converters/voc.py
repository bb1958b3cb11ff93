"""Pascal VOC: boxes in XML files, and palette PNGs of classes and of objects."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from roaddata.converters import legends, voc_xml
from roaddata.converters.contract import Format, ReadOptions, Sink, Writer
from roaddata.converters.legends import BACKGROUND
from roaddata.converters.names import files_below, relative, split_named, split_off, split_order
from roaddata.core.classes import class_key, usual_spellings
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError, blame
from roaddata.core.images import (
    PHOTO_SUFFIXES,
    VOID,
    LabelMap,
    Photo,
    check_size,
    pack_colours,
    read_labels,
)
from roaddata.core.limits import checked_size
from roaddata.core.names import safe_name
from roaddata.core.parallel import parallel_map
from roaddata.core.png import label_png
from roaddata.core.runs import Array, masks_of, paint_over
from roaddata.core.scene import NO_PIXEL, Instance, Scene
from roaddata.core.text import read_lines

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
# VOC's palette deals an index's bits out to red, green and blue in turn, from the top bit down.
PALETTE = np.array(
    [[sum((i >> 3 * k + c & 1) << 7 - k for k in range(3)) for c in range(3)] for i in range(256)],
    np.uint8,
)
_COLOURS = {colour: i for i, colour in enumerate(pack_colours(PALETTE[None])[0].tolist())}
_XML, _CLASS, _OBJECT, _PHOTO = (
    "Annotations",
    "SegmentationClass",
    "SegmentationObject",
    "JPEGImages",
)
_SUFFIXES = {_XML: (".xml",), _CLASS: (".png",), _OBJECT: (".png",), _PHOTO: PHOTO_SUFFIXES}
_FLICKR = "Flickr's terms of use"


@dataclass(frozen=True)
class _Context:
    legend: Mapping[int, str]  # empty where nothing names the class PNGs' values
    colours: Mapping[int, int]  # the class value of each colour, for RGB files
    spelling: Mapping[str, str]
    classes: tuple[str, ...]
    has_photos: bool


def recognise(path: Path) -> bool:
    roots = _roots(path)
    # XML files beside labelme's are an export of them, which holds only boxes.
    exported = roots and _folders(roots[0]).get(_XML) == path and any(files_below(path, (".json",)))
    return bool(roots) and not exported


def _roots(path: Path) -> list[Path]:
    """The folders with VOC labels: this one, or those where the official archives unpack."""
    if not path.is_dir():
        return []
    inner = sorted((*path.glob("VOC*"), *path.glob("VOCdevkit/VOC*")))
    found = [f for f in (path, *inner) if f.is_dir() and _folders(f).keys() - {_PHOTO}]
    return [path] if path in found else found


def _folders(root: Path) -> dict[str, Path]:
    """Each kind of file's folder. labelImg and Roboflow keep the XML files beside the photos."""
    inner = {path.name.lower(): path for path in root.iterdir() if path.is_dir()}
    found = {kind: inner[kind.lower()] for kind in _SUFFIXES if kind.lower() in inner}
    if _XML in found and not next(files_below(found[_XML], (".xml",)), None):
        del found[_XML]
    if _PHOTO not in found and "images" in inner:
        found[_PHOTO] = inner["images"]
    if found.keys() - {_PHOTO}:
        return found
    beside = (folder for name, folder in inner.items() if split_named(name))
    has_xml = any(next(folder.glob("*.[xX][mM][lL]"), None) for folder in (root, *beside))
    return {_XML: root, _PHOTO: root} if has_xml else {}


def read(path: Path, options: ReadOptions) -> Dataset:
    roots = _roots(path)
    if len(roots) > 1:
        raise RoadDataError(f"{path} holds {', '.join(r.name for r in roots)}; name one, or merge")
    if not roots:
        return Dataset([], ())
    root, folders = roots[0], _folders(roots[0])
    files: dict[str, dict[str, Path]] = {}
    for kind, folder in folders.items():
        for file in files_below(folder, _SUFFIXES[kind]):
            files.setdefault(relative(file, folder).rpartition(".")[0], {})[kind] = file
    stems = [stem for stem in files if _XML in files[stem]]
    paths = [files[stem][_XML] for stem in stems]
    parsed = parallel_map(partial(voc_xml.read, options.encoding), paths, workers=options.workers)
    xml, faults = {}, []
    for stem, result in zip(stems, parsed, strict=True):
        if isinstance(result, BadFile):
            faults.append(result)
            del files[stem]
            continue
        xml[stem] = result
        other = files.get(Path(result.file_name.replace("\\", "/")).stem, {})
        if _PHOTO not in files[stem] and other.keys() == {_PHOTO}:
            files[stem][_PHOTO] = other.pop(_PHOTO)

    labels = [entry.name for own in xml.values() for entry in own.entries]
    context = _context(root, folders, labels, options)
    splits, frames, notes = _splits(root, options), [], Counter[str]()
    for stem, own in sorted(files.items()):
        if own.keys() <= {_PHOTO} and stem not in splits:
            notes["photos left out, as they have no labels and are in no list"] += bool(own)
            continue
        split, name = (splits[stem], stem) if stem in splits else split_off(stem)
        name += own[_PHOTO].suffix if _PHOTO in own else ".jpg"
        licence = _FLICKR if stem in xml and xml[stem].from_flickr else None
        scene = partial(_scene, context, own, xml.get(stem))
        frames.append(Frame(name, split, scene, licence=licence))
    notes["listed frames that have no files"] = len(splits.keys() - files.keys() - set(stems))
    if _CLASS in folders and not context.legend:
        notes[f"{_CLASS} left out, as no class_names.txt names its values"] = 1
    return Dataset(
        sorted(frames, key=split_order),
        context.classes,
        tuple(dict.fromkeys(context.legend.values())),
        context.legend,
        faults=tuple(faults),
        notes=+notes,
    )


def _context(
    root: Path, folders: Mapping[str, Path], labels: Sequence[str], options: ReadOptions
) -> _Context:
    spelling, colours = usual_spellings(labels), _COLOURS
    if listing := legends.find_list(root, legends.NAME_LISTS):
        names = legends.read_names(listing, options.encoding)
    elif listing := legends.find_list(root, legends.COLOUR_LISTS):
        by_colour = legends.read_colour_names(listing)
        names = list(by_colour.values())
        colours = {legends.packed(224, 224, 192): VOID} | {
            colour: i for i, colour in enumerate(by_colour)
        }
    else:
        official = {class_key(label) for label in spelling} <= set(CLASSES)
        names = [BACKGROUND, *CLASSES] if official else []
    if names and BACKGROUND not in names and not set(names[:1]) - set(spelling.values()):
        names = [BACKGROUND, *names]  # a list of object classes: 0 is still background
    stated = {class_key(name): name for name in names}
    spelling = {label: stated.get(class_key(label), usual) for label, usual in spelling.items()}
    things = options.record.get("classes", [n for n in names[1:] if not legends.is_void(n)])
    classes = tuple(dict.fromkeys((*things, *sorted(spelling.values(), key=class_key))))
    legend = {i: name for i, name in enumerate(names[:VOID]) if not legends.is_void(name)}
    return _Context(
        legend if _CLASS in folders else {},
        colours,
        spelling,
        classes if folders.keys() & {_XML, _OBJECT} else (),
        _PHOTO in folders,
    )


def _splits(root: Path, options: ReadOptions) -> dict[str, str]:
    """Each listed frame's split. The segmentation lists overrule those for detection."""
    return {
        line: split
        for task in ("Main", "Segmentation")
        for split in dict.fromkeys(("train", "val", "test", *options.splits))
        if (listing := root / "ImageSets" / task / f"{split}.txt").is_file()
        for line in read_lines(listing, options.encoding)
        if line
    }


def _indices(path: Path, colours: Mapping[int, int], notes: Counter[str]) -> Array:
    """(H, W) values, from indices, from greys or from exact colours."""
    values = read_labels(path)
    if values.ndim == 2:
        return values
    greys = (values == values[..., :1]).all()
    if greys and not legends.values_in(pack_colours(values)) <= colours.keys():
        return np.ascontiguousarray(values[..., 0])
    return legends.from_colours(path, colours, notes)


def _scene(context: _Context, files: Mapping[str, Path], xml: voc_xml.Annotation | None) -> Scene:
    labels = [path for kind, path in files.items() if kind != _PHOTO]
    photo = Photo(files[_PHOTO]) if _PHOTO in files else None
    if photo is None and context.has_photos:
        raise BadFile(labels[0], f"no photo in {_PHOTO} has this name")
    notes, maps = Counter[str](), {}
    if _CLASS in files and context.legend:
        maps[_CLASS] = _indices(files[_CLASS], context.colours, notes)
    if _OBJECT in files:
        maps[_OBJECT] = _indices(files[_OBJECT], _COLOURS, notes)
    size_hw = (xml and xml.size_hw) or (photo and photo.header.size_hw)
    with blame(labels[0] if labels else files[_PHOTO]):
        size_hw = checked_size(*size_hw or next((m.shape for m in maps.values()), (0, 0)))
    for kind, values in maps.items():
        check_size(files[kind], values.shape, size_hw)

    semantic = None
    if _CLASS in maps:
        if strays := legends.values_in(maps[_CLASS]) - {*range(max(context.legend) + 2), VOID}:
            cause = (
                f"value {min(strays)} has no name; class_names.txt names them, one a line from 0"
            )
            raise BadFile(files[_CLASS], cause)
        semantic = LabelMap.from_array(maps[_CLASS].astype(np.uint8, copy=False), context.legend)
    boxes = [e.instance(context.spelling[e.name], size_hw) for e in (xml.entries if xml else ())]
    scene = Scene(size_hw, boxes, photo, semantic, labelled=bool(labels), notes=notes)
    if _OBJECT in maps:
        with blame(files[_OBJECT]):
            scene = _with_masks(scene, maps[_OBJECT], context.classes)
    objects = [instance for instance in scene.objects if instance.area]
    dropped = scene.dropped + Counter({NO_PIXEL: len(scene.objects) - len(objects)})
    return replace(scene, objects=objects, dropped=dropped)


def _with_masks(scene: Scene, ids: Array, classes: Sequence[str]) -> Scene:
    """Pair each mask with an XML object of its class and place; the rest stay boxes.

    Value k is the k-th object in the official files, so that one is preferred.
    """
    masks = masks_of(ids)
    void = masks.pop(VOID, None)
    boxes, labels = dict(enumerate(scene.objects, start=1)), {}
    for value, mask in masks.items() if scene.semantic else ():
        labels[value] = scene.semantic.legend.get(legends.majority(mask, scene.semantic.values))  # type: ignore[union-attr]
    overlap = coco_mask.iou(
        [list(mask.box) for mask in masks.values()],
        [list(box.box_xywh) for box in boxes.values()],
        [0] * len(boxes),
    )
    pairs = [
        (overlap[row][k - 1] + 0.25 * (k == value), value, k)
        for row, value in enumerate(masks)
        for k, box in boxes.items()
        if overlap[row][k - 1] > 0
        and (labels.get(value) == box.label or labels.get(value) not in classes)
    ]
    paired = {}
    for _, value, k in sorted(pairs, reverse=True):
        if value not in paired and k in boxes:
            paired[value] = boxes.pop(k)
    objects, dropped = [], Counter[str]()
    for value, mask in masks.items():
        if value in paired:
            objects.append(paired[value].with_mask(mask))
        elif (label := labels.get(value)) and label in classes:
            objects.append(Instance.of(label, mask))
        elif scene.semantic:
            dropped["its class map says void or background"] += 1
        else:
            raise ValueError(f"object {value} has no class: no XML box or {_CLASS} file gives one")
    scene.notes["XML objects without a mask, kept as boxes"] += len(boxes)
    return replace(scene, objects=[*objects, *boxes.values()], void=void, dropped=dropped)


def _names(dataset: Dataset) -> tuple[str, ...]:
    return tuple(dict.fromkeys((BACKGROUND, *dataset.classes, *dataset.semantic_classes)))


def _prepare(dataset: Dataset) -> Dataset:
    """All splits share each folder, and VOC's tools expect no folders inside them."""
    if len(names := _names(dataset)) > VOID:
        raise RoadDataError(f"VOC holds {VOID - 1} classes, not {len(names) - 1}; see --classes")
    frames = []
    for frame in dataset.frames:
        *folders, name = safe_name(frame.name).split("/")
        name = "_".join([*(f for f in folders if not name.startswith(f)), name]).strip()
        frames.append(replace(frame, name=name))
    return replace(dataset, frames=frames)


def _stem(frame: Frame) -> str:
    return frame.stem


def _write_frame(sink: Sink, frame: Frame, scene: Scene) -> bool:
    """Returns whether the frame has PNGs."""
    name = f"{frame.stem}.jpg"
    sink.photo_as(f"{_PHOTO}/{name}", scene)
    if scene.photo and (scene.photo.header.format, scene.photo.header.orientation) != ("JPEG", 1):
        sink.notes["photos named .jpg, as VOC's readers expect, though they are not JPEGs"] += 1
    if not scene.labelled:
        return False
    if (masks := sum(instance.shape is not None for instance in scene.objects)) >= VOID:
        raise ValueError(f"VOC holds {VOID - 1} masks a frame, not {masks}")
    only_boxes = scene.objects and not masks and not scene.semantic
    if sink.dataset.classes:
        xml = voc_xml.write(name, scene.size_hw, scene.objects, not only_boxes)
        sink.put(f"{_XML}/{frame.stem}.xml", xml)
        sink.notes["objects with attributes or a score that VOC cannot hold"] += sum(
            o.score is not None or bool((o.attributes or {}).keys() - {*voc_xml.FLAGS, "pose"})
            for o in scene.objects
        )
    if only_boxes:
        return False
    names = _names(sink.dataset)
    classes = legends.ground_map(scene, names)
    ids = (classes == VOID) * np.uint8(VOID)
    paint_over(ids, [scene.void] if scene.void else [], [VOID] * bool(scene.void))
    numbers = {name: i for i, name in enumerate(names)}
    legends.paint_objects(scene, classes, numbers, ids, range(1, masks + 1))
    sink.put(f"{_CLASS}/{frame.stem}.png", label_png(classes, PALETTE))
    if sink.dataset.classes:
        sink.put(f"{_OBJECT}/{frame.stem}.png", label_png(ids, PALETTE))
    return True


def _finish(sink: Sink, written: Sequence[tuple[Frame, bool]]) -> None:
    def put(name: str, lines: Sequence[str]) -> None:
        sink.put(name, "".join(f"{line}\n" for line in lines).encode())

    put("class_names.txt", _names(sink.dataset))
    lists: dict[str, Sequence[str]] = {split: [split] for split in sink.dataset.splits}
    lists.setdefault("trainval", ["train", "val"])
    for name, splits in lists.items():
        own = [(frame.stem, has_pngs) for frame, has_pngs in written if frame.split in splits]
        put(f"ImageSets/Main/{name}.txt", [stem for stem, _ in own])
        put(f"ImageSets/Segmentation/{name}.txt", [stem for stem, has_pngs in own if has_pngs])


FORMAT = Format(
    recognise,
    read,
    Writer(
        _write_frame,
        _finish,
        holds=frozenset({"boxes", "semantic", "void", "attributes"}),
        stem=_stem,
        prepare=_prepare,
    ),
)
