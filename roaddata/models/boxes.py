"""Maps that are stretched over boxes. Boxes are (N, 4) float32, x0, y0, x1, y1, in pixels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from roaddata.models.contract import MASK_STRIDE, Targets
from roaddata.models.layers import full_precision


def box_areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def resample(
    maps: Tensor, from_xyxy: Tensor, to_xyxy: Tensor, size_hw: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """(N, m, n) maps that span one box each, seen on a grid that spans another.

    Returns (N, h, w) bilinear values, with the border repeated outside, and the share of each
    cell that lies inside the first box.
    """
    weights, shares = [], []
    for axis, cells, known in zip((1, 0), size_hw, maps.shape[1:], strict=True):
        (low, high), (first, last) = (box[:, axis::2].T[..., None] for box in (from_xyxy, to_xyxy))
        steps = torch.linspace(0, 1, cells + 1, device=maps.device)
        edges = (first + steps * (last - first) - low) / (high - low).clamp(min=1e-3)  # 0-1 inside
        centres = ((edges[:, 1:] + edges[:, :-1]) * known / 2 - 0.5).clamp(0, known - 1)
        distances = (centres[..., None] - torch.arange(known, device=maps.device)).abs()
        weights.append((1 - distances).relu())  # (N, cells, known)
        shares.append(edges.clamp(0, 1).diff() / edges.diff().clamp(min=1e-9))
    with full_precision(maps):
        values = weights[0] @ maps.float() @ weights[1].mT
    return values, shares[0][:, :, None] * shares[1][:, None]


def mask_targets(targets: Targets, owners: Tensor, boxes: Tensor, side: int) -> Tensor:
    """(N, side, side) in 0-1: how much of each cell of each box its owner covers."""
    patches, own_boxes = targets.patches[owners] / 255, targets.boxes_xyxy[owners]
    values, inside = resample(patches, own_boxes, boxes, (side, side))
    return values * inside


def mostly_ignored(ignore: Tensor, boxes: Tensor) -> Tensor:
    """(N,) whether over half of the box is crowd or void, given (h, w) coverage in 0-255."""
    sums = F.pad(ignore.cumsum(0).cumsum(1), (1, 0, 1, 0))
    cells = (boxes / MASK_STRIDE).round().long()
    (x0, x1), (y0, y1) = (cells[:, i::2].clamp(0, ignore.shape[1 - i]).T for i in (0, 1))
    covered = sums[y1, x1] - sums[y0, x1] - sums[y1, x0] + sums[y0, x0]
    return 2 * covered > 255 * (y1 - y0) * (x1 - x0)


def of_class(outputs: Tensor, labels: Tensor) -> Tensor:
    """(N, K, ...) outputs to the (N, ...) of each one's own class, in float32."""
    return outputs[torch.arange(labels.shape[0], device=labels.device), labels].float()
