"""The detection rate, which is the share of objects found, and the precision beside it."""

from collections.abc import Sequence

import numpy as np
from hotcoco import mask as one_mask
from pycocotools import mask as coco_mask

from roaddata.core.runs import Array
from roaddata.core.scene import Instance
from roaddata.metrics.ap import Result, box_score
from roaddata.metrics.figures import Scores, by_class, percent, ratio

LEAST_SCORE = LEAST_IOU = 0.5


def found_counts(
    truth: Sequence[Instance], results: Sequence[Result], classes: Sequence[str]
) -> Array:
    """(K, 3) for one frame: objects found, objects, and confident results.

    In order of score, each result takes the free object of its class that its box fits best.
    One that finds none but lies on a crowd of its class does not count.
    """
    confident = [result for result in results if box_score(result) >= LEAST_SCORE]
    confident.sort(key=box_score, reverse=True)
    true_labels = np.array([classes.index(instance.label) for instance in truth], np.intp)
    labels = np.array([result["category_id"] - 1 for result in confident], np.intp)
    crowd = np.array([instance.crowd for instance in truth], bool)
    matches: dict[int, int] = {}  # from an object to its result
    counted = np.ones(len(labels), bool)
    if confident and truth:
        boxes = [result["bbox"] for result in confident if "bbox" in result]
        if len(boxes) < len(confident):
            boxes = [one_mask.to_bbox(result["segmentation"]) for result in confident]
        true_boxes = np.array([instance.box_xywh for instance in truth], float)
        iou = coco_mask.iou(np.array(boxes, float), true_boxes, crowd.tolist())
        close = (iou >= LEAST_IOU) & (labels[:, None] == true_labels)
        rows, columns = np.nonzero(close & ~crowd)
        order, last = np.lexsort((-iou[rows, columns], rows)), -1
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            if row != last and column not in matches:
                matches[column] = last = row
        counted = ~(close & crowd).any(axis=1)
        counted[list(matches.values())] = True
    kinds = true_labels[list(matches)], true_labels[~crowd], labels[counted]
    return np.stack([np.bincount(own, minlength=len(classes)) for own in kinds], axis=1)


def detection_scores(counts: Array, classes: Sequence[str]) -> Scores:
    """From `found_counts`, summed over frames. Every object weighs the same."""

    def shares(found: Array, objects: Array, results: Array) -> dict[str, Array]:
        return {
            "detection_rate": ratio(found, objects),
            "detection_precision": ratio(found, results),
        }

    overall = {key: percent(share) for key, share in shares(*counts.sum(axis=0)).items()}
    return overall | {"per_class": by_class(classes, shares(*counts.T))}
