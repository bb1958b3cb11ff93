"""Finding places for groups in a scene: on their own rows, on their ground, covering nothing."""

import numpy as np

from roaddata.augment.groups import Group, meets
from roaddata.augment.rules import Names, Rules
from roaddata.core.compiled import compiled
from roaddata.core.errors import RoadDataError
from roaddata.core.runs import Array, Mask
from roaddata.core.scene import Scene


class Site:
    """A scene that groups are being placed in."""

    def __init__(self, scene: Scene, rules: Rules) -> None:
        self._scene, self._rules = scene, rules
        self._objects = [(mask, mask.box) for mask in (*scene.masks(), scene.void) if mask]
        self._pasted = np.zeros(scene.size_hw, np.uint8)
        self._values = scene.semantic.values if scene.semantic else self._pasted
        if (self._values.shape, self._values.dtype) != (self._pasted.shape, np.uint8):
            raise RoadDataError("a scene's semantic map must be uint8, and of the scene's size")
        self._kept = self._named((*rules.pasted, *rules.occluders, *rules.protected), False)
        self._grounds = {own: self._named(own, True) for own in {(), *rules.grounds.values()}}

    def _named(self, names: Names, otherwise: bool) -> Array:
        """(256,) bool: the values that have these names; `otherwise` without names or a map."""
        if not (names and self._scene.semantic):
            return np.full(256, otherwise)
        return self._scene.semantic.table(dict.fromkeys(names, 1), 0).view(bool)

    def place(self, group: Group, rng: np.random.Generator) -> tuple[int, int] | None:
        """The (x, y) of the group's top-left corner, now taken, or None if it fits nowhere."""
        rules, size_hw = self._rules, self._scene.size_hw
        rows, (height, width) = size_hw[0], group.parts.shape
        row = round((group.lowest_row + 1) * rows / group.source_hw[0])  # of the support
        first, last = row - rules.row_reach(rows), row + rules.row_reach(rows)
        ground = self._grounds[rules.ground_of(group.labels)]
        blocked = self._kept | ~ground if rules.flat else self._kept
        band = max(first, height), min(last, rows - 1)
        draws = rng.random(rules.tries)
        corners = _grounded(self._values, ground, group.parts, *band, draws, rules.least_grounded)
        while len(corners := _from_free(self._values, blocked, self._pasted, group.parts, corners)):
            (x, y), corners = corners[0].tolist(), corners[1:]
            window = np.s_[y : y + height, x : x + width]
            near = [mask for mask, box in self._objects if meets(box, window)]
            if not (near and Mask.from_array(group.parts, size_hw, (x, y)).overlaps(*near)):
                self._pasted[window] |= group.parts
                return x, y
        return None


@compiled
def _grounded(
    values: Array, ground: Array, parts: Array, first: int, last: int, draws: Array, least: float
) -> Array:
    """(N, 2) corners at which the group is inside the frame and stands on its ground.

    Each of the `draws`, in [0, 1), picks a ground pixel of rows first..last to stand on.
    """
    (height, width), columns = parts.shape, values.shape[1]
    valid, count = np.empty(max(last + 1 - first, 0) * columns, np.int32), np.uint64(0)
    for y in range(first, last + 1):
        for x, value in enumerate(values[y]):
            valid[count] = y * columns + x
            count += np.uint64(ground[value])
    feet = np.nonzero(parts[-1])[0]
    corners, found = np.empty((len(draws), 2), np.int64), 0
    for draw in draws[: len(draws) if count else 0]:
        y, x = divmod(valid[int(draw * count)], columns)
        x -= feet[len(feet) // 2]
        if x >= 0 and x + width <= columns:
            standing = 0
            for foot in feet:
                standing += ground[values[y, x + foot]]
            if standing / len(feet) >= least:
                corners[found, 0], corners[found, 1] = x, y - height
                found += 1
    return corners[:found]


@compiled
def _from_free(values: Array, blocked: Array, pasted: Array, parts: Array, corners: Array) -> Array:
    """`corners` from the first at which the group covers no blocked class and no earlier paste."""
    for i in range(len(corners)):
        x, y = corners[i, 0], corners[i, 1]
        for row in range(len(parts) - 1, -1, -1):  # most things in the way are near the ground
            own, under, taken, hit = parts[row], values[y + row, x:], pasted[y + row, x:], False
            for column in range(len(own)):
                hit |= (own[column] > 0) & (blocked[under[column]] | (taken[column] > 0))
            if hit:
                break
        else:
            return corners[i:]
    return corners[:0]
