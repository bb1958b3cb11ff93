"""`split`: seeded, balanced by class, and with like photos kept on one side."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
from pycocotools import mask as coco_mask

from roaddata.converters import likeness
from roaddata.converters.legends import values_in
from roaddata.converters.names import split_order
from roaddata.converters.reading import Data, load
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFiles, RoadDataError
from roaddata.core.runs import Array
from roaddata.core.sequences import numbered, says_frame

Groups = list[list[int]]
_BURST = 10  # fewer like photos than this are copies or a burst, not a stretch of time
_FRAMES_WEIGHT = 4  # of a split's size against all of its classes together


@dataclass(frozen=True, slots=True)
class _Facts:
    labelled: bool
    labels: list[str]  # of its objects, or else the classes in its semantic map
    boxes_xywh: Array
    print: likeness.Print | None


def split(
    data: Data,
    *,
    val: float = 0.2,
    test: float = 0.0,
    seed: int = 0,
    group: bool = True,
    workers: int | None = None,
) -> Dataset:
    """Deal the labelled frames out to train, val and test again.

    An existing test split stays as it is unless `test` is given. With `group`, near-duplicates
    and the frames of one video stay together; a video that is too long for that is cut into
    blocks of time.
    """
    if not (val >= 0 and test >= 0 and 0 < val + test < 1):
        raise RoadDataError("--val and --test must be shares that add up to between 0 and 1")
    dataset = load(data)
    if dataset.augmented:
        raise RoadDataError(
            f"{dataset.name} is augmented, and its pasted objects would cross between the splits; "
            "split the original, then augment"
        )
    shares = {"train": 1 - val - test, "val": val, "test": test}
    shares = {name: share for name, share in shares.items() if share}
    held = "test" if not test and dataset.splits != ("test",) else None
    pool = replace(dataset, frames=[frame for frame in dataset.frames if frame.split != held])
    seen, faults = pool.survey(partial(_facts, bool(dataset.classes), group), workers=workers)
    untouched = [frame for frame in dataset.frames if frame.split == held]
    untouched += [frame for frame, own in seen if not own.labelled]
    # By name, so that the result does not depend on the order in which files were listed.
    seen = sorted((pair for pair in seen if pair[1].labelled), key=lambda pair: _time(pair[0]))
    frames, facts = [frame for frame, _ in seen], [own for _, own in seen]
    if len(frames) < len(shares):
        if faults:
            raise BadFiles(faults)
        raise RoadDataError(f"{dataset.name} has too few labelled frames to split: {len(frames)}")

    sides, notes = _sides(frames, facts, shares, seed, group)
    for side in shares:
        here = {label for i, own in enumerate(facts) if sides[i] == side for label in own.labels}
        if missing := sorted({label for own in facts for label in own.labels} - here):
            notes[f"classes with too few separate photos to reach {side}: {', '.join(missing)}"] = 1
    frames = [replace(frame, split=side) for frame, side in zip(frames, sides, strict=True)]
    return replace(
        dataset,
        frames=sorted(frames + untouched, key=split_order),
        category_ids={},
        unsplit=False,
        faults=tuple(faults),
        notes=dataset.notes + notes,
    )


def _facts(has_objects: bool, look: bool, frame: Frame) -> _Facts:
    scene = frame.load()
    objects = [instance for instance in scene.objects if not instance.crowd]
    labels = [instance.label for instance in objects]
    if scene.semantic and not has_objects:
        legend = scene.semantic.legend
        labels = [legend[value] for value in values_in(scene.semantic.values) & legend.keys()]
    boxes = np.array([instance.box_xywh for instance in objects], float).reshape(-1, 4)
    own = likeness.fingerprint(scene.photo) if scene.photo and look else None
    return _Facts(scene.labelled, labels, boxes, own)


def _time(frame: Frame) -> tuple[str, int, str, str]:
    return (*(numbered(frame.name) or (frame.name, -1)), frame.name, frame.split)


def _sides(
    frames: Sequence[Frame],
    facts: Sequence[_Facts],
    shares: Mapping[str, float],
    seed: int,
    group: bool,
) -> tuple[list[str], Counter[str]]:
    """Each frame's split. Groups are cut only as far as is needed to come near `shares`."""
    times = [_time(frame)[:2] for frame in frames]
    prints = [own.print or likeness.blank(i) for i, own in enumerate(facts)]
    vectors = likeness.unit_vectors(prints)
    links = [*likeness.near_duplicates(prints), *_neighbours(times, vectors)] if group else []
    whole = likeness.connected(len(frames), links)
    size = max(min(shares.values()) * len(frames) / 2, 1)
    for least, anywhere in ((len(frames) + 1, False), (_BURST, False), (_BURST, True), (2, True)):
        cut = partial(_blocks, facts, times, vectors, size, anywhere)
        blocks = [b for own in whole for b in (cut(own) if len(own) >= least else [own])]
        groups = _with_copies_together(blocks, prints)
        sides = _dealt(groups, facts, shares, seed)
        got = Counter(sides)
        near = all(0.5 <= got[s] / (share * len(frames)) <= 2 for s, share in shares.items())
        if near or (anywhere and len(got) == len(shares)):
            break
    if len(got) < len(shares):
        raise RoadDataError("there are too few different photos to give every split one")
    crossing = sum(sides[i] != sides[j] for own in whole for i, j in pairwise(own))
    together = sum(len(own) for own in groups if len(own) > 1)
    return sides, +Counter(
        {
            "frames kept with their near-duplicates or their neighbours in a video": together,
            "places where like frames are parted, as blocks of time go to other splits": crossing,
        }
    )


def _neighbours(times: Sequence[tuple[str, int]], vectors: Array) -> Iterator[tuple[int, int]]:
    """Successive frames of a video. Stills are numbered too, so the pictures must agree."""
    alike = np.einsum("nd,nd->n", vectors[:-1], vectors[1:])
    gaps = np.diff([position for _, position in times])
    starts = [i for i in range(len(times)) if not i or times[i][0] != times[i - 1][0]]
    for start, stop in pairwise([*starts, len(times)]):
        if stop - start > 1:
            own, steps = alike[start : stop - 1], gaps[start : stop - 1]
            linked = (own >= likeness.SAME_PLACE) | (steps == 0)
            if says_frame(times[start][0]) or np.median(own) >= likeness.NEIGHBOUR:
                linked |= (steps <= 10 * np.median(steps)) | (own >= likeness.NEIGHBOUR)
            yield from ((i, i + 1) for i in (start + np.flatnonzero(linked)).tolist())


def _blocks(
    facts: Sequence[_Facts],
    times: Sequence[tuple[str, int]],
    vectors: Array,
    size: float,
    anywhere: bool,
    group: list[int],
) -> Groups:
    """Stretches of about `size` frames, cut where the least carries over from one to the next.

    Unless `anywhere`, no cut goes through the time for which an object lies in one place.
    """

    def carried_over(at: int) -> tuple[int, int, float, float]:
        i, j = group[at - 1], group[at]
        boxes = facts[i].boxes_xywh, facts[j].boxes_xywh
        staying = np.count_nonzero(np.greater(coco_mask.iou(*boxes, [0] * len(boxes[1])), 0.3))
        gap = times[j][1] - times[i][1] if times[i][0] == times[j][0] else 2**63
        alike = round(float(vectors[i] @ vectors[j]), 1)
        return int(staying), -round(np.log2(gap + 1)), alike, abs(at - aim)

    cuts = [0]
    for aim in np.linspace(0, len(group), max(round(len(group) / size), 1) + 1)[1:-1]:
        first = max(int(aim - size / 2) + 1, cuts[-1] + 1)
        window = range(first, min(int(aim + size / 2) + 1, len(group)))
        best = min(window, key=carried_over, default=None)
        if best and (anywhere or not carried_over(best)[0]):
            cuts.append(best)
    return [group[start:stop] for start, stop in pairwise([*cuts, len(group)])]


def _with_copies_together(blocks: Groups, prints: Sequence[likeness.Print]) -> Groups:
    """A file that is equal to an earlier one goes where that does, whatever its time."""
    home: dict[bytes, int] = {}
    groups: dict[int, list[int]] = {}
    for number, block in enumerate(blocks):
        for i in block:
            groups.setdefault(home.setdefault(prints[i].digest, number), []).append(i)
    return list(groups.values())


def _dealt(
    groups: Groups, facts: Sequence[_Facts], shares: Mapping[str, float], seed: int
) -> list[str]:
    """Give each group, the weightiest first, to the split whose shares it brings nearest."""
    totals = Counter(label for own in facts for label in own.labels)
    columns = {label: column for column, label in enumerate(totals, start=1)}
    importance = np.array([_FRAMES_WEIGHT * max(len(totals), 1), *[1] * len(totals)])
    holdings = []  # each group's columns, and its share of each: of the frames, then of classes
    for group in groups:
        counts = Counter(label for i in group for label in facts[i].labels)
        own = [len(group) / len(facts), *(count / totals[name] for name, count in counts.items())]
        holdings.append((np.array([0, *map(columns.get, counts)]), np.array(own)))
    # Weights within a factor of two count as equal, which leaves the seed its say.
    weights = np.floor(np.log2([own.max() for _, own in holdings]))
    order = np.lexsort((np.random.default_rng(seed).permutation(len(groups)), -weights))
    names, wanted = list(shares), np.array(list(shares.values()))
    held, chosen = np.zeros((len(shares), len(importance))), np.zeros(len(groups), int)
    for number in order.tolist():
        at, own = holdings[number]
        # How much the squared distance from the wanted share grows, relative to that share.
        growth = (2 * held[:, at] + own - 2 * wanted[:, None]) @ (own * importance[at]) / wanted
        chosen[number] = side = growth.argmin()
        held[side, at] += own
    for side in sorted(set(range(len(shares))) - set(chosen.tolist())):
        spare = np.flatnonzero(chosen == np.bincount(chosen).argmax())
        if len(spare) > 1:
            chosen[min(spare, key=lambda number: len(groups[number]))] = side
    side_of = {i: names[side] for group, side in zip(groups, chosen, strict=True) for i in group}
    return [side_of[i] for i in range(len(facts))]
