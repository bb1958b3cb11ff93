"""Scoring a run, or anyone's predictions. Only the former imports torch."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from roaddata.converters.reading import Data, load
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError, blame
from roaddata.core.images import Photo
from roaddata.core.parallel import progress
from roaddata.core.selection import select, usual_classes
from roaddata.metrics.ap import Result, Scores, Truth, coco_ap, most_of_a_class, results_of
from roaddata.metrics.results import read_results

if TYPE_CHECKING:
    from roaddata.training.predictor import Predictor


def evaluate(
    predictions: str | PathLike[str],
    data: Data,
    *,
    split: str | None = None,
    max_detections: int = 100,
    device: str | None = None,
    workers: int | None = None,
) -> Scores:
    """Score a run's folder or a COCO results file on one split of `data`, by default `val`."""
    path = Path(predictions)
    if not path.exists():
        raise RoadDataError(f"{path} does not exist")
    dataset = load(data)
    # One annotation file that is named as the truth is the truth, whatever its split is called.
    one_file = any(source.is_file() for source in dataset.sources[:1])
    dataset = dataset.split(split or (dataset.splits[0] if one_file else "val"))
    if path.is_dir() or path.suffix == ".safetensors":
        from roaddata.training.predictor import Predictor

        predictor = Predictor(path, device=device, max_detections=max_detections)
        scores = score_model(predictor, dataset, workers)
        step, steps = predictor.checkpoint.step, predictor.checkpoint.plan.steps
        if step < steps:
            scores["notes"][f"the run is unfinished, at step {step} of {steps}"] = 1
        return scores
    dataset, truth = _truth(usual_classes(dataset, "five"), workers)
    results, notes = read_results(path, dataset, truth)
    with blame(path):
        return _scores(dataset, truth, results, max_detections, notes)


def score_model(predictor: "Predictor", dataset: Dataset, workers: int | None = None) -> Scores:
    """Predict every frame of one split, and score the model's own classes."""
    classes, notes = predictor.model.classes, Counter[str]()
    if tuple(classes) != dataset.classes:
        chosen = select(dataset, classes)
        notes.update(
            f"class {name!r} is not scored: the run does not know it"
            for name in usual_classes(dataset, "five").classes
            if name not in chosen.classes
        )
        dataset = chosen
    dataset, truth = _truth(dataset, workers)
    scenes = progress(predictor.stream(_photos(dataset)), len(dataset), "predicting")
    results = results_of([scene.objects for scene in scenes], classes)
    return _scores(
        replace(dataset, classes=classes), truth, results, predictor.max_detections, notes
    )


def _photos(dataset: Dataset) -> Iterator[Photo]:
    for frame in dataset.frames:
        scene = frame.load()
        if scene.photo is None:
            raise BadFile(frame.name, "the frame has labels but no photo")
        scene.photo.verify(scene.size_hw)
        yield scene.photo


def _frame_truth(frame: Frame) -> Truth | None:
    scene = frame.load()
    return Truth(scene.size_hw, scene.objects) if scene.labelled else None


def _truth(dataset: Dataset, workers: int | None) -> tuple[Dataset, list[Truth]]:
    """The labelled frames, and their objects."""
    truth = dataset.map(_frame_truth, workers=workers, title="reading the truth")
    if not any(truth):
        raise RoadDataError(
            f"the {dataset.splits[0]} split of {dataset.name} has no ground truth to score against"
        )
    frames = [frame for frame, own in zip(dataset.frames, truth, strict=True) if own]
    return replace(dataset, frames=frames), list(filter(None, truth))


def _scores(
    dataset: Dataset, truth: list[Truth], results: list[Result], limit: int, notes: Counter[str]
) -> Scores:
    if (most := most_of_a_class(truth)) > limit:
        notes[f"a frame has {most} objects of one class; --max-detections is only {limit}"] = 1
    scores = coco_ap(truth, results, dataset.classes, max_detections=limit)
    head = {"protocol": "coco", "split": dataset.splits[0], "frames": len(truth)}
    return head | {"max_detections": limit} | scores | {"notes": dict(notes)}
