"""Counting frame by frame, so that no map is kept and any subset of frames can be scored."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from roaddata.core.errors import RoadDataError
from roaddata.core.images import LabelMap
from roaddata.core.runs import Array
from roaddata.core.scene import Scene
from roaddata.metrics.ap import CocoAp, Result, Truth
from roaddata.metrics.cityscapes_ap import Matches, match, official_scores
from roaddata.metrics.detection import detection_scores, found_counts
from roaddata.metrics.figures import TITLES, Scores, percent, ratio
from roaddata.metrics.panoptic import match_counts, pq_scores
from roaddata.metrics.semantic import confusion, iou_scores, overlap_counts

Protocol = Literal["coco", "cityscapes"]


@dataclass(frozen=True)
class Guess:
    """What is predicted for one frame, at its own size."""

    results: Sequence[Result] = ()
    semantic: LabelMap | None = None
    panoptic: Scene | None = None
    notes: Counter[str] = field(default_factory=Counter)


@dataclass
class Tally:
    """All that the scores need of one frame."""

    name: str
    truth: Truth
    notes: Counter[str]
    results: Sequence[Result] = ()
    matches: Matches | None = None
    confusion: Array | None = None
    counts: dict[str, Array] = field(default_factory=dict)  # each (K, ...), to be summed


@dataclass(frozen=True)
class Task:
    """What is scored. A kind of score that has no classes is left out."""

    instance: tuple[str, ...] = ()  # the classes of AP and the detection rate
    semantic: tuple[str, ...] = ()  # of mIoU
    panoptic: tuple[str, ...] = ()  # of PQ
    things: tuple[str, ...] = ()  # which of `panoptic` are not stuff
    not_void: tuple[str, ...] = ()  # every class of the truth's maps that is not void
    protocol: Protocol = "coco"
    max_detections: int = 100

    @property
    def needs_objects(self) -> bool:
        return bool(self.instance or self.panoptic)

    def tally(self, name: str, truth: Scene, guess: Guess) -> Tally:
        objects = [instance for instance in truth.objects if instance.label in self.instance]
        tally = Tally(name, Truth(truth.size_hw, objects), guess.notes.copy())
        if self.instance:
            tally.counts["found"] = found_counts(objects, guess.results, self.instance)
            if self.protocol == "coco":
                tally.results = guess.results
            elif all("segmentation" in result for result in guess.results):
                tally.matches = match(truth, guess.results, self.instance, self.not_void)
            else:
                raise RoadDataError("the cityscapes protocol scores masks, and these are boxes")
        # A frame that has no map, as in a merged set, says nothing of stuff: it counts for nothing.
        mapped = truth.semantic is not None
        tally.notes["frames left out of PQ and mIoU: the truth has no semantic map"] += bool(
            not mapped and (self.semantic or self.panoptic)
        )
        if self.semantic:
            tally.confusion = np.zeros((len(self.semantic), len(self.semantic) + 1), np.int64)
            if truth.semantic and guess.semantic:
                tally.confusion = confusion(truth.semantic, guess.semantic, self.semantic)
            tally.counts["overlap"] = overlap_counts(tally.confusion)
        if self.panoptic:
            tally.counts["segments"] = np.zeros((len(self.panoptic), 4))
            if mapped and guess.panoptic:
                counts = match_counts(truth, guess.panoptic, self.panoptic, self.things)
                tally.counts["segments"] = counts
        return tally


class Tallies:
    """The tallies of one split."""

    def __init__(
        self, task: Task, split: str, tallies: Iterable[Tally], notes: Counter[str]
    ) -> None:
        self.task, self.split, self.notes = task, split, notes.copy()
        self.frames: list[Tally] = []
        self.confusion = np.zeros((len(task.semantic), len(task.semantic) + 1), np.int64)
        for tally in tallies:
            if tally.confusion is not None:  # the one part that grows with the classes squared
                self.confusion += tally.confusion
                tally.confusion = None
            self.notes.update(tally.notes)
            self.frames.append(tally)
        self.coco = None
        if self.frames and task.instance and task.protocol == "coco":
            truth, results = zip(*((f.truth, f.results) for f in self.frames), strict=True)
            self.coco = CocoAp(truth, results, task.instance, task.max_detections)
            most = max(frame.counts["found"][:, 1].max() for frame in self.frames)
            self.notes[
                f"a frame has {most} objects of one class; "
                f"--max-detections is only {task.max_detections}"
            ] += int(most > task.max_detections)

    def scores(self, frames: Sequence[int] | None = None) -> Scores:
        """The scores of all frames, or of those at these positions."""
        task, frames = self.task, range(len(self.frames)) if frames is None else frames
        chosen = [self.frames[i] for i in frames]
        totals = {key: np.sum([t.counts[key] for t in chosen], axis=0) for key in chosen[0].counts}
        parts = []
        if task.panoptic:
            parts.append(pq_scores(totals["segments"], task.panoptic, task.things))
        if task.semantic:
            parts.append(iou_scores(totals["overlap"], task.semantic))
        if self.coco:
            parts.append(self.coco.scores(frames))
        elif task.instance:
            parts.append(official_scores([t.matches for t in chosen if t.matches], task.instance))
        if task.instance:
            parts.append(detection_scores(totals["found"], task.instance))
        scores: Scores = {"protocol": task.protocol, "split": self.split, "frames": len(chosen)}
        scores |= {"max_detections": task.max_detections if self.coco else None}
        scores |= dict.fromkeys(TITLES)
        per_class: Scores = {}
        for part in parts:
            for name, own in part.pop("per_class").items():
                per_class.setdefault(name, {}).update(own)
            scores |= part
        return scores | {"per_class": per_class, "notes": dict(+self.notes)}

    def details(self) -> Scores:
        """What a run's page shows: curves at IoU 0.5, the confusion matrix, each frame's score."""
        curves = {}
        if self.coco and self.coco.evaluations:
            kind = next(iter(self.coco.evaluations))
            precision = 100 * self.coco.curves(kind, range(len(self.frames)))[0][:, 0, :, 0]
            pairs = zip(self.task.instance, precision.round(2), strict=True)
            curves = {name: curve.tolist() for name, curve in pairs if not np.isnan(curve).any()}
        matrix = {"classes": list(self.task.semantic), "pixels": self.confusion.tolist()}
        return {
            "precision_recall": curves,
            "confusion": matrix if self.task.semantic else None,
            "frames": [{"name": t.name, "score": self._own_score(t)} for t in self.frames],
        }

    def _own_score(self, tally: Tally) -> float | None:
        """One frame's PQ, or else its mIoU, or else the F1 of its confident boxes."""
        if self.task.panoptic:
            return pq_scores(tally.counts["segments"], self.task.panoptic, ())["pq"]
        if self.task.semantic:
            return iou_scores(tally.counts["overlap"], self.task.semantic)["miou"]
        found, objects, results = tally.counts["found"].sum(axis=0)
        return percent(ratio(2 * found, objects + results))
