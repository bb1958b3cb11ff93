"""`check`: what is wrong with a dataset, and what it holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import Any, Literal

import numpy as np
from pycocotools import mask as coco_mask

from roaddata.converters import likeness
from roaddata.converters.coco import REPEATED_IDS
from roaddata.converters.legends import values_in
from roaddata.converters.reading import Data, load
from roaddata.core.classes import class_key, nearly_equal
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, BadFiles, blame
from roaddata.core.polygons import CLIPPED, Polygons, reach_outside
from roaddata.core.scene import NO_PIXEL, Scene
from roaddata.core.sequences import says_frame, sequence_of
from roaddata.core.text import legible

Level = Literal["error", "warning"]
# An error would harm training.
KINDS: dict[str, tuple[Level, str]] = {
    "bad_file": ("error", "files that are missing, unreadable, malformed or of the wrong size"),
    "no_photo": ("error", "frames with labels but no photo"),
    "repeated_id": ("error", "annotation ids that are repeated or missing"),
    "empty_object": ("error", "objects that cover no pixel of their photo"),
    "duplicate_object": ("error", "objects that repeat another of their class and frame"),
    "all_crowds": ("error", "splits whose objects are all crowds; see --clear-crowds"),
    "no_objects": ("error", "training splits without a single label"),
    "same_class": ("error", "class names that differ only in case or spacing; see --rename"),
    "out_of_frame": ("warning", "objects that reach outside their photo"),
    "box_only": ("warning", "objects that have a box but no mask"),
    "not_read": ("warning", "labels that are not read as objects"),
    "similar_class": ("warning", "class names that nearly match; see --rename"),
    "missing_class": ("warning", "classes that one split has and another lacks"),
    "leak": ("warning", "photos that have a copy or a near-duplicate in another split"),
    "shared_video": ("warning", "videos whose neighbouring frames lie in different splits"),
}
_SIZES = ("small", "medium", "large")
_SAME_OBJECT = 0.95  # IoU
_SURE_LIKENESS = 0.95


@dataclass(frozen=True)
class Finding:
    kind: str
    level: Level
    message: str
    count: int
    examples: list[str]  # every case, each naming its file or class


@dataclass
class Report:
    ok: bool = True  # no finding is an error
    format: str | None = None
    findings: list[Finding] = field(default_factory=list)
    splits: dict[str, dict[str, int]] = field(default_factory=dict)  # frames, objects, crowds
    classes: dict[str, dict[str, int]] = field(default_factory=dict)  # objects in each split
    sizes: dict[str, dict[str, int]] = field(default_factory=dict)  # COCO's three, for each class
    semantic: dict[str, dict[str, int]] = field(default_factory=dict)  # frames that show a class
    notes: dict[str, int] = field(default_factory=dict)  # what reading repairs or leaves out


@dataclass(frozen=True, slots=True)
class _Facts:
    labelled: bool
    objects: list[tuple[str, str]]  # class and size
    crowds: int
    semantic: list[str]
    cases: list[tuple[str, str]]  # kind and detail
    notes: dict[str, int]
    print: likeness.Print | None


def check(data: Data, *, workers: int | None = None, **options: Any) -> Report:
    """Read every label and decode every photo. `options` are those of `load`."""
    try:
        dataset = load(data, workers=workers, **options)
    except (BadFile, BadFiles) as error:
        faults = list(error.faults) if isinstance(error, BadFiles) else [error]
        return Report(False, None, _findings([("bad_file", str(fault)) for fault in faults]))
    seen, faults = dataset.survey(_facts, workers=workers, title="checking")
    report = _counts(dataset, seen)
    cases = [("bad_file", text) for text in dict.fromkeys(map(str, faults))]
    cases += [(kind, f"{_name(f)}{detail}") for f, own in seen for kind, detail in own.cases]
    cases += [("repeated_id", dataset.name)] * report.notes.pop(REPEATED_IDS, 0)
    cases += [*_class_faults(dataset, report), *_leaks(seen)]
    report.findings = _findings(cases)
    report.ok = all(finding.level != "error" for finding in report.findings)
    return report


def _name(frame: Frame) -> str:
    return f"{frame.split}/{frame.name}"


def _findings(cases: Sequence[tuple[str, str]]) -> list[Finding]:
    texts = {kind: [legible(text) for own, text in cases if own == kind] for kind in KINDS}
    return [
        Finding(kind, *KINDS[kind], len(own), list(dict.fromkeys(own)))
        for kind, own in texts.items()
        if own
    ]


def _facts(frame: Frame) -> _Facts:
    scene, own = frame.load(), None
    with blame(frame.name):
        cases, notes = list(_object_faults(scene)), scene.notes.copy()
    cases += [("out_of_frame", "")] * notes.pop(CLIPPED, 0)
    for cause, count in scene.dropped.items():
        if cause == NO_PIXEL:
            cases += [("empty_object", "")] * count
        elif cause.startswith("class "):  # left out by --classes
            notes[f"objects left out: {cause}"] += count
        else:
            cases += [("not_read", f": {cause}")] * count
    if scene.photo:
        scene.photo.verify(scene.size_hw)
        own = likeness.fingerprint(scene.photo)
    else:
        cases.append(("no_photo", ""))
    semantic = []
    if scene.semantic and scene.labelled:
        legend = scene.semantic.legend
        semantic = list({legend[v] for v in values_in(scene.semantic.values) & legend.keys()})
    things = [instance for instance in scene.objects if not instance.crowd]
    objects = [(o.label, _SIZES[(o.area > 32**2) + (o.area > 96**2)]) for o in things]
    crowds = len(scene.objects) - len(things)
    return _Facts(scene.labelled, objects, crowds, semantic, cases, dict(notes), own)


def _object_faults(scene: Scene) -> Iterator[tuple[str, str]]:
    masks = scene.masks()
    by_class: dict[tuple[str, bool], list[int]] = {}
    for i, (instance, mask) in enumerate(zip(scene.objects, masks, strict=True)):
        detail = f": object {i + 1} ({instance.label})"
        x, y, width, height = instance.box_xywh
        parts = [[x, y, x + width, y + height]]
        if isinstance(instance.shape, Polygons):
            parts = instance.shape.parts
        if not mask.area:
            yield "empty_object", detail
            continue
        if reach_outside(parts, scene.size_hw) > 1:
            yield "out_of_frame", detail
        if instance.shape is None:
            yield "box_only", detail
        by_class.setdefault((instance.label, instance.crowd), []).append(i)
    for (label, _), members in by_class.items():
        rles = [masks[i].rle for i in members]
        for row in range(1, len(rles), 256):  # in bands, so that memory stays small
            earlier = rles[: min(row + 256, len(rles)) - 1]
            same = coco_mask.iou(rles[row : row + 256], earlier, [0] * len(earlier)) >= _SAME_OBJECT
            for at in np.flatnonzero(np.tril(same, row - 1).any(axis=1)) if same.any() else ():
                yield "duplicate_object", f": object {members[row + at] + 1} ({label})"


def _counts(dataset: Dataset, seen: Sequence[tuple[Frame, _Facts]]) -> Report:
    splits = dataset.splits
    totals = ("frames", "unlabelled", "objects", "crowds")
    report = Report(
        format=dataset.format,
        splits={split: dict.fromkeys(totals, 0) for split in splits},
        classes={name: dict.fromkeys(splits, 0) for name in dataset.classes},
        sizes={name: dict.fromkeys(_SIZES, 0) for name in dataset.classes},
        semantic={name: dict.fromkeys(splits, 0) for name in dataset.semantic_classes},
    )
    notes = dataset.notes.copy()
    for frame, own in seen:
        counts = 1, not own.labelled, len(own.objects), own.crowds
        for total, count in zip(totals, counts, strict=True):
            report.splits[frame.split][total] += count
        for label, size in own.objects:
            report.classes[label][frame.split] += 1
            report.sizes[label][size] += 1
        for name in report.semantic.keys() & own.semantic:
            report.semantic[name][frame.split] += 1
        notes.update(own.notes)
    report.notes = {legible(cause): count for cause, count in (+notes).items()}
    return report


def _class_faults(dataset: Dataset, report: Report) -> Iterator[tuple[str, str]]:
    counts: Mapping[str, Mapping[str, int]] = report.classes or report.semantic
    labelled = [s for s, own in report.splits.items() if own["frames"] > own["unlabelled"]]
    used = [name for name, own in counts.items() if any(own.values())]
    for split in labelled:
        totals = report.splits[split]
        shown = any(own[split] for own in report.semantic.values())
        if totals["crowds"] and not totals["objects"]:
            yield "all_crowds", split
        elif split == "train" and not totals["objects"] and not shown:
            yield "no_objects", split
        for name in used:
            if not counts[name][split]:
                yield "missing_class", f"{name} is not in {split}"
    # Names that nearly match have the same first or last letter, which spares most pairs.
    buckets: dict[tuple[bool, str], list[str]] = {}
    for name in used:
        letters = "".join(filter(str.isalnum, class_key(name)))
        for key in ((False, letters[:1]), (True, letters[-1:])):
            buckets.setdefault(key, []).append(name)
    pairs = dict.fromkeys(pair for own in buckets.values() for pair in combinations(own, 2))
    for first, second in pairs:
        if class_key(first) == class_key(second):
            yield "same_class", f"{first!r} and {second!r}"
        elif nearly_equal(first, second):
            yield "similar_class", f"{first!r} and {second!r}"


def _leaks(seen: Sequence[tuple[Frame, _Facts]]) -> Iterator[tuple[str, str]]:
    frames = [frame for frame, own in seen if own.print]
    prints = [own.print for _, own in seen if own.print]
    pairs, partner = likeness.near_duplicates(prints), {}
    for i, j in sorted(pairs, key=pairs.__getitem__):
        if frames[i].split != frames[j].split and pairs[i, j] >= _SURE_LIKENESS:
            partner[j] = i
    for j, i in sorted(partner.items()):
        how = "is a copy of" if prints[i].digest == prints[j].digest else "looks like"
        yield "leak", f"{_name(frames[j])} {how} {_name(frames[i])}"
    timed = sorted((found, i) for i, f in enumerate(frames) if (found := sequence_of(f.name)))
    vectors, videos = likeness.unit_vectors(prints), dict[str, list[tuple[int, int]]]()
    for ((first, _), i), ((second, _), j) in pairwise(timed):
        if first == second:
            videos.setdefault(first, []).append((i, j))
    for name, steps in videos.items():
        alike = np.median([vectors[i] @ vectors[j] for i, j in steps]) >= likeness.NEIGHBOUR
        changes = sum(frames[i].split != frames[j].split for i, j in steps)
        if changes and (alike or says_frame(name)):
            yield "shared_video", f"{name}* changes split at {changes} of {len(steps)} steps"
