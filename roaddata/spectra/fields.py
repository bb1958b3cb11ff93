"""Each instance pixel's vectors to the nearest and the farthest edge pixel of its instance."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from roaddata.core.errors import RoadDataError
from roaddata.core.limits import MAX_PIXELS
from roaddata.core.runs import Array
from roaddata.spectra import kernels

SIZE_BITS = 12  # the size target is log2(side) / 12, which stays within tanh's range up to 4096


@dataclass(frozen=True, eq=False)
class Instances:
    """The N instances of an id map, by rising id, and their R runs along the rows."""

    ids: Array  # (N,)
    boxes_xywh: Array  # (N, 4), tight round all of an instance's parts
    areas: Array  # (N,)
    runs: Array = field(repr=False)  # (R, 4): y, first x, last x, instance; in reading order
    order: Array = field(repr=False)  # (R,): instance i has runs[order[bounds[i] : bounds[i + 1]]]
    bounds: Array = field(repr=False)  # (N + 1,)

    @classmethod
    def of(cls, ids: Array) -> Self:
        used = np.flatnonzero(np.bitwise_or.reduce(ids, axis=1))  # most rows of a street are empty
        top, bottom = (used[0], used[-1] + 1) if len(used) else (0, 0)
        flat, width = ids[top:bottom].ravel(), ids.shape[1]
        starts = np.ones(flat.size + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=starts[1:-1])
        starts[::width] = True
        edges = np.flatnonzero(starts)
        kept = np.flatnonzero(flat[edges[:-1]])
        begins, lengths = edges[kept], edges[kept + 1] - edges[kept]
        values, counts = np.unique(own := flat[begins], return_counts=True)
        ys, firsts = np.divmod(begins + top * width, width)
        lasts = firsts + lengths - 1
        runs = np.stack((ys, firsts, lasts, values.searchsorted(own)), axis=1, dtype=np.int64)
        order, bounds = own.argsort(kind="stable"), np.append(0, counts.cumsum())
        x, y = (np.minimum.reduceat(column[order], bounds[:-1]) for column in (firsts, ys))
        right, low = (np.maximum.reduceat(column[order], bounds[:-1]) for column in (lasts, ys))
        boxes = np.stack((x, y, right - x + 1, low - y + 1), axis=1)
        return cls(values, boxes, np.add.reduceat(lengths[order], bounds[:-1]), runs, order, bounds)


@dataclass(frozen=True, eq=False)
class Spectra:
    """`nearest` and `farthest` are (2, H, W) int32 (dx, dy) in pixels, and 0 off the instances."""

    nearest: Array
    farthest: Array
    instances: Instances

    def normalised(self, stride: float = 1) -> Array:
        """(6, H, W) float32: d_max and d_min over the instance's (w, h), then log2(w, h) / 12.

        For an id map that was made smaller, `stride` gives the size target in input pixels.
        """
        if not stride > 0:
            raise RoadDataError(f"stride must be positive, not {stride}")
        runs, sizes_wh = self.instances.runs, self.instances.boxes_xywh[:, 2:].astype(np.float64)
        planes = np.zeros((6, *self.nearest.shape[1:]), np.float32)
        kernels.divide(planes[0:2], self.farthest, runs, sizes_wh)
        kernels.divide(planes[2:4], self.nearest, runs, sizes_wh)
        kernels.paint(planes[4:6], runs, np.log2(sizes_wh * stride) / SIZE_BITS)
        return planes

    def weights(self) -> Array:
        """(H, W) float32: 1 / sqrt(area) on instances, and 0 elsewhere."""
        planes = np.zeros((1, *self.nearest.shape[1:]), np.float32)
        kernels.paint(planes, self.instances.runs, 1 / np.sqrt(self.instances.areas[:, None]))
        return planes[0]


def distance_spectra(ids: ArrayLike) -> Spectra:
    """The exact spectra of an (H, W) integer map in which 0 is no instance.

    An instance is all the pixels of one id, connected or not. Its edge pixels are those with a
    4-neighbour outside it or outside the map. Of equally distant ones, the one with the smallest
    y wins, and then the one with the smallest x.
    """
    ids = np.asarray(ids)
    if ids.ndim != 2 or ids.dtype.kind not in "biu" or not 0 < ids.size <= MAX_PIXELS:
        raise RoadDataError(
            f"instance ids must be an (H, W) integer map of 1 to {MAX_PIXELS:,} pixels, "
            f"not {ids.dtype} of shape {ids.shape}"
        )
    instances = Instances.of(ids)
    nearest, farthest = np.zeros((2, 2, *ids.shape), np.int32)
    if len(runs := instances.runs):
        band = ids[runs[0, 0] : runs[-1, 0] + 1]
        changes = np.ones((len(band) + 1, ids.shape[1]), bool)
        np.not_equal(band[1:], band[:-1], out=changes[1:-1])
        kernels.fill_nearest(nearest, runs, changes)
        kernels.fill_farthest(farthest, runs.take(instances.order, axis=0), instances.bounds)
    return Spectra(nearest, farthest, instances)
