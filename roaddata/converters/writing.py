"""`save`: any `Dataset` to any format, in parallel, whole or not at all."""

import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from roaddata.converters.contract import PARKING, LinkMode, MaskForm, Sink, Writer, own_stem
from roaddata.converters.formats import TARGETS
from roaddata.core.classes import CITYSCAPES
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, BadFiles, RoadDataError, blame
from roaddata.core.names import with_distinct_names
from roaddata.core.output import seal, staged
from roaddata.core.runs import Mask
from roaddata.core.scene import NO_PIXEL, Scene
from roaddata.core.selection import usual_classes
from roaddata.core.text import legible


@dataclass
class Summary:
    """What came in, what went out, and what was dropped or repaired and why."""

    format: str
    sources: list[str]
    source_format: str
    augmented: bool
    unsplit: bool
    frames_in: int = 0
    objects_in: int = 0  # crowd regions included
    frames: int = 0
    objects: int = 0
    crowds: int = 0
    splits: dict[str, int] = field(default_factory=dict)
    classes: dict[str, int] = field(default_factory=dict)  # objects of each, in id order
    semantic_classes: list[str] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)  # objects, by cause
    notes: dict[str, int] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)  # bad files, each with its cause


@dataclass(slots=True)
class _Written:
    result: Any
    objects_in: int
    labels: list[str]
    crowds: int
    dropped: dict[str, int]
    notes: dict[str, int]


def save(
    dataset: Dataset,
    out: str | PathLike[str],
    to: str | None = None,
    *,
    masks: MaskForm = None,
    images: LinkMode = "link",
    overwrite: bool = False,
    skip_bad: bool = False,
    workers: int | None = None,
    extras: Callable[[Path], None] | None = None,
) -> Summary:
    """Write `dataset` to the new folder `out`.

    `to` defaults to "coco", or to "masks" where there are only semantic labels. `extras` may
    add files to the folder before it appears.
    """
    to = to or _usual_format(dataset)
    if to not in TARGETS:
        raise RoadDataError(f"cannot write {to!r}; the targets are {', '.join(TARGETS)}")
    if masks not in (None, "rle", "polygons") or images not in ("link", "copy", "symlink"):
        raise RoadDataError("masks must be rle or polygons, and images link, copy or symlink")
    writer, out = TARGETS[to], Path(out)
    if writer.class_set:
        dataset = usual_classes(dataset, writer.class_set)
    dataset = writer.prepare(dataset)
    frames, renamed = with_distinct_names(dataset.frames, writer.stem)
    dataset = replace(dataset, frames=frames, notes=dataset.notes + renamed)

    with staged(out, dataset.sources, overwrite=overwrite) as root:
        sink = Sink(root, out.resolve(), dataset, masks, images)
        (root / PARKING).mkdir()
        written, faults = dataset.survey(
            partial(_write, writer, sink), workers=workers, title="writing"
        )
        if faults and not (skip_bad and written):
            advice = " --skip-bad writes the rest." if written else ""
            raise BadFiles(faults, f"Nothing was written.{advice}")
        writer.finish(sink, [(frame, done.result) for frame, done in written])
        shutil.rmtree(root / PARKING)
        if extras:
            extras(root)
        summary = _summarise(sink, to, written, faults)
        origins = {
            own_stem(frame): {"source": frame.source, "licence": frame.licence}
            for frame, _ in written
            if (frame.source or frame.licence) and "origins" not in writer.holds
        }
        seal(root, msgspec.to_builtins(summary) | {"photos": origins})
    return summary


def nearest_format(dataset: Dataset) -> str:
    """The dataset's own format if that can hold all its labels, or else one that can."""
    if dataset.format == "cityscapes":
        fits = {*dataset.classes, *dataset.legend.values()} <= {label.name for label in CITYSCAPES}
    else:
        writer = TARGETS.get(dataset.format)
        fits = writer is not None and (not dataset.legend or "semantic" in writer.holds)
    return dataset.format if fits else _usual_format(dataset)


def _usual_format(dataset: Dataset) -> str:
    return "coco" if dataset.classes or not dataset.semantic_classes else "masks"


def _write(writer: Writer, shared: Sink, frame: Frame) -> _Written:
    sink = shared.for_frame()
    scene = frame.load()
    try:
        scene = _fitted(scene, writer, frame)
        result = writer.frame(sink, frame, scene)
    except (BadFile, ValueError) as error:
        for path in sink.written:
            Path(path).unlink(missing_ok=True)
        raise error if isinstance(error, BadFile) else BadFile(frame.name, str(error)) from None
    sink.notes["frames without ground truth, kept as unlabelled"] += not scene.labelled
    labels = [instance.label for instance in scene.objects if not instance.crowd]
    crowds = len(scene.objects) - len(labels)
    notes = dict(scene.notes + sink.notes)
    return _Written(result, scene.objects_in, labels, crowds, dict(scene.dropped), notes)


def _fitted(scene: Scene, writer: Writer, frame: Frame) -> Scene:
    """The scene less what the format cannot hold, with each loss counted."""
    lost, objects = [], scene.objects
    if scene.semantic and "semantic" not in writer.holds:
        lost.append("semantic maps that the format cannot hold")
    if scene.void and "void" not in writer.holds:
        kept_in_map = scene.semantic and "semantic" in writer.holds
        lost += ["frames whose void regions the format cannot hold"] * (not kept_in_map)
    if "attributes" not in writer.holds:
        detailed = sum(bool(o.attributes) or o.score is not None for o in objects)
        lost += ["objects whose attributes or scores the format cannot hold"] * detailed
    if "crowds" not in writer.holds and (crowds := [o for o in objects if o.crowd]):
        unknown = [o.mask(scene.size_hw) for o in crowds] + [scene.void] * bool(scene.void)
        scene = scene.edit(
            objects=[instance for instance in objects if not instance.crowd],
            void=Mask.union(filter(None, unknown), scene.size_hw),  # a crowd is not background
            dropped=["a crowd region, which the format cannot hold"] * len(crowds),
        )
    if "empty" not in writer.holds and "overlaps" in writer.holds:
        kept = [o for o in scene.objects if not o.shape or o.mask(scene.size_hw).area]
        if empty := len(scene.objects) - len(kept):
            scene = scene.edit(objects=kept, dropped=[NO_PIXEL] * empty)
    if "overlaps" not in writer.holds:
        with blame(frame.name):
            flat = scene.flattened(keep_boxes="boxes" in writer.holds)
        scene = replace(flat, edited=scene.edited)
    return replace(scene, notes=scene.notes + Counter(lost)) if lost else scene


def _summarise(
    sink: Sink, to: str, written: list[tuple[Frame, _Written]], faults: list[BadFile]
) -> Summary:
    dataset = sink.dataset
    labels, dropped, notes = Counter[str](), dataset.dropped.copy(), dataset.notes + sink.notes
    for _, done in written:
        labels.update(done.labels)
        dropped.update(done.dropped)
        notes.update(done.notes)
    return Summary(
        format=to,
        sources=[legible(str(source)) for source in dataset.sources],
        source_format=dataset.format,
        augmented=dataset.augmented,
        unsplit=dataset.unsplit,
        frames_in=len(written) + len(faults) + dataset.frames_left_out,
        objects_in=sum(done.objects_in for _, done in written) + dataset.dropped.total(),
        frames=len(written),
        objects=labels.total(),
        crowds=sum(done.crowds for _, done in written),
        splits=dict(Counter(frame.split for frame, _ in written)),
        classes={name: labels[name] for name in dataset.classes},
        semantic_classes=list(dataset.semantic_classes) * ("semantic" in TARGETS[to].holds),
        dropped=dict(sorted((+dropped).items())),
        notes={legible(cause): count for cause, count in sorted((+notes).items())},
        skipped=list(dict.fromkeys(map(str, faults))),
    )
