"""Panoptic quality (Kirillov et al., 2019), computed on runs of pixels."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from roaddata.core.runs import Array, all_run_lengths, label_runs
from roaddata.core.scene import Scene
from roaddata.metrics.figures import Scores, by_class, percent, ratio


class _Segments:
    """A scene as segments: void, then one for each class of stuff, then its objects."""

    def __init__(self, scene: Scene, classes: Sequence[str], things: Collection[str]) -> None:
        numbers = {name: i for i, name in enumerate(classes)}
        objects = [instance for instance in scene.objects if instance.label in numbers]
        self.labels = np.array([-1, *numbers.values(), *(numbers[o.label] for o in objects)])
        self.crowd = np.array([False] * (1 + len(classes)) + [o.crowd for o in objects])
        masks = [instance.mask(scene.size_hw) for instance in objects]
        self.bounds = [counts.cumsum() for counts in all_run_lengths(masks)]
        self.edges, self.stuff = np.array([0, np.prod(scene.size_hw)]), np.zeros(1, np.uint8)
        if scene.semantic:
            self.edges, values = label_runs(scene.semantic.values)
            stuff = {name: i + 1 for name, i in numbers.items() if name not in things}
            self.stuff = scene.semantic.table(stuff, default=0)[values]

    def of_pieces(self, cuts: Array) -> Array:
        """The segment between each cut and the next. A later object lies on top."""
        segments = np.repeat(self.stuff.astype(np.intp), np.diff(cuts.searchsorted(self.edges)))
        for number, bounds in enumerate(self.bounds, start=len(self.labels) - len(self.bounds)):
            at = cuts.searchsorted(bounds[: len(bounds) & ~1])  # start, end, start, end...
            if len(at):
                inside = np.repeat(np.arange(1, len(at)) & 1 == 1, np.diff(at))
                segments[at[0] : at[-1]][inside] = number
        return segments


def match_counts(
    truth: Scene, predicted: Scene, classes: Sequence[str], things: Collection[str]
) -> Array:
    """(K, 4) for one frame: the matches' summed IoU, matches, false alarms and misses."""
    truth = replace(truth, objects=[o for o in truth.objects if o.label in things])
    true, found = _Segments(truth, classes, things), _Segments(predicted, classes, things)
    cuts = np.concatenate([true.edges, found.edges, *true.bounds, *found.bounds]).astype(np.int32)
    cuts.sort()
    cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]
    pairs = true.of_pieces(cuts) * len(found.labels) + found.of_pieces(cuts)
    pairs, which = np.unique(pairs, return_inverse=True)
    shared = np.bincount(which, np.diff(cuts))
    t, f = np.divmod(pairs, len(found.labels))  # the two segments of each overlap

    def found_pixels(where: Array | slice) -> Array:
        return np.bincount(f[where], shared[where], len(found.labels))

    true_area, found_area = np.bincount(t, shared, len(true.labels)), found_pixels(slice(None))
    on_void = found_pixels(t == 0)
    alike = (true.labels[t] == found.labels[f]) & (t > 0)
    iou = ratio(shared, true_area[t] + found_area[f] - shared - on_void[f])
    match = alike & ~true.crowd[t] & (iou > 0.5)
    missed = (true_area > 0) & ~true.crowd
    false = (found_area > 0) & (on_void + found_pixels(alike & true.crowd[t]) <= found_area / 2)
    missed[0] = false[0] = missed[t[match]] = false[f[match]] = False
    matched = true.labels[t[match]]
    kinds = matched, found.labels[false], true.labels[missed]
    counts = [np.bincount(labels, minlength=len(classes)) for labels in kinds]
    return np.stack([np.bincount(matched, iou[match], len(classes)), *counts], axis=1)


def pq_scores(counts: Array, classes: Sequence[str], things: Collection[str]) -> Scores:
    """From `match_counts`, summed over frames."""
    iou, matches, false, missed = counts.T
    weight = matches + (false + missed) / 2
    sq = np.where(weight > 0, iou / np.maximum(matches, 1), np.nan)
    shares = {"pq": ratio(iou, weight), "sq": sq, "rq": ratio(matches, weight)}
    is_thing = np.array([name in things for name in classes])
    parts = {"": np.ones_like(is_thing), "_things": is_thing, "_stuff": ~is_thing}
    scores = {
        key + part: percent(values[chosen])
        for part, chosen in parts.items()
        for key, values in shares.items()
    }
    return scores | {"per_class": by_class(classes, shares)}
