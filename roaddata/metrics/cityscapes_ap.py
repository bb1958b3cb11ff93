"""The official Cityscapes instance AP, which is not COCO's. docs/scores.md lists how."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pycocotools import mask as coco_mask

from roaddata.core.runs import Array, Mask, label_runs
from roaddata.core.scene import Scene
from roaddata.metrics.ap import Result
from roaddata.metrics.figures import Scores, by_class, percent

THRESHOLDS = np.arange(0.5, 1.0, 0.05)  # as the official script writes them, to the last bit
LEAST_PIXELS = 100


@dataclass(frozen=True)
class Matches:
    """One frame's N results, at each of the T thresholds."""

    labels: Array  # (N,) positions in the classes
    scores: Array  # (N,)
    right: Array  # (N, T) bool
    counted: Array  # (N, T) bool: right, or wrong and not excused
    objects: Array  # (K,) how many there are to find


def match(
    truth: Scene, results: Sequence[Result], classes: Sequence[str], not_void: Sequence[str]
) -> Matches:
    """`not_void` names every class of the truth's semantic map that is not void."""
    objects = [instance for instance in truth.objects if instance.label in classes]
    masks = [instance.mask(truth.size_hw) for instance in objects]
    true_labels = np.array([classes.index(instance.label) for instance in objects], np.intp)
    true_areas = np.array([mask.area for mask in masks], float)
    crowd, tiny = np.array([o.crowd for o in objects], bool), true_areas < LEAST_PIXELS
    wanted = ~crowd & ~tiny

    results = sorted(results, key=lambda result: -result["score"])
    rles = [result["segmentation"] for result in results]
    areas = np.array([coco_mask.area(rle) for rle in rles], float)
    labels = np.array([result["category_id"] - 1 for result in results], np.intp)
    regions = [mask.rle for mask in (*masks, _void(truth, not_void))]
    # Against a crowd, COCO's IoU is the share of the result that lies on it.
    shares = coco_mask.iou(rles, regions, [True] * len(regions))
    pixels = np.rint(np.reshape(shares, (len(rles), len(regions))) * areas[:, None])
    shared = pixels[:, :-1] * (labels[:, None] == true_labels)
    iou = wanted * shared / np.maximum(areas[:, None] + true_areas - shared, 1)
    iou = np.pad(iou, ((0, 0), (0, 1)))  # so that a frame without objects has a best one
    best, fits = iou.argmax(axis=1), iou.max(axis=1)[:, None] > THRESHOLDS
    right = np.zeros_like(fits)
    for column in range(len(THRESHOLDS)):
        rows = np.flatnonzero(fits[:, column])
        right[rows[np.unique(best[rows], return_index=True)[1]], column] = True
    # The official script counts a tiny crowd twice.
    ignored = pixels[:, -1] + shared @ crowd + shared @ tiny
    excused = (ignored / np.maximum(areas, 1))[:, None] > THRESHOLDS
    counted = (fits | ~excused) & (areas > 0)[:, None]
    scores = np.array([result["score"] for result in results], float)
    to_find = np.bincount(true_labels[wanted], minlength=len(classes))
    return Matches(labels, scores, right, counted, to_find)


def _void(truth: Scene, not_void: Sequence[str]) -> Mask:
    if truth.semantic is None:
        return truth.void or Mask.union([], truth.size_hw)
    edges, values = label_runs(truth.semantic.values)
    is_void = truth.semantic.table(dict.fromkeys(not_void, 0), default=1)[values]
    void = Mask.from_bounds(
        edges[np.flatnonzero(np.diff(is_void, prepend=0, append=0))], truth.size_hw
    )
    # Officially a caravan or trailer is void only where it has no instance id.
    others = [
        o.mask(truth.size_hw) for o in truth.objects if o.label not in not_void and not o.crowd
    ]
    return void.without(Mask.union(others, truth.size_hw)) if others else void


def official_scores(frames: Sequence[Matches], classes: Sequence[str]) -> Scores:
    """The area under each whole precision-recall curve, by the trapezoid rule."""
    scores = np.concatenate([frame.scores for frame in frames])
    order = np.argsort(-scores)
    labels, right, counted = (
        np.concatenate([getattr(frame, field) for frame in frames])[order]
        for field in ("labels", "right", "counted")
    )
    scores, objects = scores[order], np.sum([frame.objects for frame in frames], axis=0)
    ap = np.full((len(classes), len(THRESHOLDS)), np.nan)
    for label in np.flatnonzero(objects):
        own = np.flatnonzero(labels == label)
        for column in range(len(THRESHOLDS)):
            rows = own[counted[own, column]]
            ends = np.flatnonzero(np.diff(scores[rows], append=-np.inf))  # of each tie
            found = right[rows, column].cumsum()[ends]
            precision, recall = (
                np.append(1, found / (ends + 1)),
                np.append(0, found / objects[label]),
            )
            ap[label, column] = np.trapezoid(precision, recall)
    shares = {"mask_ap": ap, "mask_ap50": ap[:, 0]}
    overall = {key: percent(share) for key, share in (shares | {"mask_ap75": ap[:, 5]}).items()}
    return overall | {"per_class": by_class(classes, shares)}
