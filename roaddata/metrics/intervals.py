"""Whether a difference in a score is more than noise, from seeds and from the test frames."""

import math
import re
from collections.abc import Sequence
from functools import cache
from typing import Literal

import msgspec
import numpy as np

from roaddata.core.errors import RoadDataError
from roaddata.core.runs import Array
from roaddata.metrics.figures import TITLES, Scores
from roaddata.metrics.tally import Tallies

FEWEST_BLOCKS, MOST_BLOCKS = 8, 20
Verdict = Literal["better", "worse", "within noise", "too few frames"]


class Difference(msgspec.Struct, frozen=True):
    value: float
    low: float | None  # the 95% interval
    high: float | None
    seeds: int  # with one, the interval holds only the variation between test frames
    verdict: Verdict


class Sample(msgspec.Struct, frozen=True):
    """One run's scores, and its scores with each block of frames left out in turn."""

    scores: Scores
    without: list[Scores]

    @classmethod
    def of(cls, tallies: Tallies) -> "Sample":
        blocks = time_blocks([frame.name for frame in tallies.frames])
        everything = np.arange(len(tallies.frames))
        rests = [np.delete(everything, block).tolist() for block in blocks]
        return cls(tallies.scores(), [tallies.scores(rest) for rest in rests if rest])

    def values(self, key: str, name: str | None = None) -> Array:
        """(1 + blocks,) of one score, overall or of one class. NaN where it is undefined."""
        everything = [self.scores, *self.without]
        own = everything if name is None else [s["per_class"].get(name, {}) for s in everything]
        return np.array([scores.get(key) for scores in own], float)

    def scope(self, key: str) -> set[str]:
        """The classes that one score is taken over."""
        own, classes = per_class_key(key), self.scores["per_class"]
        if own.startswith("detection") or "_ap" in own:  # a class without objects plays no part
            return {name for name in classes if classes[name].get("detection_rate") is not None}
        return {name for name in classes if own in classes[name]}


def per_class_key(key: str) -> str:
    """The score that each class has, of the same family as `key`."""
    return "iou" if key == "miou" else re.sub("(75|_(small|medium|large|things|stuff))$", "", key)


def time_blocks(names: Sequence[str]) -> list[Array]:
    """Positions of the frames, in about √N blocks of neighbours by name.

    Frames of a video sort into their order in time. Near ones are alike, so they are left out
    together; for unrelated photos, blocks are as valid as single frames.
    """

    def natural(i: int) -> list[str | int]:
        parts = re.split("([0-9]+)", names[i])
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    count = min(max(round(math.sqrt(len(names))), FEWEST_BLOCKS), MOST_BLOCKS, len(names))
    return np.array_split(np.array(sorted(range(len(names)), key=natural)), count)


def compare(
    ours: Sequence[Sample], theirs: Sequence[Sample], key: str, name: str | None = None
) -> Difference | None:
    """Ours less theirs, in one score. The seeds pair up in order, or one side has a single run."""
    first, second = (np.array([run.values(key, name) for run in side]) for side in (ours, theirs))
    if np.isnan(first[:, 0]).any() or np.isnan(second[:, 0]).any():
        return None
    if name is None and (odd := ours[0].scope(key) ^ theirs[0].scope(key)):
        raise RoadDataError(
            f"{TITLES[key]} cannot be compared, as only one side scores {', '.join(sorted(odd))}; "
            "--classes chooses the same classes for both"
        )
    return difference(first - second)


def compare_runs(ours: Sample, theirs: Sample) -> Scores:
    """The difference in each score that both have."""
    found = {key: own for key in TITLES if (own := compare([ours], [theirs], key))}
    if not found:
        raise RoadDataError("the two have no score in common")
    return msgspec.to_builtins(found)


def difference(gains: Array) -> Difference:
    """From (seeds, 1 + blocks) differences: on all frames, then with each block left out."""
    whole, without = gains[:, 0], gains[:, 1:]
    value, (seeds, blocks) = float(whole.mean()), without.shape
    if blocks < 2 or np.isnan(without).any():
        return Difference(value, None, None, seeds, "too few frames")
    from_frames = (blocks - 1) * without.mean(axis=0).var()  # the jackknife's variance
    from_seeds = 0.0
    if seeds > 1:
        # That seeds differ on some frames shows in both variances, and must count only once.
        in_both = (blocks - 1) * (without - without.mean(axis=0)).var(axis=1).mean() / (seeds - 1)
        from_seeds = max(whole.var(ddof=1) / seeds - in_both, 0)
    # Cochran and Cox's t. Satterthwaite's covers as little as 89% with so few seeds.
    margin = from_frames * t_quantile(blocks - 1) + from_seeds * t_quantile(max(seeds - 1, 1))
    margin = float(margin / math.sqrt(from_frames + from_seeds)) if margin else 0.0
    low, high = value - margin, value + margin
    verdict: Verdict = "better" if low > 1e-9 else "worse" if high < -1e-9 else "within noise"
    return Difference(value, low, high, seeds, verdict)


@cache
def t_quantile(freedom: int) -> float:
    """Student's t at 97.5%. With t = √freedom tan θ, the density of θ is a power of cos θ."""
    edges = np.linspace(0, np.pi / 2, 4001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
