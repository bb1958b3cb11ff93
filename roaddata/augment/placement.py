"""Finding places for groups in a scene: on their own rows, on their ground, covering nothing."""

import numpy as np

from roaddata.augment.groups import Group
from roaddata.augment.rules import Rules
from roaddata.core.images import look_up
from roaddata.core.runs import Array, Mask
from roaddata.core.scene import Scene


class Site:
    """A scene that groups are being placed in."""

    def __init__(self, scene: Scene, rules: Rules) -> None:
        self._scene, self._rules = scene, rules
        self._taken = [*scene.masks(), *([scene.void] if scene.void else [])]
        if scene.semantic:
            keep = (*rules.pasted, *rules.occluders, *rules.protected)
            self._blocked = scene.semantic.table(dict.fromkeys(keep, 1), 0)

    def ground_table(self, group: Group) -> Array | None:
        """(256,) 1 for each semantic value that the group may stand on; None for anywhere."""
        ground, semantic = self._rules.ground_of(group.labels), self._scene.semantic
        return semantic.table(dict.fromkeys(ground, 1), 0) if semantic and ground else None

    def place(self, group: Group, rng: np.random.Generator) -> tuple[int, int] | None:
        """The (x, y) of the group's top-left corner, now taken, or None if it fits nowhere."""
        inside, ground = group.parts > 0, self.ground_table(group)
        semantic, (height, width) = self._scene.semantic, inside.shape
        for x, y in self._candidates(group, inside, ground, rng):
            if semantic:
                under = semantic.values[y : y + height, x : x + width]
                if (look_up(self._blocked, under) & inside).any():
                    continue
                if self._rules.flat and ground is not None and not ground[under[inside]].all():
                    continue
            mask = Mask.from_array(inside, self._scene.size_hw, (x, y))
            if not mask.overlaps(*self._taken):
                self._taken.append(mask)
                return x, y
        return None

    def _candidates(
        self, group: Group, inside: Array, ground: Array | None, rng: np.random.Generator
    ) -> list[list[int]]:
        """Corners for which the group is inside the frame and its support is on its ground."""
        rules, (rows, columns), (height, width) = self._rules, self._scene.size_hw, inside.shape
        row = round((group.lowest_row + 1) * rows / group.source_hw[0])  # of the support
        first = max(row - rules.row_reach(rows), height)
        last = min(row + rules.row_reach(rows), rows - 1)
        if first > last or width > columns:
            return []
        if ground is None or self._scene.semantic is None:
            lows, highs = (0, first - height), (columns - width + 1, last - height + 1)
            return rng.integers(lows, highs, (rules.tries, 2)).tolist()
        band = look_up(ground, self._scene.semantic.values[first : last + 1]).view(bool)
        if not len(valid := np.flatnonzero(band)):
            return []
        feet = np.flatnonzero(inside[-1])
        ys, xs = np.divmod(valid[rng.integers(len(valid), size=rules.tries)], columns)
        xs -= feet[len(feet) // 2]
        within = (xs >= 0) & (xs + width <= columns)
        ys, xs = ys[within], xs[within]
        grounded = band[ys[:, None], xs[:, None] + feet].mean(axis=1) >= rules.least_grounded
        return np.stack((xs, ys + first - height), axis=1)[grounded].tolist()
