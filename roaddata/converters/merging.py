"""`merge`: several datasets as one, with classes matched by name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from roaddata.converters.reading import Data, load
from roaddata.core.classes import class_key, usual_spellings
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import RoadDataError
from roaddata.core.images import VOID, LabelMap
from roaddata.core.scene import Scene
from roaddata.core.selection import new_names, relabel, select, usual_classes
from roaddata.core.sequences import sequence_of
from roaddata.core.text import legible


def merge(
    sources: Sequence[Data],
    *,
    classes: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
) -> Dataset:
    """All frames of `sources`, each in its own split, under names that do not clash.

    `rename` is applied to every source before classes are matched, and `classes` afterwards.
    """
    parts = [load(source) for source in sources]
    if not parts:
        raise RoadDataError("there is nothing to merge")
    formats = {part.format for part in parts}
    if len(formats) > 1 and classes is None:
        parts = [usual_classes(part, "all") for part in parts]
    parts = spelt_alike(parts, rename)
    things = _table([part.classes for part in parts])
    semantic = _table([part.semantic_classes for part in parts])
    legend = next((part.legend for part in parts if part.legend), {})
    if any(part.legend and part.legend != legend for part in parts):
        if len(semantic) > VOID:
            raise RoadDataError(f"a semantic map holds {VOID} classes, not {len(semantic)}")
        legend = dict(enumerate(semantic))
        parts = [part.then(partial(_renumbered, semantic)) for part in parts]
    frames, notes = _kept_apart(parts)
    merged = Dataset(
        frames,
        things,
        semantic,
        legend,
        format=formats.pop() if len(formats) == 1 else "mixed",
        sources=tuple(path for part in parts for path in part.sources),
        classes_chosen=all(part.classes_chosen for part in parts),
        unsplit=all(part.unsplit for part in parts),
        augmented=any(part.augmented for part in parts),
        faults=tuple(fault for part in parts for fault in part.faults),
        frames_left_out=sum(part.frames_left_out for part in parts),
        dropped=sum((part.dropped for part in parts), Counter()),
        notes=sum((part.notes for part in parts), notes),
    )
    merged = select(merged, classes)
    return replace(merged, notes=merged.notes + _unlabelled(parts, merged.classes))


def title(dataset: Dataset) -> str:
    """A short name for a source: that of its folder or file."""
    return dataset.sources[0].name if dataset.sources else dataset.format


def spelt_alike(parts: Sequence[Dataset], rename: Mapping[str, str] | None) -> list[Dataset]:
    """Rename classes across all of `parts`, then give each class one spelling."""
    known = [name for part in parts for name in (*part.classes, *part.legend.values())]
    renamed = new_names(known, rename or {})
    spelling = usual_spellings(renamed[name] for name in known)
    return [_spelt(part, {old: spelling[new] for old, new in renamed.items()}) for part in parts]


def _spelt(part: Dataset, names: Mapping[str, str]) -> Dataset:
    def listed(own: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(names.get, own))))

    things = {name: names[name] for name in part.classes if names[name]}
    legend = {value: names[name] for value, name in part.legend.items() if names[name]}
    return replace(
        relabel(part, things, legend),
        classes=listed(part.classes),
        semantic_classes=listed(part.semantic_classes),
    )


def _table(tables: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """The sources' own order where they all agree; otherwise sorted, whichever came first."""
    distinct = set(filter(None, tables))
    if len(distinct) == 1:
        return distinct.pop()
    return tuple(sorted({name for table in distinct for name in table}, key=class_key))


def _renumbered(classes: Sequence[str], scene: Scene) -> Scene:
    if scene.semantic is None:
        return scene
    read = partial(scene.semantic.indices, classes)
    return scene.edit(semantic=LabelMap(dict(enumerate(classes)), read))


def _unlabelled(parts: Sequence[Dataset], things: Sequence[str]) -> Counter[str]:
    notes = Counter[str]()
    for part in parts:
        own = set(map(class_key, part.classes))
        missing = [name for name in things if class_key(name) not in own]
        stuff = [name for name in missing if name in part.semantic_classes]
        if stuff and part.format == "coco-panoptic":
            raise RoadDataError(
                f"{stuff[0]!r} is stuff in {part.name} (isthing is 0), but an object class in "
                "another source; convert one of them with --rename first"
            )
        if missing:
            names = ", ".join(missing[:5]) + f" and {len(missing) - 5} more" * (len(missing) > 5)
            cause = f"frames of {title(part)}, which does not label {names}: any there are missed"
            notes[cause] += len(part)
    return notes


def _kept_apart(parts: Sequence[Dataset]) -> tuple[list[Frame], Counter[str]]:
    """A later source's frame whose stem is taken gets the source's name in front.

    So do the other frames of its video, which would otherwise seem to belong to two.
    """
    frames, taken, notes = list[Frame](), set[str](), Counter[str]()
    titles = [title(part).partition(".")[0] for part in parts]
    for number, (part, own) in enumerate(zip(parts, titles, strict=True), start=1):
        prefix = own if own and titles.count(own) == 1 else f"{own}{number}"
        clashing = {frame.name for frame in part.frames if frame.stem.casefold() in taken}
        videos = {found[0] for name in clashing if (found := sequence_of(name))}
        start = len(frames)
        for frame in part.frames:
            name = frame.name
            if name in clashing or (videos and (sequence_of(name) or [None])[0] in videos):
                folder, slash, base = name.rpartition("/")
                name = f"{folder}{slash}{prefix}_{base}"
                notes["frames renamed to keep equal file names apart"] += 1
            source = frame.source or legible(f"{title(part)}/{frame.name}")
            frames.append(replace(frame, name=name, source=source))
        taken.update(frame.stem.casefold() for frame in frames[start:])
    return frames, notes
