"""SOLO's grid cells: which object each one answers for, and which of its answers survive.

Shapes: G cells over all levels, row by row; N objects; masks are h by w, at stride 4.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roaddata.models.contract import MASK_STRIDE, Targets

IGNORED = -2  # the owner of a cell that is neither an object's nor background
_CENTRE_SHARE = 0.1  # of the box's sides, on either side of the centre of mass
_LEAST_AREAS = (8, 8, 16, 32, 32)  # of a mask at stride 4, as in the reference


class Grid(nn.Module):
    """The cells divide the padded batch, whatever its shape."""

    cells_xy: Tensor  # (G, 2) column and row
    sides: Tensor  # (G, 1) S of the cell's level
    smallest: Tensor  # (G,), as are the rest
    largest: Tensor
    typical: Tensor
    least_areas: Tensor

    def __init__(
        self,
        grids: Sequence[int],
        smallest: Sequence[int],
        largest: Sequence[int],
        typical: Sequence[int],
    ) -> None:
        super().__init__()
        self.grids, self.scale_range = grids, (min(smallest), max(largest))
        levels = torch.arange(len(grids)).repeat_interleave(torch.tensor(grids) ** 2)
        rows_columns = [torch.cartesian_prod(torch.arange(s), torch.arange(s)) for s in grids]
        buffers = {
            "cells_xy": torch.cat(rows_columns).flip(1),
            "sides": torch.tensor(grids)[levels, None],
            "smallest": torch.tensor(smallest)[levels],
            "largest": torch.tensor(largest)[levels],
            "typical": torch.tensor(typical)[levels],
            "least_areas": torch.tensor(_LEAST_AREAS)[levels] * largest[0] ** 2 / 96**2,
        }
        for name, values in buffers.items():
            self.register_buffer(name, values.float(), persistent=False)

    def assigned(self, targets: Targets, most: int | None) -> Targets:
        """With their `owners`, and at most `most` `cells`."""
        owners = self.assign(targets.boxes_xyxy, targets.masks)
        owners[(owners < 0) & self._ignored(targets.ignore)] = IGNORED
        return replace(targets, owners=owners, cells=_sample(owners, most, targets.seed))

    def assign(self, boxes_xyxy: Tensor, masks: Tensor) -> Tensor:
        """(G,) the object that each cell must find, or -1. The smaller wins a contested cell."""
        if not len(masks):
            return torch.full_like(self.typical, -1, dtype=torch.long)
        by_x, by_y = (masks.sum(axis, dtype=torch.float32) for axis in (1, 2))
        areas = by_x.sum(1).clamp(min=1)
        # (N, 1, 2), as shares of the padded size
        centres = torch.stack([(m * _centres(m)).sum(1) / areas for m in (by_x, by_y)], 1)[:, None]
        sizes = boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]
        padded_wh = sizes.new_tensor([masks.shape[2], masks.shape[1]]) * MASK_STRIDE
        reach = (_CENTRE_SHARE * sizes / padded_wh)[:, None]

        middle = (centres * self.sides).floor()  # (N, G, 2)
        first = ((centres - reach) * self.sides).floor().maximum(middle - 1)
        last = ((centres + reach) * self.sides).floor().minimum(middle + 1)
        scales = sizes.prod(1, keepdim=True).sqrt().clamp(*self.scale_range)
        claims = ((self.cells_xy >= first) & (self.cells_xy <= last)).all(2)
        claims &= (scales >= self.smallest) & (scales <= self.largest)  # (N, G)
        least, owners = torch.where(claims, areas[:, None], torch.inf).min(0)
        return torch.where(least.isfinite(), owners, -1)

    def _ignored(self, ignore: Tensor) -> Tensor:
        """(G,) whether a quarter or more of the cell is crowd or void, given (h, w) in 0-255."""
        shares = ignore[None, None] / 255
        pooled = [
            F.interpolate(shares, (s, s), mode="bilinear", antialias=True) for s in self.grids
        ]
        return torch.cat([level.flatten() for level in pooled]) >= 0.25

    def distance_penalty(self, outputs: Tensor, cells: Tensor, size_hw: Sequence[int]) -> Tensor:
        """The locality prior: (P, 4) log-scales and offsets to (P, h, w), rising with distance."""
        typical = self.typical[cells, None] / MASK_STRIDE
        shares = (self.cells_xy[cells] + 0.5) / self.sides[cells]
        offsets, radii = outputs[:, 2:] * typical / 4, typical * outputs[:, :2].clamp(-2, 2).exp()
        squares = []
        for i, side in enumerate((size_hw[1], size_hw[0])):
            centres = shares[:, i, None] * side + offsets[:, i, None]
            distances = torch.arange(side, device=cells.device) + 0.5 - centres
            squares.append(2 * (distances / radii[:, i, None]).square())
        return (squares[1][:, :, None] + squares[0][:, None]).clamp(max=60)

    def local_maxima(self, scores: Tensor) -> Tensor:
        """(G, K) scores, zeroed where the left, upper or upper-left neighbour's is higher."""
        kept = []
        for level, side in zip(scores.split([s * s for s in self.grids]), self.grids, strict=True):
            planes = level.T.reshape(-1, 1, side, side)
            highest = F.max_pool2d(planes, 2, stride=1, padding=1)[..., :-1, :-1]
            kept.append((planes * (planes == highest)).flatten(1).T)
        return torch.cat(kept)


def _sample(owners: Tensor, most: int | None, seed: int) -> Tensor:
    """The positive cells, or `most` of them at random, with each object taking turns."""
    cells = (owners >= 0).nonzero()[:, 0]
    if most is None or len(cells) <= most:
        return cells
    cells = cells[torch.randperm(len(cells), generator=torch.Generator().manual_seed(seed))]
    turns = (owners[cells, None] == owners[cells]).tril().sum(1)
    return cells[turns.argsort(stable=True)[:most]]


def _centres(sums: Tensor) -> Tensor:
    return (torch.arange(sums.shape[1], device=sums.device) + 0.5) / sums.shape[1]


def matrix_nms(masks: Tensor, labels: Tensor) -> Tensor:
    """(N,) the factor on each score, for (N, pixels) masks of 0 and 1 in falling score order."""
    shared, areas = masks @ masks.T, masks.sum(1)
    unions = (areas[:, None] + areas - shared).clamp(min=1)
    ious = (shared / unions).triu(1) * (labels[:, None] == labels)
    suppressed = ious.amax(0)  # how far each mask is itself a copy of a better one
    return torch.exp(-2 * (ious.square() - suppressed[:, None].square())).amin(0)
