"""COCO instances: one JSON file for each split."""

from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from roaddata.converters import semantic_folder
from roaddata.converters.coco_index import (
    Id,
    Image,
    Index,
    Place,
    frame_of,
    image_of,
    index_of,
    is_labelme,
    json_files,
    locate,
    root_of,
)
from roaddata.converters.contract import Format, Parked, ReadOptions, Sink, Writer
from roaddata.converters.names import split_order
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError, blame
from roaddata.core.images import LabelMap
from roaddata.core.polygons import Polygons
from roaddata.core.runs import Box, Mask
from roaddata.core.scene import NO_PIXEL, Instance, Scene
from roaddata.core.segmentation import Segmentation, parse_segmentation, to_segmentation
from roaddata.core.text import parse_json, read_bytes, read_json

REPEATED_IDS = "annotation ids that were repeated or missing"
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    id: Any = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # decoded when its frame is loaded
    bbox: tuple[float, ...] | None = None
    area: int | float | None = None
    iscrowd: bool | float | None = False
    score: float | None = None
    attributes: Any = None
    keypoints: Any = None


class _File(Index):
    annotations: list[_Annotation] | None = None


@dataclass(frozen=True)
class _Context:
    place: Place
    names: Mapping[str, str]
    legend: Mapping[int, str]
    labelled: bool


def recognise(path: Path) -> bool:
    if path.is_dir():
        return bool(_index_files(path))
    with blame(path), path.open("rb") as file:
        return path.suffix.lower() == ".json" and not is_labelme(file.read(4096))


def _index_files(folder: Path) -> list[Path]:
    found = []
    for path in json_files(folder):
        if path.name.lower().startswith(_OTHER_TASKS):
            continue
        with blame(path), path.open("rb") as file:
            head = file.read(4096).removeprefix(BOM_UTF8)
            if head.lstrip()[:1] == b"[" or is_labelme(head):  # "[" begins a results file
                continue
            # One that is named like an index counts even if broken, so that it is reported.
            name = f"{path.parent.name}/{path.name}".lower()
            named = "annotations" in name or "instances" in name
            if named or b'"images"' in read_bytes(path):
                found.append(path)
    return found


def read(path: Path, options: ReadOptions) -> Dataset:
    files = [path] if path.is_file() else _index_files(path)
    root = root_of(files[0]) if files else path
    legend = semantic_folder.read_legend(root)
    frames: list[Frame] = []
    faults, sources, notes = [], [path], Counter[str]()
    classes: dict[str, None] = {}
    category_ids: dict[str, dict[int | str, str]] = {}
    listed: dict[tuple[str, str], Path] = {}
    for file in files:
        try:
            index = read_json(file, _File)
            index.check(file)
        except BadFile as fault:
            faults.append(fault)
            continue
        place = locate(file, index.images)
        if place.split == "trainval" and len(files) > 2:
            notes[f"{file.name} left out, as it repeats train and val"] += 1
            continue
        for image in index.images:
            if (other := listed.setdefault((place.split, image.file_name), file)) != file:
                raise RoadDataError(
                    f"{other} and {file} both list {image.file_name}; pass the one JSON file to use"
                )
        context = _Context(place, index.names(), legend.values, index.annotations is not None)
        by_image: dict[str, list[_Annotation]] = {str(image.id): [] for image in index.images}
        for annotation in index.annotations or ():
            if (own := by_image.get(str(annotation.image_id))) is None:
                cause = f"annotation {annotation.id}: no image has id {annotation.image_id!r}"
                faults.append(BadFile(file, cause))
            else:
                own.append(annotation)
        licences = index.licence_names()
        frames += [
            frame_of(i, place, partial(_scene, context, i, by_image[str(i.id)]), licences)
            for i in index.images
        ]
        notes += _warnings(index.annotations or [])
        classes |= dict.fromkeys(context.names.values())
        category_ids.setdefault(place.split, {}).update(
            {c.id: str(c.name) for c in index.categories}
        )
        sources += place.inputs * path.is_file()
    return legend.describe(
        Dataset(
            sorted(frames, key=split_order),
            tuple(classes),
            sources=tuple(sources),
            category_ids=category_ids,
            faults=tuple(faults),
            notes=notes,
        )
    )


def _warnings(annotations: Sequence[_Annotation]) -> Counter[str]:
    repeated = len(annotations) - len({str(annotation.id) for annotation in annotations})
    all_crowds = all(annotation.iscrowd for annotation in annotations)
    return +Counter(
        {
            REPEATED_IDS: repeated,
            "objects whose keypoints are left out": sum(bool(a.keypoints) for a in annotations),
            "annotations in a file where all are crowds, which nothing trains on; "
            "--clear-crowds makes them objects": len(annotations) * all_crowds,
        }
    )


def _scene(context: _Context, image: Image, annotations: Sequence[_Annotation]) -> Scene:
    place = context.place
    size_hw, photo = place.open(image)
    objects, dropped, notes = [], Counter[str](), Counter[str]()
    record = None
    try:
        for record in annotations:
            field = parse_json(record.segmentation, Segmentation)
            shape, short = parse_segmentation(field, size_hw)
            if short:
                notes["polygon parts of under 3 points left out"] += short
            if instance := _instance(record, context.names, shape):
                objects.append(instance)
            else:
                dropped[NO_PIXEL] += 1
    except (ValueError, TypeError, OverflowError) as error:
        raise BadFile(place.index, f"annotation {record and record.id}: {error}") from error
    semantic = None
    if context.legend and context.labelled:
        name = Path(image.file_name).with_suffix(".png")
        path = root_of(place.index) / semantic_folder.FOLDER / place.split / name
        semantic = LabelMap.from_file(path, context.legend, size_hw) if path.exists() else None
    return Scene(
        size_hw, objects, photo, semantic, labelled=context.labelled, dropped=dropped, notes=notes
    )


def _instance(
    record: _Annotation, names: Mapping[str, str], shape: Mask | Polygons | None
) -> Instance | None:
    if (label := names.get(str(record.category_id))) is None:
        raise ValueError(f"no category has id {record.category_id!r}")
    if record.bbox and len(record.bbox) != 4:
        raise ValueError(f"bbox has {len(record.bbox)} numbers, not 4")
    # The stated box and area stand where given: published scores depend on them.
    box: Box | None = record.bbox if record.bbox and min(record.bbox[2:]) > 0 else None  # type: ignore[assignment]
    area = record.area if record.area and record.area > 0 else None
    if shape and not (box and area):
        measured = Instance.of(label, shape)
        box, area = box or measured.box_xywh, area or measured.area
    if box is None:
        return None
    attributes = record.attributes if isinstance(record.attributes, dict) else None
    area = box[2] * box[3] if area is None else area
    return Instance(label, shape, box, area, bool(record.iscrowd), record.score, attributes)


def _write_frame(sink: Sink, frame: Frame, scene: Scene) -> tuple[Image, Parked | None]:
    """The image's record, and its annotations as lines of JSON that lack only their ids."""
    name = sink.photo(f"images/{frame.split}", frame, scene)
    semantic_folder.write_map(sink, frame, scene)
    records = []
    for instance in scene.objects:
        if instance.crowd and instance.shape and sink.masks == "polygons":
            counts = instance.mask(scene.size_hw).run_lengths().tolist()
            segmentation = {"size": scene.size_hw, "counts": counts}
        else:
            segmentation = to_segmentation(sink.shape(instance))
        record = {
            "category_id": sink.dataset.numbers[instance.label] + 1,
            "iscrowd": int(instance.crowd),
            "area": instance.area,
            "bbox": instance.box_xywh,
            "segmentation": segmentation,
        }
        if instance.score is not None:
            record["score"] = instance.score
        if instance.attributes:
            record["attributes"] = instance.attributes
        records.append(record)
    lines = sink.park(msgspec.json.Encoder().encode_lines(records)) if scene.labelled else None
    return image_of(name, frame, scene), lines


def _finish(sink: Sink, written: Sequence[tuple[Frame, tuple[Image, Parked | None]]]) -> None:
    legend = semantic_folder.Legend(sink.dataset.semantic_classes, sink.dataset.legend)
    semantic_folder.write_legend(sink, legend)
    (sink.root / "annotations").mkdir()
    for split in dict.fromkeys(frame.split for frame, _ in written):
        own = {n: number for number, n in sink.dataset.category_ids.get(split, {}).items()}
        categories = [
            {"id": i, "name": name} | ({"original_id": own[name]} if own.get(name, i) != i else {})
            for i, name in enumerate(sink.dataset.classes, start=1)
        ]
        rows = list(enumerate(((f, *done) for f, done in written if f.split == split), start=1))
        if unlabelled := [(i, f, image) for i, (f, image, lines) in rows if lines is None]:
            index = msgspec.json.encode(index_of(unlabelled, categories))
            sink.put(f"annotations/image_info_{split}.json", index)
        if labelled := [(i, f, image) for i, (f, image, lines) in rows if lines is not None]:
            with (sink.root / f"annotations/instances_{split}.json").open("xb") as file:
                file.write(msgspec.json.encode(index_of(labelled, categories))[:-1])
                file.write(b',"annotations":[')
                count = 0
                parked = {i: lines for i, (_, _, lines) in rows if lines}
                for i, text in zip(parked, sink.fetch(parked.values()), strict=True):
                    for line in text.splitlines():
                        count += 1
                        start = b'{"id":%d,"image_id":%d,' % (count, i)
                        file.write((b",\n" if count > 1 else b"\n") + start + line[1:])
                file.write(b"\n]}\n")


FORMAT = Format(
    recognise,
    read,
    Writer(
        _write_frame,
        _finish,
        holds=frozenset(
            {"overlaps", "empty", "boxes", "crowds", "semantic", "attributes", "origins"}
        ),
        class_set="five",
    ),
)
