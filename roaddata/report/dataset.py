"""The page of a dataset. Every frame is counted, and the page's size does not follow them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from roaddata.converters.checking import check
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFiles
from roaddata.core.runs import Array, Size
from roaddata.core.selection import usual_classes
from roaddata.report.charts import log_histogram
from roaddata.report.gallery import gallery
from roaddata.report.maps import heat_picture
from roaddata.report.overlay import class_colour, fitted, resized
from roaddata.report.page import jpeg, render

_CELLS = 48  # a side of the grid on which places are counted
_MOST_PLACES = 24
_COCO_SIDES = (32, 96)


@dataclass(frozen=True)
class _Counted:
    """One frame."""

    size_hw: Size
    labelled: bool
    crowds: int
    objects: Array  # (N, 6): class, area, and the box's x0, y0, x1, y1 as shares of the frame
    pixels: Array | None  # (K,) of each semantic class
    cells: Array | None  # (_CELLS, _CELLS) positions in the semantic classes


def dataset_page(dataset: Dataset, workers: int | None = None) -> str:
    findings = check(dataset, workers=workers).findings
    dataset = usual_classes(dataset, "all")
    count = partial(_count, dataset.numbers, dataset.semantic_classes)
    counted, faults = dataset.survey(count, workers=workers, title="counting")
    if not counted:
        raise BadFiles(faults)
    frames = [own for _, own in counted]
    splits = {s: [own for frame, own in counted if frame.split == s] for s in dataset.splits}
    objects = np.concatenate([own.objects for own in frames])
    shapes = Counter(own.size_hw for own in frames)
    (height, width), _ = shapes.most_common(1)[0]
    shown = [frame for frame, own in counted if own.labelled] or [frame for frame, _ in counted]
    items, paste_note = gallery(replace(dataset, frames=shown), workers)
    layers = {name for item in items for v, own in item.versions.items() for name in (v, *own)}
    facts = {
        "format": dataset.format,
        "frames": len(frames),
        "splits": ", ".join(f"{len(own):,} {split}" for split, own in splits.items()),
        "unlabelled": sum(not own.labelled for own in frames) or None,
        "bad files": len(faults) or None,
        "objects": len(objects) if dataset.classes else None,
        "crowds": sum(own.crowds for own in frames) or None,
        "image size": f"{width}x{height}" + f" and {len(shapes) - 1:,} others" * (len(shapes) > 1),
    }
    return render(
        "dataset.html",
        title=dataset.sources[0].resolve().name if dataset.sources else "Dataset",
        facts=facts,
        findings=findings,
        balance=_balance(dataset, splits),
        sizes=_sizes(dataset.classes, objects) if len(objects) else None,
        places=_places(dataset, frames, objects, fitted((height, width), 256)),
        gallery=items,
        has={name: name in layers for name in ("nearest", "pasted")},
        paste_note=paste_note * ("pasted" in layers),
        colours={name: f"rgb{class_colour(name)}" for name in dataset.semantic_classes},
    )


def _count(numbers: dict[str, int], semantic_classes: Sequence[str], frame: Frame) -> _Counted:
    scene, pixels, cells = frame.load(), None, None
    rows = [(numbers[o.label], o.area, *o.box_xywh) for o in scene.objects if not o.crowd]
    objects = np.array(rows, float).reshape(-1, 6)
    objects[:, 4:] += objects[:, 2:4]
    objects[:, 2:] /= scene.size_hw[::-1] * 2
    if scene.semantic and scene.labelled:
        indices = scene.semantic.indices(semantic_classes)
        pixels = cv2.calcHist([indices], [0], None, [256], [0, 256]).ravel()
        pixels = pixels[: len(semantic_classes)].astype(np.int64)
        cells = cv2.resize(indices, (_CELLS, _CELLS), interpolation=cv2.INTER_NEAREST_EXACT)
    crowds = len(scene.objects) - len(rows)
    return _Counted(scene.size_hw, scene.labelled, crowds, objects, pixels, cells)


def _balance(dataset: Dataset, splits: dict[str, list[_Counted]]) -> list[dict[str, Any]]:
    """Objects, and shares of the labelled pixels, with a row a class and a column a split."""
    objects, pixels = {}, {}
    for split, frames in splits.items():
        if not any(own.labelled for own in frames):
            continue
        numbers = np.concatenate([own.objects[:, 0] for own in frames]).astype(int)
        objects[split] = np.bincount(numbers, minlength=len(dataset.classes))
        if maps := [own.pixels for own in frames if own.pixels is not None]:
            pixels[split] = 100 * np.sum(maps, axis=0) / max(np.sum(maps), 1)
    tables = []
    for title, names, columns, form in (
        ("Objects", dataset.classes, objects, "{:,}"),
        ("Share of the labelled pixels", dataset.semantic_classes, pixels, "{:.2f}%"),
    ):
        if names and columns:
            values = np.transpose(list(columns.values()))
            rows = [[name, *map(form.format, own)] for name, own in zip(names, values, strict=True)]
            bars = (values.sum(axis=1) / (values.sum(axis=1).max() or 1)).tolist()
            tables += [{"title": title, "header": ["class", *columns], "rows": rows, "bars": bars}]
    return tables


def _sizes(classes: Sequence[str], objects: Array) -> dict[str, Any]:
    sides, rows = np.sqrt(objects[:, 1].clip(1)), []
    for number, name in enumerate(classes):
        if len(own := sides[objects[:, 0] == number]):
            kinds = np.bincount(np.digitize(own, _COCO_SIDES, right=True), minlength=3)
            rows.append([name, *kinds.tolist(), round(np.median(own))])
    chart = log_histogram("All objects", sides, _COCO_SIDES, "size in pixels")
    return {"chart": chart, "header": ["class", "small", "medium", "large", "median"], "rows": rows}


def _places(
    dataset: Dataset, frames: Sequence[_Counted], objects: Array, size_hw: Size
) -> dict[str, bytes]:
    """For the commonest classes, how often their boxes or else their pixels cover each cell."""
    covered = {}
    centres = (np.arange(_CELLS) + 0.5) / _CELLS
    for number, _ in Counter(objects[:, 0].astype(int).tolist()).most_common(_MOST_PLACES):
        boxes = objects[objects[:, 0] == number, 2:, None]
        across, down = (
            (abs(centres - (low + high) / 2) <= (high - low + 1 / _CELLS) / 2).astype(np.float32)
            for low, high in ((boxes[:, 0], boxes[:, 2]), (boxes[:, 1], boxes[:, 3]))
        )
        covered[dataset.classes[number]] = down.T @ across
    if cells := [own.cells for own in frames if own.cells is not None]:
        stacked = np.stack(cells)
        for number, name in enumerate(dataset.semantic_classes[:_MOST_PLACES]):
            if name not in covered and (counts := (stacked == number).sum(axis=0)).any():
                covered[name] = counts
    return {name: jpeg(resized(heat_picture(own), size_hw)) for name, own in covered.items()}
