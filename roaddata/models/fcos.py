"""The FCOS detector, on P3-P7.

Shapes: K classes; L locations over all levels, row by row; N objects.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import batched_nms, sigmoid_focal_loss

from roaddata.core.runs import Size
from roaddata.models.boxes import box_areas, mostly_ignored
from roaddata.models.contract import Targets
from roaddata.models.layers import (
    FOCAL_BIAS,
    mean_over_processes,
    one_hot,
    output_conv,
    processes,
    tower,
    weighted_mean,
)

STRIDES = (8, 16, 32, 64, 128)
_MOST_CANDIDATES = 1000  # on each level


class Dense(NamedTuple):
    """The detector's outputs, in float32."""

    logits: Tensor  # (B, L, K)
    centreness: Tensor  # (B, L) logits
    distances: Tensor  # (B, L, 4) to the left, top, right and bottom, in strides
    places: Tensor  # (L, 3) x, y and stride
    counts: list[int]  # of the locations on each level


class Fcos(nn.Module):
    offset: Tensor  # of a location within its cell. torchvision's weights bring their own, 0.

    def __init__(self, width: int, depth: int, classes: int) -> None:
        super().__init__()
        self.p6, self.p7 = (nn.Conv2d(width, width, 3, stride=2, padding=1) for _ in range(2))
        self.category_tower = tower(width, width, depth, bias=True)
        self.box_tower = tower(width, width, depth, bias=True)
        self.category_out = output_conv(width, classes, FOCAL_BIAS)
        self.box_out = output_conv(width, 4, bias=1.0)  # above zero, where the ReLU has a slope
        self.centreness_out = output_conv(width, 1)
        self.scales = nn.Parameter(torch.ones(len(STRIDES)))
        self.register_buffer("offset", torch.tensor(0.5))

    def forward(self, levels: Sequence[Tensor]) -> Dense:
        p6 = self.p6(levels[-1])
        logits, centreness, distances, places = [], [], [], []
        for i, level in enumerate((*levels[-3:], p6, self.p7(p6.relu()))):
            logits.append(self.category_out(self.category_tower(level)).flatten(2).transpose(1, 2))
            x = self.box_tower(level)
            centreness.append(self.centreness_out(x).flatten(1))
            distances.append(
                (self.box_out(x).float() * self.scales[i]).relu().flatten(2).transpose(1, 2)
            )
            ys, xs = (torch.arange(side, device=x.device) + self.offset for side in x.shape[2:])
            ys, xs = torch.meshgrid(ys, xs, indexing="ij")
            places.append(torch.stack((xs, ys, torch.ones_like(xs)), 2).view(-1, 3) * STRIDES[i])
        return Dense(
            torch.cat(logits, dim=1).float(),
            torch.cat(centreness, dim=1).float(),
            torch.cat(distances, dim=1),
            torch.cat(places),
            [own.shape[0] for own in places],
        )


def assign(places: Tensor, boxes: Tensor, center_sampling: bool) -> tuple[Tensor, Tensor]:
    """(L,) the smallest object that each location must find, or -1, and (L, 4) its distances."""
    if not len(boxes):
        return places.new_full((len(places),), -1, dtype=torch.long), places.new_ones(
            len(places), 4
        )
    points, strides = places[:, None, :2], places[:, 2:]
    distances = torch.cat((points - boxes[:, :2], boxes[:, 2:] - points), 2) / strides[..., None]
    reach = distances.amax(2)  # (L, N). A level takes from 4 to 8 of its strides.
    claims = distances.amin(2) > 0
    claims &= ((reach >= 4) | (strides == STRIDES[0])) & ((reach <= 8) | (strides == STRIDES[-1]))
    if center_sampling:
        claims &= (distances[..., :2] - distances[..., 2:]).abs().amax(2) / 2 < 1.5
    least, owners = torch.where(claims, box_areas(boxes), torch.inf).min(1)
    own = distances[torch.arange(len(places), device=places.device), owners]
    found = least.isfinite()
    return torch.where(found, owners, -1), torch.where(found[:, None], own, 1.0)


def box_loss(first: Tensor, second: Tensor, kind: str) -> Tensor:
    """(...) between two sets of (..., 4) distances from the same points."""

    def sides(distances: Tensor) -> Tensor:
        return distances[..., :2] + distances[..., 2:]

    shared = sides(torch.minimum(first, second)).prod(-1)
    union = sides(first).prod(-1) + sides(second).prod(-1) - shared
    enclosing = sides(torch.maximum(first, second))
    if kind == "iou":  # the reference's 1 keeps the logarithm finite for an empty box
        return -((shared + 1) / (union + 1)).log()
    if kind == "giou":
        return 2 - shared / (union + 1e-7) - union / (enclosing.prod(-1) + 1e-7)
    apart = ((first - second)[..., 2:] - (first - second)[..., :2]).square().sum(-1) / 4
    return 1 - shared / (union + 1e-7) + apart / (enclosing.square().sum(-1) + 1e-7)


def losses(
    dense: Dense, targets: Sequence[Targets], kind: str, center_sampling: bool
) -> dict[str, Tensor]:
    assigned = [assign(dense.places, own.boxes_xyxy, center_sampling) for own in targets]
    owners, wanted = (torch.stack(own) for own in zip(*assigned, strict=True))
    positive = owners >= 0  # (B, L)
    classes, pairs = dense.logits.shape[2], zip(targets, owners, strict=True)
    truth = torch.stack([one_hot(own.labels, found, classes) for own, found in pairs])
    cells = to_boxes(dense.places, dense.places.new_full((4,), 0.5))
    counted = positive | ~torch.stack([mostly_ignored(own.ignore, cells) for own in targets])
    focal = (sigmoid_focal_loss(dense.logits, truth).sum(2) * counted).sum()

    near, far = wanted[..., :2], wanted[..., 2:]
    centreness = (near.minimum(far) / near.maximum(far)).prod(2).sqrt()
    entropy = F.binary_cross_entropy_with_logits(dense.centreness, centreness, reduction="none")
    return {
        "category": focal / mean_over_processes(positive.sum()).clamp(min=1 / processes()),
        "box": weighted_mean(box_loss(dense.distances, wanted, kind), centreness * positive),
        "centreness": weighted_mean(entropy, positive),
    }


def to_boxes(places: Tensor, distances: Tensor) -> Tensor:
    points, reach = places[:, :2], distances * places[:, 2:]
    return torch.cat((points - reach[:, :2], points + reach[:, 2:]), dim=1)


def decode(
    dense: Dense, frame: int, size_hw: Size, threshold: float, limit: int
) -> tuple[Tensor, Tensor, Tensor]:
    """One frame's boxes, scores and labels, best first."""
    chances, classes = dense.logits[frame].detach().sigmoid(), dense.logits.shape[2]
    scores = (chances * dense.centreness[frame, :, None].detach().sigmoid()).sqrt()
    scores, chances = scores.flatten(), chances.flatten()
    picked, start = [], 0
    for count in dense.counts:
        passed = (chances[start : start + count * classes] > threshold).nonzero()[:, 0] + start
        picked.append(passed[scores[passed].argsort(descending=True)[:_MOST_CANDIDATES]])
        start = start + count * classes
    flat = torch.cat(picked)
    at, labels, scores = flat // classes, flat % classes, scores[flat]
    boxes = to_boxes(dense.places[at], dense.distances[frame, at].detach()).clamp(min=0)
    boxes = torch.stack([boxes[:, i].clamp(max=size_hw[1 - i % 2]) for i in range(4)], dim=1)
    kept = batched_nms(boxes, scores, labels, 0.6)[:limit]
    return boxes[kept], scores[kept], labels[kept]
