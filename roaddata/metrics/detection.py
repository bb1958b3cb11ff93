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
    true_labels = [classes.index(instance.label) for instance in truth]
    labels = [result["category_id"] - 1 for result in confident]
    crowd = [instance.crowd for instance in truth]
    matches, on_crowds = dict[int, int](), set[int]()  # `matches`: from an object to its result
    if confident and truth:
        boxes = [result["bbox"] for result in confident if "bbox" in result]
        if len(boxes) < len(confident):
            boxes = [one_mask.to_bbox(result["segmentation"]) for result in confident]
        true_boxes = np.array([instance.box_xywh for instance in truth], float)
        iou = coco_mask.iou(np.array(boxes, float), true_boxes, crowd)
        rows, columns = (iou >= LEAST_IOU).nonzero()
        order, last = np.lexsort((-iou[rows, columns], rows)), -1
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            if labels[row] != true_labels[column]:
                continue
            if crowd[column]:
                on_crowds.add(row)
            elif row != last and column not in matches:
                matches[column] = last = row
    uncounted = on_crowds.difference(matches.values())
    cells = [3 * true_labels[column] for column in matches]
    cells += [3 * label + 1 for label, own in zip(true_labels, crowd, strict=True) if not own]
    cells += [3 * label + 2 for row, label in enumerate(labels) if row not in uncounted]
    return np.bincount(np.array(cells, np.intp), minlength=3 * len(classes)).reshape(-1, 3)


def detection_scores(counts: Array, classes: Sequence[str]) -> Scores:
    """From `found_counts`, summed over frames. Every object weighs the same."""

    def shares(found: Array, objects: Array, results: Array) -> dict[str, Array]:
        return {
            "detection_rate": ratio(found, objects),
            "detection_precision": ratio(found, results),
        }

    overall = {key: percent(share) for key, share in shares(*counts.sum(axis=0)).items()}
    return overall | {"per_class": by_class(classes, shares(*counts.T))}
