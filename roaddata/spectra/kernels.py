"""The compiled loops. They see instances only as runs along rows, so background costs nothing.

A run is a row of (y, first x, last x, instance) in an (R, 4) int64 array. A field is (2, H, W).
"""

from typing import Any

import numpy as np

from roaddata.core.compiled import compiled
from roaddata.core.runs import Array

# An unsigned index spares Numba its test for a negative one, which is a fifth of the time here.
_ZERO, _ONE = np.uint64(0), np.uint64(1)


@compiled
def _envelope(points: Array, sign: int, y: int, first: int, last: int, pieces: Array) -> None:
    """Cut x = first..last of row y into pieces that share their nearest of the (N, 2) `points`.

    With `sign` -1 it is their farthest. Points come by rising sign * x. Fills `pieces` with rows
    of (first x, point's x, point's y, cost), and then one that starts at last + 1.
    """
    # Less the x² that all share, a point's squared distance is a line in x: cost - 2 px x.
    count = _ZERO
    for i in range(len(points)):
        px, py = points[i, 0], points[i, 1]
        cost, begin = sign * (px * px + (py - y) * (py - y)), first
        while count:
            top = count - _ONE
            start, qx, qy, rival = pieces[top, 0], pieces[top, 1], pieces[top, 2], pieces[top, 3]
            loses_ties = (py > qy) | ((py == qy) & (px > qx))
            # The new point wins wherever step * x >= gap.
            step, gap = 2 * sign * (px - qx), cost - rival + loses_ties
            if step * start < gap:
                begin = last + 1 if step * last < gap else (gap + step - 1) // step
                break
            count = top
        if begin <= last:
            pieces[count, 0], pieces[count, 1] = begin, px
            pieces[count, 2], pieces[count, 3] = py, cost
            count += _ONE
    pieces[count, 0] = last + 1


@compiled
def _point_at(field: Array, y: int, first: int, last: int, pieces: Array, piece: Any) -> Any:
    """Write one run's vectors, starting the search at `piece`. Returns the last piece used."""
    dx, dy = field[0, y, first : last + 1], field[1, y, first : last + 1]
    for i in range(len(dx)):
        while pieces[piece + _ONE, 0] <= first + i:
            piece += _ONE
        dx[i], dy[i] = pieces[piece, 1] - first - i, pieces[piece, 2] - y
    return piece


@compiled
def fill_nearest(field: Array, runs: Array, changes: Array) -> None:
    """`runs` are in reading order. `changes` marks each pixel that differs from the one above.

    It has the rows from the first run's to the one below the last run's.
    The nearest edge pixel of each column comes first, then the best column of each run. No
    other column can win, since the run's own ends are edge pixels and are nearer.
    """
    width = field.shape[2]
    edge_y = np.zeros(width, np.int32)
    for i in range(len(runs)):
        y, first, last = runs[i, 0], runs[i, 1], runs[i, 2]
        edge_y[first] = edge_y[last] = y
        up, down = changes[y - runs[0, 0]], changes[y - runs[0, 0] + 1]
        for x in range(np.uint64(first), np.uint64(last + 1)):
            edge_y[x] = field[1, y, x] = y if up[x] | down[x] else edge_y[x]
    points, pieces = np.empty((width, 2), np.int64), np.empty((width + 1, 4), np.int64)
    for i in range(len(runs) - 1, -1, -1):
        y, first, last = runs[i, 0], runs[i, 1], runs[i, 2]
        for x in range(np.uint64(first), np.uint64(last + 1)):
            above = field[1, y, x]
            edge_y[x] = below = y if above == y else edge_y[x]
            points[x, 0], points[x, 1] = x, above if y - above <= below - y else below
        _envelope(points[first : last + 1], np.int64(1), y, first, last, pieces)
        _point_at(field, y, first, last, pieces, _ZERO)


@compiled
def _hull(runs: Array, corners: Array) -> Array:
    """The convex hull of runs in reading order, by falling x, in the buffer `corners`."""
    count, ends = 0, 2 * len(runs)
    for side in range(2):  # Andrew's monotone chain, down and then up
        base = count
        for i in range(ends):
            end = ends - 1 - i if side else i
            x, y = runs[end // 2, 1 + end % 2], runs[end // 2, 0]
            while count - base > 1:
                ax, ay = corners[count - 2, 0], corners[count - 2, 1]
                bx, by = corners[count - 1, 0], corners[count - 1, 1]
                if (bx - ax) * (y - ay) < (by - ay) * (x - ax):
                    break
                count -= 1
            corners[count, 0], corners[count, 1] = x, y
            count += 1
    for i in range(1, count):  # corners are few, and a library sort triples the time to compile
        x, y, at = corners[i, 0], corners[i, 1], i
        while at and corners[at - 1, 0] < x:
            corners[at, 0], corners[at, 1] = corners[at - 1, 0], corners[at - 1, 1]
            at -= 1
        corners[at, 0], corners[at, 1] = x, y
    return corners[:count]


@compiled
def fill_farthest(field: Array, runs: Array, bounds: Array) -> None:
    """Instance i has runs[bounds[i] : bounds[i + 1]]. Only a corner of its hull can be farthest."""
    room = 4 * field.shape[1] + 4  # each chain keeps two points of a row at most
    corners, pieces = np.empty((room, 2), np.int64), np.empty((room, 4), np.int64)
    for instance in range(len(bounds) - 1):
        own = runs[bounds[instance] : bounds[instance + 1]]
        hull, piece = _hull(own, corners), _ZERO
        for i in range(len(own)):
            y, first, last = own[i, 0], own[i, 1], own[i, 2]
            if i == 0 or y != own[i - 1, 0]:
                _envelope(hull, np.int64(-1), y, first, field.shape[2] - 1, pieces)
                piece = _ZERO
            piece = _point_at(field, y, first, last, pieces, piece)


@compiled
def paint(planes: Array, runs: Array, values: Array) -> None:
    """Give each instance's pixels in the (C, H, W) `planes` its row of the (N, C) `values`."""
    for channel in range(len(planes)):
        for i in range(len(runs)):
            y, value = runs[i, 0], values[runs[i, 3], channel]
            for x in range(runs[i, 1], runs[i, 2] + 1):
                planes[channel, y, x] = value


@compiled
def divide(planes: Array, field: Array, runs: Array, sizes_wh: Array) -> None:
    """Write each instance's vectors over its width and height into the (2, H, W) `planes`."""
    for axis in range(2):
        for i in range(len(runs)):
            y, side = runs[i, 0], sizes_wh[runs[i, 3], axis]
            for x in range(runs[i, 1], runs[i, 2] + 1):
                planes[axis, y, x] = field[axis, y, x] / side
