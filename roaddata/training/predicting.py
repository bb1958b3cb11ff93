"""`predict`: a photo, a folder or a video to overlays and labels, one frame at a time."""

import pickle
import shutil
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import msgspec

from roaddata.converters.formats import TARGETS
from roaddata.converters.names import files_below
from roaddata.converters.writing import save
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, BadFiles, RoadDataError
from roaddata.core.images import PHOTO_SUFFIXES, LabelMap, Photo
from roaddata.core.names import with_distinct_names
from roaddata.core.output import RECORD, seal, staged
from roaddata.core.parallel import parallel_map, progress, spread
from roaddata.core.png import label_png
from roaddata.core.runs import Array
from roaddata.core.scene import Scene
from roaddata.core.sequences import frame_name
from roaddata.core.video import VIDEO_SUFFIXES, Video
from roaddata.report.overlay import overlay
from roaddata.training import checkpoint
from roaddata.training.checkpoint import Plan
from roaddata.training.predictor import Predicted, Predictor
from roaddata.training.prelabels import editable

_LEAST_SCORE = 0.3
_CHUNK = 16  # photos that a worker takes at once


def predict(
    run: str | PathLike[str],
    source: str | PathLike[str],
    out: str | PathLike[str],
    to: str | None = None,
    *,
    threshold: float | None = None,
    overlays: bool = True,
    skip_bad: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write `out/overlays` and, with `to`, a dataset of that format. Returns the summary.

    Objects that score under `threshold`, 0.3 by default, are left out; but COCO, which keeps the
    scores, gets all of them unless a threshold is given. `options` are those of `Predictor`.
    """
    run, source = Path(run), Path(source).absolute()
    if to is not None and to not in TARGETS:
        raise RoadDataError(f"cannot write {to!r}; the targets are {', '.join(TARGETS)}")
    if to is None and not overlays:
        raise RoadDataError("without overlays there is nothing to write; give --to")
    with staged(Path(out), (source, run), overwrite=overwrite) as root:
        job = _Job(run.absolute(), options, root, to, threshold, overlays)
        plan, faults = checkpoint.load(checkpoint.weights_of(run))[0].plan, list[BadFile]()
        if to:  # refuses classes that the format cannot hold, before the slow part
            TARGETS[to].prepare(job.labels([], plan))
        for folder in [job.spool] * bool(to) + [root / "overlays"] * overlays:
            folder.mkdir()
        if source.suffix.lower() in VIDEO_SUFFIXES and source.is_file():
            outcomes = job.video(Video(source))
        else:
            outcomes = job.photos(source, skip_bad)
        frames, found, count = [], Counter[str](), 0
        for outcome in outcomes:
            if isinstance(outcome, BadFile):
                faults.append(outcome)
            else:
                count += 1
                found.update(outcome.labels)
                frames += [outcome.frame] * bool(to)
        if faults and not (skip_bad and count):
            raise BadFiles(faults, "Nothing was written. --skip-bad writes the rest.")
        summary = {
            "run": str(run.absolute()),
            "sources": [str(source)],
            "frames": count,
            "found": {name: found[name] for name in plan.classes},
            "skipped": list(map(str, faults)),
        }
        summary = (job.write_labels(frames, plan) if to else {}) | summary
        seal(root, summary)
    return summary


class _Kept(NamedTuple):
    frame: Frame  # its labels wait in a file, so that memory does not grow with the input
    labels: list[str]  # of the objects that are sure


@dataclass(frozen=True)
class _Job:
    run: Path
    options: dict[str, Any]
    root: Path
    to: str | None
    threshold: float | None
    overlays: bool

    @cached_property
    def predictor(self) -> Predictor:
        usual: dict[str, Any] = {"least_score": 0 if self.keeps_all else self.least}
        return Predictor(self.run, **usual | self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the predictor: each worker of a cluster makes one for its own device."""
        return _Job, tuple(getattr(self, own.name) for own in fields(self))

    @property
    def spool(self) -> Path:
        return self.root / ".spool"

    @property
    def keeps_all(self) -> bool:
        """AP is scored on the unsure objects too."""
        return self.to == "coco" and self.threshold is None

    @property
    def least(self) -> float:
        return _LEAST_SCORE if self.threshold is None else self.threshold

    def photos(self, source: Path, skip_bad: bool) -> Iterator[_Kept | BadFile]:
        paths = list(files_below(source, PHOTO_SUFFIXES)) if source.is_dir() else [source]
        if not paths:
            raise RoadDataError(f"{source} holds no photos ({' '.join(PHOTO_SUFFIXES)})")
        checks = list(parallel_map(_verify, paths, workers=1, title="checking"))
        yield from filter(None, checks)
        if any(checks) and not skip_bad:
            return
        folder = source if source.is_dir() else source.parent
        good = [path for path, check in zip(paths, checks, strict=True) if check is None]
        listed = [Frame(path.relative_to(folder).as_posix(), "train", Scene) for path in good]  # type: ignore[arg-type]
        distinct, _ = with_distinct_names(listed, lambda frame: frame.stem)
        named = [(i, frame.name, good[i]) for i, frame in enumerate(distinct)]
        chunks = [named[i : i + _CHUNK] for i in range(0, len(named), _CHUNK)]
        done: Iterator[Any] = spread(self._chunk, chunks, workers=1)
        yield from progress(chain.from_iterable(done), len(good), "predicting")

    def _chunk(self, named: Sequence[tuple[int, str, Path]]) -> list[_Kept | BadFile]:
        outcomes, waiting = list[_Kept | BadFile](), deque[tuple[int, str, Path]]()

        def decoded() -> Iterator[Photo]:
            for number, name, path in named:
                try:
                    (photo := Photo(path)).pixels  # noqa: B018
                except BadFile as fault:
                    outcomes.append(BadFile(fault.path, fault.cause))
                    continue
                waiting.append((number, name, path))
                yield photo

        for scene in self.predictor.stream(decoded()):
            number, name, photo = waiting.popleft()
            outcomes.append(self._keep(number, name, photo, scene))
            if self.overlays:
                path = (self.root / "overlays" / name).with_suffix(".jpg")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(_jpeg(self._drawn(scene)))
        return outcomes

    def video(self, video: Video) -> Iterator[_Kept | BadFile]:
        path, film, count = self.root / "overlays" / f"{video.path.stem}.mp4", None, 0
        if self.overlays:
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            film = cv2.VideoWriter(str(path), codec, round(video.fps, 2), video.size_hw[::-1])
        try:
            for scene in progress(self.predictor.stream(video), video.count, "predicting"):
                name = frame_name(video.path.stem, count)
                if self.to:
                    (self.spool / name).write_bytes(_jpeg(scene.pixels))
                yield self._keep(count, name, self.spool / name, scene)
                count += 1
                if film is not None:
                    film.write(cv2.cvtColor(self._drawn(scene), cv2.COLOR_RGB2BGR))
        finally:
            if film is not None:
                film.release()
        # The encoder reports no failure, not even a full disk.
        if film is not None and not (path.exists() and Video(path).count == count):
            raise RoadDataError(f"{path.name} could not be written; is the disk full?")

    def _drawn(self, scene: Predicted) -> Array:
        return overlay(scene.panoptic or scene, least_score=self.least)

    def _keep(self, number: int, name: str, photo: Path, predicted: Predicted) -> _Kept:
        # COCO keeps what AP and mIoU are scored on; the other formats get one label a pixel.
        scene = predicted if self.to == "coco" else predicted.panoptic or predicted
        sure = [instance for instance in scene.objects if (instance.score or 0) >= self.least]
        base, semantic = self.spool / str(number), None
        if self.to:
            if scene.semantic:
                (png := base.with_suffix(".png")).write_bytes(label_png(scene.semantic.values))
                semantic = LabelMap.from_file(png, scene.semantic.legend, scene.size_hw)
            objects = scene.objects if self.keeps_all else sure
            order = 1 if self.to == "coco" else -1  # later objects lie on top
            kept = Scene(scene.size_hw, objects[::order], Photo(photo), semantic)
            base.write_bytes(pickle.dumps(kept))
        return _Kept(Frame(name, "train", partial(_unspool, base)), [o.label for o in sure])

    def labels(self, frames: Sequence[Frame], plan: Plan) -> Dataset:
        legend = dict(enumerate(plan.semantic_classes))
        dataset = Dataset(frames, plan.classes, plan.semantic_classes, legend)
        if self.to == "labelme":
            classes = tuple(dict.fromkeys((*plan.classes, *plan.semantic_classes)))
            dataset = Dataset(frames, classes).then(partial(editable, things=plan.classes))
        return replace(dataset, format="predictions", unsplit=True)

    def write_labels(self, frames: Sequence[Frame], plan: Plan) -> dict[str, Any]:
        labels = self.spool / "labels"
        summary = save(self.labels(frames, plan), labels, self.to)
        for path in labels.iterdir():
            if path.name != RECORD:
                path.rename(self.root / path.name)
        shutil.rmtree(self.spool)
        return msgspec.to_builtins(summary)


def _verify(path: Path) -> None:
    photo = Photo(path)
    photo.verify(photo.header.size_hw)


def _unspool(path: Path) -> Scene:
    return pickle.loads(path.read_bytes())  # written moments ago, by this command


def _jpeg(pixels: Array) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
