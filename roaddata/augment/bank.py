"""The groups of a whole training split, within a bound on memory."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from roaddata.augment.groups import Group, cut_groups
from roaddata.augment.rules import Rules
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile
from roaddata.core.parallel import parallel_map

MOST_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Bank:
    groups: list[Group]
    holding: dict[str, list[int]]  # for each class, the groups that hold it
    rejected: Counter[str]
    faults: list[BadFile]

    def draw(self, rng: np.random.Generator, rules: Rules, but: str) -> Iterator[int]:
        """A class at random, then a group that holds it: none twice, and none from `but`."""
        weights = {name: rules.favour.get(name, 1.0) for name in self.holding}
        orders = {name: _shuffled(own, rng) for name, own in self.holding.items() if weights[name]}
        drawn: set[int] = set()
        while orders:
            names, limits = list(orders), np.cumsum([weights[name] for name in orders])
            name = names[limits.searchsorted(rng.random() * limits[-1], "right")]
            fresh = (i for i in orders[name] if i not in drawn and self.groups[i].source != but)
            if (index := next(fresh, None)) is None:
                del orders[name]
            else:
                drawn.add(index)
                yield index


def _shuffled(items: list[int], rng: np.random.Generator) -> Iterator[int]:
    """Fisher-Yates, paying only for the items that are taken."""
    moved: dict[int, int] = {}
    for i in range(len(items)):
        j = int(rng.integers(i, len(items)))
        yield items[moved.get(j, j)]
        moved[j] = moved.get(i, i)


def build_bank(
    train: Dataset, rules: Rules, *, most_bytes: int = MOST_BYTES, workers: int | None = None
) -> Bank:
    """Past `most_bytes`, random groups of the bulkiest kind make room, so rare kinds stay."""
    kinds: dict[frozenset[str], list[Group]] = defaultdict(list)
    used, rejected, faults = Counter[frozenset[str]](), Counter[str](), []
    rng = np.random.default_rng(0)
    for outcome in parallel_map(
        partial(_cut, rules), train.frames, workers=workers, title="cutting"
    ):
        if isinstance(outcome, BadFile):
            faults.append(outcome)
            continue
        rejected += outcome[1]
        for group in outcome[0]:
            kinds[frozenset(group.labels)].append(group)
            used[frozenset(group.labels)] += _bytes(group)
        while used.total() > most_bytes:
            kind = max(used, key=used.__getitem__)
            used[kind] -= _bytes(kinds[kind].pop(rng.integers(len(kinds[kind]))))
            rejected["past the bank's memory limit"] += 1
    groups = [group for own in kinds.values() for group in own]
    holding = {
        name: own
        for name in rules.pasted
        if (own := [i for i, group in enumerate(groups) if name in group.labels])
    }
    return Bank(groups, holding, rejected, faults)


def _cut(rules: Rules, frame: Frame) -> tuple[list[Group], Counter[str]]:
    scene = frame.load()
    if scene.photo is None:
        raise BadFile(frame.name, "the frame has labels but no photo")
    return cut_groups(scene, rules) if scene.labelled else ([], Counter())


def _bytes(group: Group) -> int:
    return group.pixels.nbytes + group.parts.nbytes + group.histogram.nbytes
