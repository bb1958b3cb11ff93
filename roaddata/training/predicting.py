"""`predict`: a photo, a folder or a video to overlays and labels, one frame at a time."""

import pickle
import shutil
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import msgspec

from roaddata.converters.formats import TARGETS
from roaddata.converters.names import files_below
from roaddata.converters.writing import save
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, BadFiles, RoadDataError
from roaddata.core.images import PHOTO_SUFFIXES, LabelMap, Photo, encode_png
from roaddata.core.names import with_distinct_names
from roaddata.core.output import RECORD, seal, staged
from roaddata.core.parallel import parallel_map, progress
from roaddata.core.runs import Array
from roaddata.core.scene import Scene
from roaddata.core.video import VIDEO_SUFFIXES, Video
from roaddata.report.overlay import overlay
from roaddata.training.predictor import Predicted, Predictor
from roaddata.training.prelabels import editable

_LEAST_SCORE = 0.3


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
        job = _Job(Predictor(run, **options), root, to, threshold, overlays)
        faults: list[BadFile] = []
        if source.suffix.lower() in VIDEO_SUFFIXES and source.is_file():
            job.video(Video(source))
        else:
            faults = job.photos(source, skip_bad)
        summary = {
            "run": str(run.absolute()),
            "sources": [str(source)],
            "frames": job.count,
            "found": {name: job.found[name] for name in job.predictor.model.classes},
            "skipped": list(map(str, faults)),
        }
        summary = (job.write_labels() if to else {}) | summary
        seal(root, summary)
    return summary


@dataclass
class _Job:
    """Labels wait in files until the end, so that memory does not grow with the input."""

    predictor: Predictor
    root: Path
    to: str | None
    threshold: float | None
    overlays: bool
    count: int = 0
    found: Counter[str] = field(default_factory=Counter)
    frames: list[Frame] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.least = _LEAST_SCORE if self.threshold is None else self.threshold
        self.spool = self.root / ".spool"
        for folder in [self.spool] * bool(self.to) + [self.root / "overlays"] * self.overlays:
            folder.mkdir()

    def photos(self, source: Path, skip_bad: bool) -> list[BadFile]:
        paths = list(files_below(source, PHOTO_SUFFIXES)) if source.is_dir() else [source]
        if not paths:
            raise RoadDataError(f"{source} holds no photos ({' '.join(PHOTO_SUFFIXES)})")
        checks = list(parallel_map(_verify, paths, workers=1, title="checking"))
        faults = [check for check in checks if isinstance(check, BadFile)]
        folder = source if source.is_dir() else source.parent
        good = [path for path, check in zip(paths, checks, strict=True) if check is None]
        listed = [Frame(path.relative_to(folder).as_posix(), "train", Scene) for path in good]  # type: ignore[arg-type]
        names = deque[str]()

        def decoded() -> Iterator[Photo]:
            distinct, _ = with_distinct_names(listed, lambda frame: frame.stem)
            for frame, photo in zip(distinct, map(Photo, good), strict=True):
                try:
                    photo.pixels  # noqa: B018
                except BadFile as fault:
                    faults.append(fault)
                    continue
                names.append(frame.name)
                yield photo

        scenes = self.predictor.stream(decoded() if skip_bad or not faults else ())
        for scene in progress(scenes, len(good), "predicting"):
            name = names.popleft()
            self._keep(name, scene, scene.photo.path)  # type: ignore[union-attr]
            if self.overlays:
                path = (self.root / "overlays" / name).with_suffix(".jpg")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(_jpeg(self._drawn(scene)))
        if faults and not (skip_bad and self.count):
            raise BadFiles(faults, "Nothing was written. --skip-bad writes the rest.")
        return faults

    def video(self, video: Video) -> None:
        path, film = self.root / "overlays" / f"{video.path.stem}.mp4", None
        if self.overlays:
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            film = cv2.VideoWriter(str(path), codec, round(video.fps, 2), video.size_hw[::-1])
        try:
            for scene in progress(self.predictor.stream(video), video.count, "predicting"):
                name = f"{video.path.stem}_{self.count:06}.jpg"
                if self.to:
                    (self.spool / name).write_bytes(_jpeg(scene.pixels))
                self._keep(name, scene, self.spool / name)
                if film is not None:
                    film.write(cv2.cvtColor(self._drawn(scene), cv2.COLOR_RGB2BGR))
        finally:
            if film is not None:
                film.release()
        # The encoder reports no failure, not even a full disk.
        if film is not None and not (path.exists() and Video(path).count == self.count):
            raise RoadDataError(f"{path.name} could not be written; is the disk full?")

    def _drawn(self, scene: Predicted) -> Array:
        return overlay(scene.panoptic or scene, least_score=self.least)

    def _keep(self, name: str, predicted: Predicted, photo: Path) -> None:
        self.count += 1
        # COCO keeps what AP and mIoU are scored on; the other formats get one label a pixel.
        scene = predicted if self.to == "coco" else predicted.panoptic or predicted
        sure = [instance for instance in scene.objects if (instance.score or 0) >= self.least]
        self.found.update(instance.label for instance in sure)
        if not self.to:
            return
        objects = scene.objects if self.to == "coco" and self.threshold is None else sure
        base = self.spool / str(self.count)
        semantic = None
        if scene.semantic:
            base.with_suffix(".png").write_bytes(encode_png(scene.semantic.values))
            semantic = LabelMap.from_file(
                base.with_suffix(".png"), scene.semantic.legend, scene.size_hw
            )
        order = 1 if self.to == "coco" else -1  # later objects lie on top
        kept = Scene(scene.size_hw, objects[::order], Photo(photo), semantic)
        base.write_bytes(pickle.dumps(kept))
        self.frames.append(Frame(name, "train", partial(_unspool, base)))

    def write_labels(self) -> dict[str, Any]:
        model = self.predictor.model
        legend = dict(enumerate(model.semantic_classes))
        dataset = Dataset(self.frames, model.classes, model.semantic_classes, legend)
        if self.to == "labelme":
            classes = tuple(dict.fromkeys((*model.classes, *model.semantic_classes)))
            dataset = Dataset(self.frames, classes).then(partial(editable, things=model.classes))
        labels = self.spool / "labels"
        summary = save(replace(dataset, format="predictions", unsplit=True), labels, self.to)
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
