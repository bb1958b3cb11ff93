"""Mask R-CNN from torchvision's parts, taught not to take crowd regions for background.

Shapes: K classes; R boxes over the whole batch. torchvision's labels start at 1.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection import faster_rcnn, mask_rcnn, roi_heads, rpn
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import MultiScaleRoIAlign

from roaddata.core.runs import Size
from roaddata.models.backbone import PyramidModel, PyramidSettings
from roaddata.models.boxes import mask_targets, mostly_ignored, of_class
from roaddata.models.contract import (
    MASK_STRIDE,
    Batch,
    Five,
    Needs,
    Objects,
    Positive,
    Prediction,
    Share,
    Targets,
    seeded,
)
from roaddata.models.layers import mean_over_processes, weighted_mean

MASK_SIDE = 28
Matched = tuple[Tensor, Tensor]  # one frame's boxes, and the object that each one has found


class RcnnSettings(PyramidSettings, frozen=True):
    anchors: Five = (32, 64, 128, 256, 512)  # P2-P6
    proposals: Positive = 1000  # a frame, and twice as many in training
    rois: Positive = 512  # sampled from a training frame
    box_width: Positive = 1024
    mask_width: Positive = 256
    mask_depth: Positive = 4
    score_threshold: Share = 0.05

    @property
    def needs(self) -> Needs:
        return Needs(objects=True, patches=True)


class _Anchors(rpn.AnchorGenerator):
    """In float32. torchvision follows the maps' type, and 16 bits cannot hold a position."""

    def forward(self, images: ImageList, levels: list[Tensor]) -> list[Tensor]:
        return super().forward(images, [level[:0].float() for level in levels])


class _ProposalHead(rpn.RPNHead):
    def forward(self, levels: list[Tensor]) -> Any:
        return [[level.float() for level in output] for output in super().forward(levels)]


class _Proposals(rpn.RegionProposalNetwork):
    def assign_targets_to_anchors(self, anchors: list[Tensor], targets: list[Any]) -> Any:
        labels, boxes = super().assign_targets_to_anchors(anchors, targets)
        for own, places, truth in zip(labels, anchors, targets, strict=True):
            own.masked_fill_((own == 0) & mostly_ignored(truth["ignore"], places), -1)
        return labels, boxes

    def compute_loss(self, *given: Any) -> Any:
        return self.fg_bg_sampler.reweighted(super().compute_loss(*given), given[:2])


class _Sampler:
    """torchvision's choice of positives and negatives, with each frame's own seed."""

    def __init__(self, count: int, positive_share: float) -> None:
        self.choose = BalancedPositiveNegativeSampler(count, positive_share)
        self.frames: Sequence[Targets] = ()

    def __call__(self, labels: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        chosen = [self.choose([own]) for own, _ in zip(labels, seeded(self.frames), strict=True)]
        positives, negatives = [p for (p,), _ in chosen], [n for _, (n,) in chosen]
        self.sampled = torch.cat(positives + negatives).sum()
        return positives, negatives

    def reweighted(self, means: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        """Means over the latest sample, as parts of those over all processes.

        Where all is crowd nothing is sampled, and torchvision's means are not numbers.
        """
        share = self.sampled / mean_over_processes(self.sampled).clamp(min=1e-6)
        return [mean * share for mean in means] if self.sampled else [o.sum() * 0 for o in outputs]


class Heads(nn.Module):
    """Proposals, boxes and masks from P2-P5, each of `width` channels."""

    def __init__(self, settings: RcnnSettings, width: int, classes: int) -> None:
        super().__init__()
        s, counts = settings, {"training": 2 * settings.proposals, "testing": settings.proposals}
        self.rpn = _Proposals(
            _Anchors(tuple((side,) for side in s.anchors), ((0.5, 1.0, 2.0),) * 5),
            _ProposalHead(width, 3),
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n=counts,
            post_nms_top_n=counts,
            nms_thresh=0.7,
        )
        pooling = {"sampling_ratio": 2, "canonical_scale": 7 * s.anchors[0]}
        self.mask_pool = MultiScaleRoIAlign(list("2345"), MASK_SIDE // 2, **pooling)
        self.roi_heads = roi_heads.RoIHeads(
            MultiScaleRoIAlign(list("2345"), 7, **pooling),
            faster_rcnn.TwoMLPHead(width * 7 * 7, s.box_width),
            faster_rcnn.FastRCNNPredictor(s.box_width, classes + 1),
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=s.rois,
            positive_fraction=0.25,
            bbox_reg_weights=(10.0, 10.0, 5.0, 5.0),
            score_thresh=s.score_threshold,
            nms_thresh=0.5,
            detections_per_img=2**31,  # `detect` has its own limit
            mask_head=mask_rcnn.MaskRCNNHeads(width, (s.mask_width,) * s.mask_depth, 1),
            mask_predictor=mask_rcnn.MaskRCNNPredictor(s.mask_width, s.mask_width, classes + 1),
        )
        self.rpn.fg_bg_sampler = _Sampler(256, 0.5)
        self.roi_heads.fg_bg_sampler = _Sampler(s.rois, 0.25)

    def _propose(self, levels: list[Tensor], sizes_hw: Sequence[Size], truth: Any = None) -> Any:
        # Of the images, torchvision reads only the padded size.
        images = ImageList(torch.empty(0, *_padded(levels)), list(sizes_hw))
        return self.rpn(images, dict(enumerate([*levels, levels[-1][..., ::2, ::2]])), truth)

    @staticmethod
    def _pool(pool: nn.Module, levels: list[Tensor], boxes: Sequence[Tensor]) -> Tensor:
        named = dict(zip("2345", (level.float() for level in levels), strict=True))
        return pool(named, list(boxes), [_padded(levels)])

    def _classify(self, levels: list[Tensor], boxes: list[Tensor]) -> list[Tensor]:
        """(R, K + 1) logits and (R, 4 (K + 1)) corrections."""
        heads = self.roi_heads
        features = heads.box_head(self._pool(heads.box_roi_pool, levels, boxes))
        return [output.float() for output in heads.box_predictor(features)]

    def mask_logits(self, levels: list[Tensor], boxes: Sequence[Tensor], labels: Tensor) -> Tensor:
        """(R, 28, 28) for each frame's boxes, whose classes are the (R,) `labels`."""
        features = self.roi_heads.mask_head(self._pool(self.mask_pool, levels, boxes))
        return of_class(self.roi_heads.mask_predictor(features), labels + 1)

    def box_losses(
        self, levels: list[Tensor], sizes_hw: Sequence[Size], targets: Sequence[Targets]
    ) -> tuple[dict[str, Tensor], list[Matched]]:
        """The losses up to the boxes, and the sampled proposals that found an object."""
        truth = [{"boxes": t.boxes_xyxy, "labels": t.labels + 1} for t in targets]
        for own, frame in zip(truth, targets, strict=True):
            own |= {"ignore": frame.ignore, "masks": frame.patches}
        self.rpn.fg_bg_sampler.frames = self.roi_heads.fg_bg_sampler.frames = targets
        proposals, first = self._propose(levels, sizes_hw, truth)
        usable = [p[~mostly_ignored(t.ignore, p)] for p, t in zip(proposals, targets, strict=True)]
        boxes, owners, labels, wanted = self.roi_heads.select_training_samples(usable, truth)
        outputs = self._classify(levels, boxes)
        second = roi_heads.fastrcnn_loss(*outputs, labels, wanted)
        category, box = self.roi_heads.fg_bg_sampler.reweighted(second, outputs)
        losses = {
            "proposal": first["loss_objectness"] + first["loss_rpn_box_reg"],
            "category": category,
            "box": box,
        }
        found = zip(boxes, owners, labels, strict=True)
        return losses, [(box[label > 0], owner[label > 0]) for box, owner, label in found]

    def detect(
        self, levels: list[Tensor], sizes_hw: Sequence[Size], limit: int
    ) -> list[list[Tensor]]:
        """The boxes, scores and labels of each frame, best first."""
        proposals, _ = self._propose(levels, sizes_hw)
        outputs = self._classify(levels, proposals)
        found = self.roi_heads.postprocess_detections(*outputs, proposals, sizes_hw)
        return [[b[:limit], s[:limit], c[:limit] - 1] for b, s, c in zip(*found, strict=True)]

    @staticmethod
    def class_layers(classes: Sequence[str]) -> dict[str, Sequence[str]]:
        names = ["__background__", *classes]
        return {
            "heads.roi_heads.box_predictor.cls_score": names,
            "heads.roi_heads.box_predictor.bbox_pred": [f"{n}/{i}" for n in names for i in "xywh"],
            "heads.roi_heads.mask_predictor.mask_fcn_logits": names,
        }


def _padded(levels: Sequence[Tensor]) -> Size:
    return levels[0].shape[2] * MASK_STRIDE, levels[0].shape[3] * MASK_STRIDE


def mask_truth(targets: Sequence[Targets], matched: Sequence[Matched]) -> tuple[Tensor, Tensor]:
    """The (R,) classes and (R, 28, 28) masks that the matched boxes should give."""
    pairs = list(zip(targets, matched, strict=True))
    masks = [mask_targets(own, owners, boxes, MASK_SIDE) for own, (boxes, owners) in pairs]
    return torch.cat([own.labels[owners] for own, (_, owners) in pairs]), torch.cat(masks)


def mask_loss(logits: Tensor, truth: Tensor) -> Tensor:
    each = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean((1, 2))
    return weighted_mean(each, torch.ones_like(each))


class MaskRcnn(PyramidModel):
    Settings = RcnnSettings

    def __init__(
        self, settings: RcnnSettings, classes: Sequence[str], semantic_classes: Sequence[str]
    ) -> None:
        super().__init__(settings, classes, semantic_classes)
        self.heads = Heads(settings, settings.pyramid_width, len(classes))

    @staticmethod
    def class_layers(classes: Sequence[str], _: Sequence[str]) -> dict[str, Sequence[str]]:
        return Heads.class_layers(classes)

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.pyramid(self.backbone(images))

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        levels = self(batch.images)
        losses, matched = self.heads.box_losses(levels, batch.sizes_hw, batch.targets)
        labels, truth = mask_truth(batch.targets, matched)
        logits = self.heads.mask_logits(levels, [boxes for boxes, _ in matched], labels)
        return losses | {"mask": mask_loss(logits, truth)}

    def predict(self, images: Tensor, sizes_hw: Sequence[Size], limit: int) -> list[Prediction]:
        levels, predictions = self(images), []
        for i, (boxes, scores, labels) in enumerate(self.heads.detect(levels, sizes_hw, limit)):
            logits = self.heads.mask_logits([level[i, None] for level in levels], [boxes], labels)
            predictions.append(Prediction(Objects(labels, scores, logits.sigmoid(), boxes, scores)))
        return predictions
