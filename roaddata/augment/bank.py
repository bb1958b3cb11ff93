"""The groups of a whole training split, within a bound on memory."""

import heapq
import pickle
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np

from roaddata.augment.groups import Group, cut_groups
from roaddata.augment.rules import Rules
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile
from roaddata.core.parallel import parallel_map
from roaddata.core.runs import Array
from roaddata.core.shared import SharedList

Kind = tuple[frozenset[str], frozenset[str]]  # a group's classes, and those of its objects


@dataclass(frozen=True)
class Bank:
    groups: SharedList[Group]
    holding: dict[str, Array]  # for each class, the groups that hold it
    things: tuple[str, ...]  # the classes that come as objects, not in semantic maps alone
    rejected: Counter[str]
    faults: dict[int, BadFile]  # by the frame's position in the split

    def draw(
        self, rng: np.random.Generator, favour: Mapping[str, float], but: str
    ) -> Iterator[tuple[int, Group]]:
        """A class at random, then a group that holds it: none twice, and none from `but`."""
        weights = {name: favour.get(name, 1.0) for name in self.holding}
        orders = {name: _shuffled(own, rng) for name, own in self.holding.items() if weights[name]}
        drawn: set[int] = set()
        while orders:
            names, limits = list(orders), list(accumulate(weights[name] for name in orders))
            name = names[bisect(limits, rng.random() * limits[-1])]
            for index in orders[name]:
                if index not in drawn and (group := self.groups[index]).source != but:
                    drawn.add(index)
                    yield index, group
                    break
            else:
                del orders[name]


def _shuffled(items: Array, rng: np.random.Generator) -> Iterator[int]:
    """Fisher-Yates, paying only for the items that are taken."""
    moved: dict[int, int] = {}
    for i in range(len(items)):
        j = int(rng.integers(i, len(items)))
        yield int(items[moved.get(j, j)])
        moved[j] = moved.get(i, i)


def build_bank(train: Dataset, rules: Rules, *, workers: int | None = None) -> Bank:
    """Past the limit, the bulkiest kind of group is thinned at random, so rare kinds stay."""
    # Each kind is a heap on random keys, so early and late frames have the same chance.
    kinds: dict[Kind, list[tuple[float, bytes]]] = defaultdict(list)
    used, rejected, faults = Counter[Kind](), Counter[str](), {}
    rng = np.random.default_rng(0)
    outcomes = parallel_map(partial(_cut, rules), train.frames, workers=workers, title="cutting")
    for position, outcome in enumerate(outcomes):
        if isinstance(outcome, BadFile):
            faults[position] = outcome
            continue
        rejected += outcome[1]
        for kind, data in outcome[0]:
            heapq.heappush(kinds[kind], (rng.random(), data))
            used[kind] += len(data)
        while used.total() > rules.bank_megabytes * 2**20:
            kind = max(used, key=used.__getitem__)
            used[kind] -= len(heapq.heappop(kinds[kind])[1])
            rejected["past the bank's memory limit"] += 1
    kept = [(kind, data) for kind, own in kinds.items() for _, data in own]
    holding = {
        name: np.array(own)
        for name in rules.pasted
        if (own := [i for i, (kind, _) in enumerate(kept) if name in kind[0]])
    }
    things = tuple(name for name in holding if any(name in kind[1] for kind, _ in kept))
    pickles = [data for _, data in kept]
    return Bank(SharedList(pickles, sum(map(len, pickles))), holding, things, rejected, faults)


def _cut(rules: Rules, frame: Frame) -> tuple[list[tuple[Kind, bytes]], Counter[str]]:
    scene = frame.load()
    if not scene.labelled:
        return [], Counter()
    if scene.photo is None:
        raise BadFile(frame.name, "the frame has labels but no photo")
    groups, rejected = cut_groups(scene, rules)
    kinds = [(frozenset(g.labels), frozenset(g.labels[: g.objects])) for g in groups]
    return list(zip(kinds, map(pickle.dumps, groups), strict=True)), rejected
