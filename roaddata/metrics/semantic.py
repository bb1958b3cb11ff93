"""IoU for each class and its mean, from one confusion matrix for the whole set."""

from collections.abc import Sequence

import numpy as np

from roaddata.core.images import LabelMap
from roaddata.core.runs import Array
from roaddata.metrics.figures import Scores, by_class, percent, ratio


def confusion(truth: LabelMap, predicted: LabelMap, classes: Sequence[str]) -> Array:
    """(K, K + 1) pixels by true and predicted class. The last column is predicted void."""
    first, second = truth.values.ravel(), predicted.values.ravel()
    # Maps are mostly long runs, so only the places where either one changes are counted.
    changes = first[1:] != first[:-1]
    changes |= second[1:] != second[:-1]
    starts = np.concatenate(([0], np.flatnonzero(changes) + 1))
    void, numbers = len(classes), {name: i for i, name in enumerate(classes)}
    rows = truth.table(numbers, void)[first[starts]].astype(np.intp)
    columns = predicted.table(numbers, void)[second[starts]]
    lengths = np.diff(starts, append=len(first))
    pixels = np.bincount(rows * (void + 1) + columns, lengths, (void + 1) ** 2)
    return pixels.reshape(void + 1, void + 1)[:void].astype(np.int64)


def overlap_counts(pixels: Array) -> Array:
    """(K, 2) intersection and union, from a `confusion`."""
    both = pixels.diagonal()
    return np.stack((both, pixels.sum(axis=1) + pixels.sum(axis=0)[:-1] - both), axis=1)


def iou_scores(counts: Array, classes: Sequence[str]) -> Scores:
    """From `overlap_counts`, summed over frames."""
    iou = ratio(*counts.T)
    return {"miou": percent(iou), "per_class": by_class(classes, {"iou": iou})}
