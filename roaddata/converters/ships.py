"""`convert ships`: one set of ships from any mix of datasets."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from roaddata.converters import likeness
from roaddata.converters.merging import merge, spelt_alike, title
from roaddata.converters.names import split_order
from roaddata.converters.reading import Data, load
from roaddata.converters.splitting import split
from roaddata.core.classes import class_key
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError
from roaddata.core.parallel import parallel_map
from roaddata.core.scene import Scene
from roaddata.core.selection import parse_classes

# What a name must end in. English kinds are whole words, so "airship" and "boat trailer" fail.
_KINDS = re.compile(
    r"(\b((war|battle|steam|cargo|container|cruise|passenger)?ship|[a-z]*boat|vessel|watercraft"
    r"|tanker|freighter|ferry|ferries|yacht|barge|tug|trawler|dredger|canoe|kayak|dinghy"
    r"|catamaran|hovercraft|submarine|destroyer|frigate|corvette|cruiser|ocean liner"
    r"|(bulk|ore|cargo|aircraft|car|gas|lng) carrier)s?"
    r"|[船舰艦艇舟]|船[舶只隻]|[货貨油邮郵游渡客拖][轮輪]|航母)$"
)
_LOOKALIKES = re.compile(
    r"\b(space|gravy|sauce|blood|land|police) ?(ship|boat|vessel|cruiser)|[飞飛][船艇]"
)
_NOT_STATED = "not stated"


@dataclass(frozen=True, slots=True)
class _Facts:
    ships: int
    labelled: bool
    dropped: Mapping[str, int]
    print: likeness.Print | None


def is_ship(name: str) -> bool:
    """Whether a class is a ship, a boat or one of their kinds, in English or Chinese."""
    words = re.sub("[-_]+", " ", class_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).strip()
    return bool(_KINDS.search(words)) and not _LOOKALIKES.search(words)


def ships(
    sources: Sequence[Data],
    *,
    classes: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    keep_types: bool = False,
    keep_empty: bool = False,
    licences: Mapping[str, str] | None = None,
    val: float = 0.2,
    seed: int = 0,
    workers: int | None = None,
) -> Dataset:
    """The ships in `sources`, as one class "ship" or, with `keep_types`, under their own names.

    `classes` replaces the built-in names. `licences` gives the licence, by the name of a source's
    folder, of photos that state none. Sources without splits give the share `val` to val.
    """
    parts = spelt_alike([load(source, workers=workers) for source in sources], rename)
    labels = {name: name if keep_types else "ship" for name in _ship_classes(parts, classes)}
    licences = licences or {}
    if absent := licences.keys() - set(map(title, parts)):
        raise RoadDataError(
            f"--licence: {min(absent)!r} is none of the sources {', '.join(map(title, parts))}"
        )
    parts = [_ships_of(part, labels, licences.get(title(part))) for part in parts]
    surveys = [part.survey(partial(_facts, keep_empty), workers=workers) for part in parts]
    seen = [pair for own, _ in surveys for pair in own]
    wanted = [(frame, own) for frame, own in seen if own.ships or (keep_empty and own.labelled)]
    copies = _duplicates(wanted, workers)
    kept = {id(frame): frame for i, (frame, _) in enumerate(wanted) if i not in copies}
    merged = merge(
        [
            replace(part, frames=[f for f in part.frames if id(f) in kept], faults=tuple(faults))
            for part, (_, faults) in zip(parts, surveys, strict=True)
        ]
    )
    if not kept and not merged.faults:
        raise RoadDataError(f"no photo of {merged.name} shows a ship")
    dropped, notes = merged.dropped.copy(), merged.notes.copy()
    for frame, own in seen:
        if id(frame) not in kept:
            dropped.update({**own.dropped, "a ship in a duplicate photo": own.ships})
    notes["photos left out, as they show no ship"] = len(seen) - len(wanted)
    notes["duplicate photos left out"] = len(copies)
    unknown = sum(frame.licence == _NOT_STATED for frame in merged.frames)
    notes["photos whose licence is not stated; see --licence"] = unknown

    unsplit = [replace(frame, split="train") for frame in merged.frames if not frame.split]
    pasted = tuple(path for p in parts if p.augmented and p.unsplit for path in p.sources)
    loose = Dataset(unsplit, ("ship",), sources=pasted, augmented=bool(pasted))
    if len(loose) > 1 and val:
        loose = split(loose, val=val, seed=seed, workers=workers)
    return replace(
        merged,
        frames=sorted([*(f for f in merged.frames if f.split), *loose.frames], key=split_order),
        classes=tuple(dict.fromkeys(labels.values())),
        unsplit=False,
        faults=merged.faults + loose.faults,
        frames_left_out=merged.frames_left_out + len(seen) - len(kept),
        dropped=+dropped,
        notes=notes + loose.notes,
    )


def _ship_classes(parts: Sequence[Dataset], classes: str | Sequence[str] | None) -> list[str]:
    known = {class_key(name): name for part in parts for name in part.classes}
    listing = ", ".join(sorted(known.values())) or "none"
    if classes is None:
        if chosen := [name for _, name in sorted(known.items()) if is_ship(name)]:
            return chosen
        raise RoadDataError(f"no class is known as a ship; choose with --classes from: {listing}")
    wanted = parse_classes(classes)
    if absent := [name for name in wanted if class_key(name) not in known]:
        raise RoadDataError(f"no source has the class {absent[0]!r}; they have: {listing}")
    return [known[class_key(name)] for name in wanted]


def _ships_of(part: Dataset, labels: Mapping[str, str], licence: str | None) -> Dataset:
    """The source with only its ships. Frames that still need a split have an empty one."""
    own = {name: labels[name] for name in part.classes if name in labels}
    frames = [
        replace(
            frame,
            split="" if part.unsplit else frame.split,
            licence=frame.licence or licence or _NOT_STATED,
        )
        for frame in part.then(partial(_only, own)).frames
    ]
    found = f"classes of {title(part)} taken as ships: {', '.join(own)}"
    return replace(
        part,
        frames=frames,
        classes=tuple(dict.fromkeys(own.values())),
        semantic_classes=(),
        legend={},
        classes_chosen=True,
        notes=part.notes + Counter({found: len(own)} if own else [f"{title(part)} has no ships"]),
    )


def _only(labels: Mapping[str, str], scene: Scene) -> Scene:
    objects = [o.with_label(labels[o.label]) for o in scene.objects if o.label in labels]
    dropped = ["not a ship"] * (len(scene.objects) - len(objects))
    return scene.edit(objects=objects, semantic=None, dropped=dropped)


def _facts(keep_empty: bool, frame: Frame) -> _Facts:
    scene = frame.load()
    wanted = scene.objects or keep_empty
    own = likeness.fingerprint(scene.photo) if scene.photo and wanted else None
    return _Facts(len(scene.objects), scene.labelled, dict(scene.dropped), own)


def _duplicates(seen: Sequence[tuple[Frame, _Facts]], workers: int | None) -> set[int]:
    """Which frames repeat a better one: a held-out copy is best, then that with more ships."""
    ranks = {"test": 0, "val": 1, "": 3}
    order = sorted(
        range(len(seen)), key=lambda i: (ranks.get(seen[i][0].split, 2), -seen[i][1].ships)
    )
    prints = [seen[i][1].print or likeness.blank(i) for i in order]
    first: dict[bytes, int] = {}
    copies = {j for j, own in enumerate(prints) if first.setdefault(own.digest, j) != j}
    # A re-saved or resized copy must match its nearest better photo spot for spot, as two frames
    # from one harbour camera are alike too.
    pairs = likeness.near_duplicates(prints)
    nearest = {j: first[prints[i].digest] for i, j in sorted(pairs, key=pairs.__getitem__)}
    doubtful = sorted((j, i) for j, i in nearest.items() if j not in copies)
    couples = [(seen[order[i]][0], seen[order[j]][0]) for j, i in doubtful]
    verdicts = parallel_map(_same_picture, couples, workers=workers, title="comparing")
    for (j, i), same in zip(doubtful, verdicts, strict=True):
        if same and not isinstance(same, BadFile) and i not in copies:
            copies.add(j)
    return {order[j] for j in copies}


def _same_picture(frames: tuple[Frame, Frame]) -> bool:
    return likeness.same_picture(*(frame.load().pixels for frame in frames))
