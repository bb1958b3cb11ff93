"""COCO box and mask AP. hotcoco does the matching.

Its threads do not survive a fork, so code that runs in the workers must not evaluate with it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np

from roaddata.core.runs import Array, Size
from roaddata.core.scene import Instance
from roaddata.core.segmentation import to_segmentation
from roaddata.metrics.figures import Scores, by_class, percent

# COCO's results form, with masks as compressed RLE. `category_id` is a position in the classes,
# from 1. `box_score`, where there is one, ranks the box in place of `score`.
Result = dict[str, Any]
_BANDS = ("", "_small", "_medium", "_large")


@dataclass(frozen=True)
class Truth:
    """One frame's ground truth."""

    size_hw: Size
    objects: Sequence[Instance]


def results_of(objects: Iterable[Instance], size_hw: Size, classes: Sequence[str]) -> list[Result]:
    """One frame's scored objects of these classes, as results."""
    numbers = {name: i for i, name in enumerate(classes, start=1)}
    return [
        {"category_id": numbers[o.label], "score": o.score, "bbox": o.box_xywh}
        | ({"segmentation": o.mask(size_hw).rle} if o.shape else {})
        | {key: value for key, value in (o.attributes or {}).items() if key == "box_score"}
        for o in objects
        if o.label in numbers
    ]


def box_score(result: Result) -> float:
    return result["box_score" if "box_score" in result else "score"]


class CocoAp:
    """Matches each frame's results to its truth. `limit` counts for each frame and class."""

    def __init__(
        self,
        truth: Sequence[Truth],
        results: Sequence[Sequence[Result]],
        classes: Sequence[str],
        limit: int,
    ) -> None:
        self.classes, self.limits = classes, [min(1, limit), min(10, limit), limit]
        self.frames = len(truth)
        shaped = [o.shape is not None for frame in truth for o in frame.objects]
        reference = _reference(truth, classes, boxes_ignored=False)
        masks = _loaded(reference, results, "segmentation")
        boxes = _loaded(reference, results, "bbox") or masks
        self.evaluations = {}
        if masks is not None and any(shaped):
            expected = reference if all(shaped) else _reference(truth, classes, boxes_ignored=True)
            self.evaluations["mask"] = hotcoco.COCOeval(expected, masks, "segm")
        if boxes is not None:
            self.evaluations["box"] = hotcoco.COCOeval(reference, boxes, "bbox")

    def curves(self, kind: str, frames: Sequence[int]) -> tuple[Array, Array]:
        """Precision (class, IoU, recall, size) and recall (class, IoU, size, limit), or NaN."""
        if (evaluation := self.evaluations.get(kind)) is None:
            shape = len(self.classes), 10, 4
            return np.full((*shape, 4), np.nan), np.full((*shape, 3), np.nan)
        distinct = sorted(set(self.limits))
        evaluation.params.max_dets = distinct
        evaluation.params.img_ids = [frame + 1 for frame in frames]
        evaluation.evaluate()
        evaluation.accumulate()
        curves: Any = evaluation.eval
        precision = np.moveaxis(np.asarray(curves["precision"])[..., -1], 2, 0)
        recall = np.asarray(curves["recall"])[..., [distinct.index(n) for n in self.limits]]
        recall = np.moveaxis(recall, 1, 0)
        return np.where(precision < 0, np.nan, precision), np.where(recall < 0, np.nan, recall)

    def scores(self, frames: Sequence[int]) -> Scores:
        """AP and AR on these frames: overall, by size and by class."""
        shares, per_class = dict[str, Array](), dict[str, Array]()
        for kind in ("mask", "box"):
            precision, recall = self.curves(kind, frames)
            per_class |= {f"{kind}_ap": precision[..., 0], f"{kind}_ap50": precision[:, 0, :, 0]}
            shares |= {f"{kind}_ap{band}": precision[..., i] for i, band in enumerate(_BANDS)}
            shares |= {f"{kind}_ap{n}": precision[:, i, :, 0] for i, n in ((0, 50), (5, 75))}
            shares |= {f"{kind}_ar{n}": recall[:, :, 0, i] for i, n in enumerate((1, 10))}
            shares |= {f"{kind}_ar{band}": recall[:, :, i, -1] for i, band in enumerate(_BANDS)}
        overall = {key: percent(share) for key, share in shares.items()}
        return overall | {"per_class": by_class(self.classes, per_class)}


def _loaded(
    reference: hotcoco.COCO, frames: Sequence[Sequence[Result]], key: str
) -> hotcoco.COCO | None:
    """Only masks or only boxes, so that each sets its own size band. None if a result lacks it."""
    rank = "box_score" if key == "bbox" else "score"
    try:
        results = [
            {
                "image_id": i,
                "category_id": result["category_id"],
                "score": result.get(rank, result["score"]),
                key: result[key],
            }
            for i, own in enumerate(frames, start=1)
            for result in own
        ]
    except KeyError:
        return None
    return reference.load_res(results)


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
