"""COCO panoptic: a JSON file for each split, and a PNG of segment ids for each frame."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from roaddata.converters.coco_index import (
    Category,
    Id,
    Image,
    Index,
    Place,
    frame_of,
    image_of,
    index_of,
    json_files,
    locate,
)
from roaddata.converters.contract import Format, ReadOptions, Sink, Writer
from roaddata.converters.names import split_order
from roaddata.core.classes import CITYSCAPES
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError, blame
from roaddata.core.images import VOID, LabelMap, check_size, pack_colours, read_colours
from roaddata.core.png import label_png
from roaddata.core.runs import Array, Box, Mask, Size, masks_of, paint_over
from roaddata.core.scene import Instance, Scene
from roaddata.core.text import read_bytes, read_json

_OFFICIAL_SLIP = "_gtFine_leftImg8bit.png"  # how cityscapesscripts names photos, and no file is
_NO_SEGMENT = 1 << 24  # past the three colour bytes, so it is written as void


class Segment(msgspec.Struct, gc=False):
    id: int
    category_id: Id
    iscrowd: bool | float | None = 0
    area: int | float | None = None
    bbox: Box | None = None


class Annotation(msgspec.Struct, gc=False):
    image_id: Id
    file_name: str
    segments_info: list[Segment]


class _File(Index):
    annotations: tuple[Annotation, ...] = ()


@dataclass(frozen=True)
class _Context:
    place: Place
    categories: Mapping[str, Category]
    legend: Mapping[int, str]


def recognise(path: Path) -> bool:
    """COCO's own download holds both kinds of file; there the instances come first."""
    both = path.is_dir() and any(file.name.startswith("instances_") for file in json_files(path))
    return not both and bool(_index_files(path))


def _index_files(path: Path) -> list[Path]:
    files = json_files(path) if path.is_dir() else [path] * (path.suffix.lower() == ".json")
    with blame(path):
        return [
            file
            for file in files
            if (named := "panoptic" in file.name.lower()) or file == path
            if (named and png_folder(file).is_dir()) or b'"segments_info"' in read_bytes(file)
        ]


def png_folder(index: Path) -> Path:
    """Where the PNGs are: named as the JSON file, beside it or beside its folder."""
    beside, above = index.with_suffix(""), index.parent.parent / index.stem
    if "panoptic" not in index.name.lower():
        return beside if next(beside.glob("*.png"), None) else index.with_name("panoptic")
    # COCO's zips unpack to a folder inside a folder of the same name.
    return next((f for f in (beside / index.stem, beside, above) if f.is_dir()), beside)


def read(path: Path, options: ReadOptions) -> Dataset:
    indexes, faults = [], []
    for file in _index_files(path):
        try:
            index = read_json(file, _File)
            index.check(file)
            indexes.append((file, index))
        except BadFile as fault:
            faults.append(fault)
    is_thing: dict[str, float] = {}
    for file, index in indexes:
        stated = {str(category.name): category.isthing for category in index.categories}
        for name in index.names().values():
            if is_thing.setdefault(name, stated[name]) != stated[name]:
                raise RoadDataError(f"{file} and the file before it disagree on {name}'s isthing")
    legend = {} if all(is_thing.values()) else dict(enumerate(is_thing))
    if len(legend) > VOID:
        raise RoadDataError(f"{path} has {len(legend)} classes; a semantic map holds {VOID}")

    frames, sources, category_ids = [], [path], {}
    for file, index in indexes:
        for image in index.images:
            if image.file_name.endswith(_OFFICIAL_SLIP):
                name = image.file_name.removesuffix(_OFFICIAL_SLIP)
                image.file_name = f"{name.partition('_')[0]}/{name}_leftImg8bit.png"
        place, pngs, licences = locate(file, index.images), png_folder(file), index.licence_names()
        context = _Context(place, {str(c.id): c for c in index.categories}, legend)
        waiting = {str(annotation.image_id): annotation for annotation in index.annotations}
        if len(waiting) < len(index.annotations):
            faults.append(BadFile(file, "an image has more than one annotation"))
        for image in index.images:
            scene = partial(_scene, context, pngs, image, waiting.pop(str(image.id), None))
            frames.append(frame_of(image, place, scene, licences))
        faults += [BadFile(file, f"annotation: no image has id {number}") for number in waiting]
        category_ids[place.split] = {c.id: str(c.name) for c in index.categories}
        sources += [pngs, *place.inputs] * path.is_file()
    return Dataset(
        sorted(frames, key=split_order),
        tuple(name for name, thing in is_thing.items() if thing),
        tuple(legend.values()),
        legend,
        sources=tuple(sources),
        category_ids=category_ids,
        faults=tuple(faults),
    )


def read_segments(pngs: Path, annotation: Annotation, size_hw: Size) -> list[tuple[Segment, Mask]]:
    """One frame's segments with their pixels. The PNG and the list must name the same ids."""
    path = pngs / annotation.file_name.replace("\\", "/")
    ids = pack_colours(read_colours(path))
    check_size(path, ids.shape, size_hw)
    masks, listed = masks_of(ids), Counter(segment.id for segment in annotation.segments_info)
    for wrong, cause in (
        (masks.keys() - listed.keys(), "is in the PNG but not in segments_info"),
        (listed.keys() - masks.keys(), "is in segments_info but not in the PNG, where 0 is void"),
        ({number for number, uses in listed.items() if uses > 1}, "is listed twice"),
    ):
        if wrong:
            raise BadFile(path, f"segment {min(wrong)} {cause}")
    return [(segment, masks[segment.id]) for segment in annotation.segments_info]


def _scene(context: _Context, pngs: Path, image: Image, annotation: Annotation | None) -> Scene:
    size_hw, photo = context.place.open(image)
    if annotation is None:
        return Scene(size_hw, photo=photo, labelled=False)
    objects, masks, names, notes = [], [], [], Counter[str]()
    for segment, mask in read_segments(pngs, annotation, size_hw):
        if (category := context.categories.get(str(segment.category_id))) is None:
            cause = f"image {image.id}: no category has id {segment.category_id!r}"
            raise BadFile(context.place.index, cause)
        if segment.area not in (None, mask.area):
            notes["segments whose stated area was wrong, and is counted again"] += 1
        if category.isthing:
            objects.append(Instance.of(str(category.name), mask, crowd=bool(segment.iscrowd)))
        masks.append(mask)
        names.append(str(category.name))
    semantic = None
    if context.legend:
        values = {name: value for value, name in context.legend.items()}
        painted = partial(_painted, size_hw, masks, [values[name] for name in names])
        semantic = LabelMap(context.legend, painted)
    return Scene(size_hw, objects, photo, semantic, notes=notes)


def _painted(size_hw: Size, masks: Sequence[Mask], values: Sequence[int]) -> Array:
    return paint_over(np.full(size_hw, VOID, np.uint8), masks, values)


def _category_ids(dataset: Dataset) -> dict[str, int]:
    """From 1, except that Cityscapes keeps its label ids, which its own scorer expects."""
    names = list(dict.fromkeys((*dataset.semantic_classes, *dataset.classes)))
    official = {label.name: label.id for label in CITYSCAPES if label.id and label.name in names}
    if dataset.format == "cityscapes" and list(official) == names:
        return official
    return {name: number for number, name in enumerate(names, start=1)}


def _write_frame(sink: Sink, frame: Frame, scene: Scene) -> tuple[Image, Annotation | None]:
    import cv2

    image = image_of(sink.photo(f"images/{frame.split}", frame, scene), frame, scene)
    if not scene.labelled:
        return image, None
    numbers, things = _category_ids(sink.dataset), set(sink.dataset.classes)
    segments = {n: Segment(n, n) for name, n in numbers.items() if name not in things}
    if scene.semantic:
        table = np.zeros(256, np.int32)
        for value, name in scene.semantic.legend.items():
            table[value] = _NO_SEGMENT if name in things else numbers.get(name, 0)
        ids = cv2.LUT(scene.semantic.values, table)
    else:
        ids = np.zeros(scene.size_hw, np.int32)
    own, issued = [], Counter[int]()
    for instance in scene.objects:
        # As in Cityscapes: the class for a crowd, and 1000 times it onwards for objects.
        number = category = numbers[instance.label]
        if not instance.crowd or number in segments:
            number = category * 1000 + issued[category]
            issued[category] += 1
        while number in segments or number >= _NO_SEGMENT:
            number = (number + 1000) % (_NO_SEGMENT - 1) + 1
        segments[number] = Segment(number, category, int(instance.crowd))
        own.append(number)
    paint_over(ids, masks := scene.masks(), own)
    found = masks_of(ids) if scene.semantic else dict(sorted(zip(own, masks, strict=True)))
    if found.pop(_NO_SEGMENT, None):
        sink.notes["frames where pixels of an object class lie in no object, and become void"] += 1
    for number, mask in found.items():
        segments[number].area = mask.area
        segments[number].bbox = tuple(map(int, mask.box))  # type: ignore[assignment]
    channels = ids.astype("<i4", copy=False).view(np.uint8).reshape(*scene.size_hw, 4)
    png = label_png(cv2.cvtColor(channels, cv2.COLOR_RGBA2RGB))
    sink.put(f"annotations/panoptic_{frame.split}/{frame.stem}.png", png)
    return image, Annotation(0, f"{frame.stem}.png", [segments[number] for number in found])


def _finish(sink: Sink, written: Sequence[tuple[Frame, tuple[Image, Annotation | None]]]) -> None:
    categories = [
        {"id": number, "name": name, "isthing": int(name in sink.dataset.classes)}
        for name, number in _category_ids(sink.dataset).items()
    ]
    for split in dict.fromkeys(frame.split for frame, _ in written):
        rows = list(enumerate(((f, *done) for f, done in written if f.split == split), start=1))
        index = index_of([(i, frame, image) for i, (frame, image, _) in rows], categories)
        index["annotations"] = [
            msgspec.structs.replace(own, image_id=i) for i, (_, _, own) in rows if own
        ]
        sink.put(f"annotations/panoptic_{split}.json", msgspec.json.encode(index))
        (sink.root / f"annotations/panoptic_{split}").mkdir(exist_ok=True)


FORMAT = Format(
    recognise,
    read,
    Writer(_write_frame, _finish, holds=frozenset({"crowds", "semantic", "origins"})),
)
