"""Scoring a run, or anyone's predictions. Only the former imports torch."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roaddata.converters import panoptic
from roaddata.converters.reading import Data, load, recognise
from roaddata.core.classes import class_key
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, BadFiles, RoadDataError, blame
from roaddata.core.images import Photo
from roaddata.core.output import RECORD
from roaddata.core.parallel import parallel_map, progress
from roaddata.core.scene import Scene
from roaddata.core.selection import select, usual_classes
from roaddata.core.text import read_bytes
from roaddata.metrics import predictions as files
from roaddata.metrics.ap import results_of
from roaddata.metrics.figures import Scores
from roaddata.metrics.intervals import Sample, compare_runs
from roaddata.metrics.pairing import Predictions, Reader
from roaddata.metrics.results import read_results
from roaddata.metrics.tally import Guess, Protocol, Tallies, Tally, Task

if TYPE_CHECKING:
    from roaddata.training.predictor import Predictor
    from roaddata.training.team import Team

_CROWDED = "frames with more objects than the {} that a run predicts; see --max-detections"


def evaluate(
    predictions: str | PathLike[str],
    data: Data,
    *,
    against: str | PathLike[str] | None = None,
    split: str | None = None,
    protocol: Protocol | None = None,
    values: files.Values | None = None,
    max_detections: int = 100,
    device: str | None = None,
    workers: int | None = None,
) -> Scores:
    """Score a run's folder or prediction files on one split of `data`, by default `val`.

    With `against`, another run or other files, the scores also hold each difference from it.
    """
    dataset = scored_split(data, split)
    options: dict[str, Any] = {"values": values, "max_detections": max_detections}
    options |= {"device": device, "workers": workers}
    ours = tally(Path(predictions), dataset, protocol=protocol, **options)
    if against is None:
        return ours.scores()
    theirs = tally(Path(against), dataset, protocol=ours.task.protocol, **options)
    first, second = Sample.of(ours), Sample.of(theirs)
    other = {"path": str(against), "scores": second.scores}
    return first.scores | {"against": other | {"differences": compare_runs(first, second)}}


def scored_split(data: Data, split: str | None) -> Dataset:
    dataset = load(data)
    # One annotation file that is named as the truth is the truth, whatever its split is called.
    one_file = len(dataset.splits) == 1 and any(source.is_file() for source in dataset.sources[:1])
    return dataset.split(split or (dataset.splits[0] if one_file else "val"))


def tally(
    path: Path,
    dataset: Dataset,
    *,
    protocol: Protocol | None = None,
    values: files.Values | None = None,
    max_detections: int = 100,
    device: str | None = None,
    workers: int | None = None,
) -> Tallies:
    """Count a run's or some files' predictions against every labelled frame of one split."""
    if not path.exists():
        raise RoadDataError(f"{path} does not exist")
    if protocol not in (None, "coco", "cityscapes") or values not in (None, "stored", "index"):
        raise RoadDataError("protocol must be coco or cityscapes, and values stored or index")
    if path.suffix == ".safetensors" or any(path.glob("*.safetensors")):
        from roaddata.training.predictor import Predictor

        predictor = Predictor(path, device=device, max_detections=max_detections)
        tallies = tally_model(predictor, dataset, protocol or "coco")
        step, steps = predictor.checkpoint.step, predictor.checkpoint.plan.steps
        tallies.notes[f"the run is unfinished, at step {step} of {steps}"] = int(step < steps)
        return tallies

    dataset = _by_id(dataset)
    lists = files.paired_files(path, ".txt", dataset) if not (path / RECORD).exists() else {}
    protocol = protocol or ("cityscapes" if lists else "coco")
    classes = usual_classes(dataset, "things" if protocol == "cityscapes" else "five").classes
    if lists:
        found = files.read_mask_lists(path, lists, dataset, classes)
    else:
        found = _read(path, dataset, classes, values)
    dataset, task, notes = _task(found, dataset, protocol, max_detections)
    if dataset.format == task.protocol == "coco" and not (lists or task.semantic or task.panoptic):
        workers = workers or 1  # no image is decoded, and sending masks back would cost more
    pairs = list(zip(dataset.frames, found.readers, strict=True))
    outcomes = parallel_map(partial(_tally_files, task), pairs, workers=workers, title="scoring")
    return _gathered(task, dataset, outcomes, notes)


def _by_id(dataset: Dataset) -> Dataset:
    """In COCO's AP, results with equal scores rank by their image's id."""
    if not all(isinstance(frame.id, int) for frame in dataset.frames):
        return dataset
    return replace(dataset, frames=sorted(dataset.frames, key=lambda frame: frame.id or 0))


def _read(
    path: Path, dataset: Dataset, classes: tuple[str, ...], values: files.Values | None
) -> Predictions:
    if path.is_dir():
        if (path / RECORD).is_file() or recognise(path) not in (None, "masks"):
            return files.read_dataset(load(path), dataset)
        return files.read_label_images(path, dataset, values)
    with blame(path), path.open("rb") as file:
        start = file.read(1024).lstrip(b"\xef\xbb\xbf \t\r\n")
        text = read_bytes(path) if start.startswith(b"{") else b""
    if b'"segments_info"' in text:
        things, pngs = usual_classes(dataset, "things").classes, panoptic.png_folder(path)
        return files.read_panoptic(path, dataset, things, partial(panoptic.read_segments, pngs))
    if b'"images"' in text:
        return files.read_dataset(load(path, "coco"), dataset)
    return read_results(path, dataset, classes)


def _tally_files(task: Task, pair: tuple[Frame, Reader]) -> Tally | None:
    frame, read = pair
    truth = frame.load(objects=task.needs_objects)
    return task.tally(frame.name, truth, read(truth.size_hw)) if truth.labelled else None


def score_model(
    predictor: "Predictor", dataset: Dataset, *, details: bool = False, team: "Team | None" = None
) -> Scores:
    """Predict every frame of one split, and score the model's own classes."""
    tallies = tally_model(predictor, dataset, team=team)
    return tallies.scores() | ({"details": tallies.details()} if details else {})


def tally_model(
    predictor: "Predictor",
    dataset: Dataset,
    protocol: Protocol = "coco",
    team: "Team | None" = None,
) -> Tallies:
    """Each process of a `team` predicts its share of the frames, and all get the whole."""
    classes, semantic = tuple(predictor.model.classes), tuple(predictor.model.semantic_classes)
    kinds = bool(classes), bool(semantic), bool(classes and semantic)
    found = Predictions(classes, semantic, *kinds)
    dataset, task, notes = _task(found, _by_id(dataset), protocol, predictor.max_detections)
    frames = team.share(dataset.frames) if team else dataset.frames
    faults, limit = list[BadFile](), predictor.max_detections
    waiting: deque[tuple[str, Scene]] = deque()  # the truth of the frames in the current batch

    def photos() -> Iterator[Photo]:
        for frame in progress(iter(frames), len(frames), "predicting"):
            try:
                if (truth := frame.load(objects=task.needs_objects)).labelled:
                    if truth.photo is None:
                        raise BadFile(frame.name, "the frame has labels but no photo")
                    truth.photo.verify(truth.size_hw)
                    if not faults:  # after one, the rest are only checked
                        waiting.append((frame.name, truth))
                        yield truth.photo
            except BadFile as fault:
                faults.append(fault)

    def tallies() -> Iterator[Tally | BadFile]:
        for scene in predictor.stream(photos()):
            results = results_of(scene.objects, scene.size_hw, classes)
            name, truth = waiting.popleft()
            crowded = sum(o.label in task.instance for o in truth.objects) > limit
            notes = Counter([_CROWDED.format(limit)] * crowded)
            yield task.tally(
                name, truth, Guess(results, scene.semantic, scene.panoptic, notes=notes)
            )
        yield from faults

    outcomes = chain(*team.gathered(list(tallies()))) if team and team.size > 1 else tallies()
    return _gathered(task, dataset, outcomes, notes)


def _task(
    found: Predictions, dataset: Dataset, protocol: Protocol, max_detections: int
) -> tuple[Dataset, Task, Counter[str]]:
    """The truth in the predictions' spelling, and the scores that both sides allow."""
    known = {class_key(name): name for name in (*found.classes, *found.semantic_classes)}
    names = (*dataset.classes, *dataset.legend.values())
    dataset = select(
        dataset, None, {n: known[k] for n in names if known.get(k := class_key(n), n) != n}
    )
    notes = found.notes.copy()
    instance = found.classes * (found.instance and bool(dataset.classes))
    if instance:
        select(dataset, instance)  # refuses names that are absent, or that look mistyped
    semantic = tuple(name for name in found.semantic_classes if name in dataset.semantic_classes)
    things = tuple(name for name in found.classes if name in dataset.classes)
    stuff = tuple(name for name in semantic if name not in found.classes)
    segmented = tuple(n for n in dict.fromkeys(semantic + things) if n in things + stuff)
    task = Task(
        instance,
        semantic * found.semantic,
        segmented * (found.panoptic and bool(semantic)),
        things,
        dataset.semantic_classes,
        protocol,
        max_detections,
    )
    if not (task.instance or task.semantic or task.panoptic):
        wanted = "semantic maps of the predicted classes" if found.semantic_classes else "objects"
        wanted = wanted if found.classes or found.semantic_classes else "labels of that kind"
        raise RoadDataError(f"{dataset.name} has no {wanted} to score against")
    expected = usual_classes(dataset, "things" if protocol == "cityscapes" else "five").classes
    expected = expected * bool(instance) + dataset.semantic_classes * bool(semantic)
    for name in dict.fromkeys(expected):
        notes[f"class {name!r} is not scored: it is not predicted"] += name not in known.values()
    for name in known.values():
        notes[f"class {name!r} is not scored: the truth lacks it"] += name not in things + semantic
    return dataset, task, notes


def _gathered(
    task: Task, dataset: Dataset, outcomes: Iterator[Tally | BadFile | None], notes: Counter[str]
) -> Tallies:
    faults = list(dataset.faults)

    def sound() -> Iterator[Tally]:
        for outcome in outcomes:
            if isinstance(outcome, BadFile):
                faults.append(outcome)
            elif outcome:
                yield outcome
        if faults:
            raise BadFiles(faults, "Nothing was scored.")

    tallies = Tallies(task, dataset.splits[0], sound(), notes)
    if not tallies.frames:
        raise RoadDataError(
            f"the {dataset.splits[0]} split of {dataset.name} has no ground truth to score against"
        )
    tallies.notes["frames left out: they have no ground truth"] = len(dataset) - len(tallies.frames)
    return tallies
