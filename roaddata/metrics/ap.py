"""COCO box and mask AP. hotcoco does the matching."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np

from roaddata.core.runs import Array, Size
from roaddata.core.scene import Instance
from roaddata.core.segmentation import to_segmentation

Scores = dict[str, Any]
# COCO's results form. `image_id` and `category_id` are positions in the truth, from 1.
Result = dict[str, Any]
_BANDS = ("", "_small", "_medium", "_large")


@dataclass(frozen=True)
class Truth:
    """One frame's ground truth."""

    size_hw: Size
    objects: Sequence[Instance]


def results_of(frames: Sequence[Sequence[Instance]], classes: Sequence[str]) -> list[Result]:
    """Each frame's scored objects as results."""
    numbers = {name: i for i, name in enumerate(classes, start=1)}
    return [
        {"image_id": i, "category_id": numbers[o.label], "score": o.score, "bbox": o.box_xywh}
        | ({"segmentation": to_segmentation(o.shape)} if o.shape else {})
        for i, objects in enumerate(frames, start=1)
        for o in objects
    ]


def coco_ap(
    truth: Sequence[Truth],
    results: Sequence[Result],
    classes: Sequence[str],
    *,
    max_detections: int = 100,
) -> Scores:
    """AP and AR overall, by size and by class. `max_detections` counts per frame and class."""
    shaped = [o.shape is not None for frame in truth for o in frame.objects]
    reference = _reference(truth, classes, boxes_ignored=False)
    masks = boxes = None
    if all("segmentation" in result for result in results):
        # Without their boxes, since a box's area would set the size band of its mask.
        masks = boxes = reference.load_res([_without(result, "bbox") for result in results])
    if all("bbox" in result for result in results):
        boxes = reference.load_res([_without(result, "segmentation") for result in results])
    pairs = {"mask": (reference, masks if any(shaped) else None), "box": (reference, boxes)}
    if any(shaped) and not all(shaped):
        pairs["mask"] = _reference(truth, classes, boxes_ignored=True), masks

    scores: Scores = {}
    per_class: Scores = {name: {} for name in classes}
    for kind, (expected, found) in pairs.items():
        precision, recall = _curves(expected, found, kind, len(classes), max_detections)
        scores[f"{kind}_ap"] = _mean(precision[..., 0])
        scores[f"{kind}_ap50"] = _mean(precision[0, ..., 0])
        scores[f"{kind}_ap75"] = _mean(precision[5, ..., 0])
        scores |= {f"{kind}_ap{b}": _mean(precision[..., i]) for i, b in enumerate(_BANDS) if b}
        scores |= {f"{kind}_ar{n}": _mean(recall[:, :, 0, i]) for i, n in enumerate((1, 10))}
        scores |= {f"{kind}_ar{b}": _mean(recall[:, :, i, -1]) for i, b in enumerate(_BANDS)}
        for i, name in enumerate(classes):
            per_class[name][f"{kind}_ap"] = _mean(precision[:, :, i, 0])
            per_class[name][f"{kind}_ap50"] = _mean(precision[0, :, i, 0])
    return scores | {"per_class": per_class}


def most_of_a_class(truth: Sequence[Truth]) -> int:
    """The largest number of objects of one class in one frame."""
    counts = (Counter(o.label for o in frame.objects if not o.crowd) for frame in truth)
    return max((max(count.values(), default=0) for count in counts), default=0)


def _without(result: Result, key: str) -> Result:
    if key in result:
        result = result.copy()
        del result[key]
    return result


def _reference(truth: Sequence[Truth], classes: Sequence[str], boxes_ignored: bool) -> hotcoco.COCO:
    numbers = {name: i for i, name in enumerate(classes, start=1)}
    images, annotations = [], list[dict[str, Any]]()
    for i, frame in enumerate(truth, start=1):
        images.append({"id": i, "height": frame.size_hw[0], "width": frame.size_hw[1]})
        for instance in frame.objects:
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": i,
                    "category_id": numbers[instance.label],
                    "iscrowd": int(instance.crowd or (boxes_ignored and instance.shape is None)),
                    "area": instance.area,
                    "bbox": instance.box_xywh,
                    "segmentation": to_segmentation(instance.shape or instance.mask(frame.size_hw)),
                }
            )
    categories = [{"id": i, "name": name} for name, i in numbers.items()]
    return hotcoco.COCO({"images": images, "annotations": annotations, "categories": categories})


def _curves(
    expected: hotcoco.COCO, found: hotcoco.COCO | None, kind: str, classes: int, limit: int
) -> tuple[Array, Array]:
    """Precision (IoU, recall, class, size) and recall (IoU, class, size, limit); -1: undefined."""
    if found is None:
        return np.full((10, 1, classes, 4), -1.0), np.full((10, classes, 4, 3), -1.0)
    limits = [min(1, limit), min(10, limit), limit]
    evaluation = hotcoco.COCOeval(expected, found, "segm" if kind == "mask" else "bbox")
    distinct = sorted(set(limits))
    evaluation.params.max_dets = distinct
    evaluation.evaluate()
    evaluation.accumulate()
    curves: Any = evaluation.eval
    recall = np.asarray(curves["recall"])[..., [distinct.index(n) for n in limits]]
    return np.asarray(curves["precision"])[..., -1], recall


def _mean(values: Array) -> float | None:
    defined = values[values >= 0]
    return 100 * float(defined.mean()) if defined.size else None
