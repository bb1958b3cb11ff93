"""CenterMask, with the switches that make it the Debris paper's network.

Shapes: K classes; R boxes over the whole batch.
"""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_iou, roi_align

from roaddata.core.runs import Size
from roaddata.models import fcos
from roaddata.models.attention import SpatialGate
from roaddata.models.backbone import PyramidModel, PyramidSettings
from roaddata.models.boxes import box_areas, of_class
from roaddata.models.contract import (
    Batch,
    Needs,
    Objects,
    Positive,
    Prediction,
    Share,
    Targets,
    seeded,
)
from roaddata.models.layers import conv_relu, weighted_mean
from roaddata.models.rcnn import MASK_SIDE, Matched, mask_loss, mask_truth

_TRAINING_DETECTIONS = 100


class CenterMaskSettings(PyramidSettings, frozen=True):
    tower_depth: Positive = 4
    dilated: bool = False
    dilation_rate: Positive = 3
    dilated_stages: tuple[Literal[1, 2, 3, 4], ...] = (4,)
    box_loss: Literal["iou", "giou", "diou"] = "iou"
    center_sampling: bool = True
    mask_level: Literal[2, 3] = 3  # the finest that masks are pooled from
    mask_width: Positive = 256
    mask_depth: Positive = 4
    scoring_width: Positive = 1024
    most_masks: Positive = 128  # per frame in the loss
    score_threshold: Share = 0.05

    @property
    def needs(self) -> Needs:
        return Needs(objects=True, patches=True)


def _convs(in_width: int, width: int, depth: int, last_stride: int = 1) -> list[nn.Module]:
    strides = [1] * (depth - 1) + [last_stride]
    return [conv_relu(width if i else in_width, width, s) for i, s in enumerate(strides)]


class SagMask(nn.Module):
    """The spatial-attention-guided mask head: (R, C, 14, 14) to (R, K, 28, 28) logits."""

    def __init__(self, in_width: int, width: int, depth: int, classes: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(*_convs(in_width, width, depth))
        self.gate = SpatialGate()
        self.up = nn.ConvTranspose2d(width, width, 2, stride=2)
        self.out = nn.Conv2d(width, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.convs(x)
        return self.out(self.up(x * self.gate(x)).relu())


class MaskScoring(nn.Module):
    """(R, C, 14, 14) features and (R, 28, 28) probabilities to (R, K) expected mask IoU."""

    def __init__(self, in_width: int, width: int, depth: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(*_convs(in_width + 1, width, depth, last_stride=2), nn.Flatten())
        self.hidden = nn.Sequential(
            nn.Linear(width * 7 * 7, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()
        )
        self.out = nn.Linear(hidden, classes)

    def forward(self, features: Tensor, masks: Tensor) -> Tensor:
        x = torch.cat((features, F.max_pool2d(masks[:, None], 2)), dim=1)
        return self.out(self.hidden(self.convs(x)))


def roi_levels(boxes: Tensor, size_hw: Size, finest: int) -> Tensor:
    """Adaptive RoI assignment: (N,) the pyramid level of each box, by its share of the frame."""
    shares = box_areas(boxes).clamp(min=1e-3) / (size_hw[0] * size_hw[1])
    return (5 + shares.log2()).ceil().clamp(finest, 5)


class CenterMask(PyramidModel):
    Settings = CenterMaskSettings
    settings: CenterMaskSettings
    exportable = True

    def __init__(
        self, settings: CenterMaskSettings, classes: Sequence[str], semantic_classes: Sequence[str]
    ) -> None:
        super().__init__(settings, classes, semantic_classes, finest=settings.mask_level)
        s, width = settings, settings.pyramid_width
        if s.dilated:
            self.backbone.dilate(s.dilated_stages, s.dilation_rate)
        self.detector = fcos.Fcos(width, s.tower_depth, len(classes))
        self.mask_head = SagMask(width, s.mask_width, s.mask_depth, len(classes))
        self.scoring = MaskScoring(width, s.mask_width, s.mask_depth, s.scoring_width, len(classes))

    @staticmethod
    def class_layers(classes: Sequence[str], _: Sequence[str]) -> dict[str, Sequence[str]]:
        return dict.fromkeys(("detector.category_out", "mask_head.out", "scoring.out"), classes)

    def forward(self, images: Tensor) -> tuple[list[Tensor], fcos.Dense]:
        levels = self.pyramid(self.backbone(images))
        return levels, self.detector(levels)

    def _pool(self, levels: Sequence[Tensor], frame: int, boxes: Tensor, size_hw: Size) -> Tensor:
        """(N, C, 14, 14) features of one frame's boxes."""
        assigned = roi_levels(boxes, size_hw, self.settings.mask_level)
        pooled, order = [], []
        for number, level in enumerate(levels, start=self.settings.mask_level):
            order.append((assigned == number).nonzero()[:, 0])
            rois, maps = F.pad(boxes[order[-1]], (1, 0)), level[frame, None].float()
            pooled.append(roi_align(maps, rois, MASK_SIDE // 2, 2.0**-number, 0, aligned=True))
        return torch.cat(pooled)[torch.cat(order).argsort()]

    def _masks(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """(R, 28, 28) logits, and (R,) the IoU that they are expected to have."""
        logits = of_class(self.mask_head(features), labels)
        return logits, of_class(self.scoring(features, logits.sigmoid()), labels)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        s, (levels, dense) = self.settings, self(batch.images)
        matched, features, whole = [], [], []
        for i, targets in enumerate(seeded(batch.targets)):
            size_hw = batch.sizes_hw[i]
            found, *_ = fcos.decode(dense, i, size_hw, s.score_threshold, _TRAINING_DETECTIONS)
            boxes, owners = _match(found, targets, s.most_masks)
            matched.append((boxes, owners))
            features.append(self._pool(levels, i, boxes, size_hw))
            areas = (targets.patches / 255).mean((1, 2)) * box_areas(targets.boxes_xyxy)
            whole.append(areas[owners] / box_areas(boxes))  # the whole true mask, in boxes
        labels, truth = mask_truth(batch.targets, matched)
        logits, expected = self._masks(torch.cat(features), labels)
        inside = (logits > 0).float()
        shared = (inside * truth).mean((1, 2))
        ious = shared / (inside.mean((1, 2)) + torch.cat(whole) - shared).clamp(min=1e-6)
        return fcos.losses(dense, batch.targets, s.box_loss, s.center_sampling) | {
            "mask": mask_loss(logits, truth),
            "mask_iou": weighted_mean((expected - ious).square() / 2, ious > 0),
        }

    def predict(self, images: Tensor, sizes_hw: Sequence[Size], limit: int) -> list[Prediction]:
        (levels, dense), predictions = self(images), []
        for i, size_hw in enumerate(sizes_hw):
            boxes, scores, labels = fcos.decode(
                dense, i, size_hw, self.settings.score_threshold, limit
            )
            if self.least_score:  # a mask's score is never above its box's
                boxes, scores, labels = (
                    own[scores.double() >= self.least_score] for own in (boxes, scores, labels)
                )
            logits, ious = self._masks(self._pool(levels, i, boxes, size_hw), labels)
            objects = Objects(labels, scores * ious.clamp(1e-3, 1), logits.sigmoid(), boxes, scores)
            predictions.append(Prediction(objects))
        return predictions


def _match(found: Tensor, targets: Targets, most: int) -> Matched:
    """At most `most` of the detected and the true boxes, each with its object at IoU 0.5."""
    boxes = torch.cat((found, targets.boxes_xyxy))
    ious, owners = F.pad(box_iou(boxes, targets.boxes_xyxy), (0, 1)).max(1)
    kept = (ious >= 0.5).nonzero()[:, 0]
    kept = kept[torch.randperm(len(kept), device=kept.device)[:most]]
    return boxes[kept], owners[kept]
