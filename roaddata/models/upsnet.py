"""UPSNet, with the switches that make it the Distance spectra network.

Shapes: C semantic classes; R boxes over the whole batch; maps are h by w, at stride 4.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import deform_conv2d, roi_align

from roaddata.core.errors import RoadDataError
from roaddata.core.images import VOID
from roaddata.core.runs import Size
from roaddata.models.backbone import PyramidModel
from roaddata.models.contract import (
    MASK_STRIDE,
    Batch,
    Needs,
    Objects,
    Positive,
    Prediction,
    Share,
    seeded,
)
from roaddata.models.fusion import Fusion, paste
from roaddata.models.layers import (
    conv_relu,
    cross_entropy,
    full_precision,
    output_conv,
    resize,
    tower,
    weighted_mean,
)
from roaddata.models.rcnn import MASK_SIDE, Heads, Matched, RcnnSettings, mask_loss, mask_truth

_FUSED_SHARE = 0.7  # of the true boxes; the rest teach the "unknown" channel


class UpsnetSettings(RcnnSettings, frozen=True):
    semantic_width: Positive = 128
    deformable: bool = True
    loss_stride: Literal[1, 2, 4] = 1  # of the semantic loss
    spectra: Literal["none", "min", "both"] = "none"
    spectra_width: Positive = 128
    nearest_weight: Positive = 4  # in the loss, since these vectors are much the shortest
    smoothing: Share = 0.0  # errors below this are squared, not absolute
    spectra_only: bool = False  # Our-2: the instance branch sees only the spectra
    refine: bool = True  # where there are spectra

    def __post_init__(self) -> None:
        if self.spectra_only and self.spectra == "none":
            raise ValueError("spectra_only needs spectra = min or both")

    @property
    def needs(self) -> Needs:
        with_spectra = self.spectra != "none"
        return replace(
            super().needs, semantic=self.loss_stride, segments=True, spectra=with_spectra
        )


class DeformableConv(nn.Module):
    """A 3x3 convolution and ReLU whose taps move by learnt offsets, which start at zero."""

    def __init__(self, in_width: int, width: int) -> None:
        super().__init__()
        self.conv = conv_relu(in_width, width)[0]
        self.offsets = nn.Conv2d(in_width, 18, 3, padding=1)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        offsets = self.offsets(x).float()
        with full_precision(x):
            return deform_conv2d(x.float(), offsets, *self.conv.parameters(), padding=1).relu()


class UpsnetOutputs(NamedTuple):
    levels: list[Tensor]  # P2-P5, as the instance branch reads them
    semantic: Tensor  # (B, C, h, w) float32 logits
    spectra: Tensor  # (B, 6, h, w) float32 d_max, d_min and size; no channels in the baseline


class Upsnet(PyramidModel):
    Settings = UpsnetSettings
    settings: UpsnetSettings

    def __init__(
        self, settings: UpsnetSettings, classes: Sequence[str], semantic_classes: Sequence[str]
    ) -> None:
        if missing := [name for name in classes if name not in semantic_classes]:
            raise RoadDataError(
                f"the semantic classes must include the object class {missing[0]!r}"
            )
        super().__init__(settings, classes, semantic_classes)
        s, width, inner = settings, settings.pyramid_width, settings.semantic_width
        conv = DeformableConv if s.deformable else conv_relu
        self.semantic_tower = nn.Sequential(conv(width, inner), conv(inner, inner))
        self.semantic_out = nn.Conv2d(4 * inner, len(semantic_classes), 1)
        self.fusion = Fusion(classes, semantic_classes)
        joined = 6 * (s.spectra != "none" and not s.spectra_only)
        self.heads = Heads(s, width + joined, 1 if s.spectra_only else len(classes))
        self.refiner: nn.Module | None = None
        if s.spectra != "none":
            self.spectra_tower = tower(4 * width, s.spectra_width, 4)
            self.spectra_out = nn.Conv2d(s.spectra_width, 6, 1)
            nn.init.normal_(self.spectra_out.weight, std=0.01)
            if s.spectra_only:
                self.lift = tower(4, width, 2)
            if s.refine:
                last = output_conv(32, 1)
                nn.init.zeros_(last.weight)
                self.refiner = nn.Sequential(conv_relu(5, 32), conv_relu(32, 32), last)

    @staticmethod
    def class_layers(
        classes: Sequence[str], semantic_classes: Sequence[str]
    ) -> dict[str, Sequence[str]]:
        return Heads.class_layers(classes) | {"semantic_out": semantic_classes}

    def inner_maps(self, images: Tensor) -> dict[str, Tensor]:
        return {"spectra": self(images).spectra} if self.needs.spectra else {}

    def forward(self, images: Tensor) -> UpsnetOutputs:
        levels = self.pyramid(self.backbone(images))
        towers = [self.semantic_tower(level) for level in levels]
        semantic = self.semantic_out(_joined(towers)).float()
        if not self.needs.spectra:
            return UpsnetOutputs(levels, semantic, semantic[:, :0])
        spectra = self.spectra_out(self.spectra_tower(_joined(levels))).float().tanh()
        if self.settings.spectra == "min":
            spectra = F.pad(spectra[:, 2:], (0, 0, 0, 0, 2, 0))
        shrunk = [F.avg_pool2d(spectra, 2**i) for i in range(4)]
        if self.settings.spectra_only:
            levels = [self.lift(own[:, :4]) for own in shrunk]
        else:
            levels = [torch.cat((p, s.to(p.dtype)), 1) for p, s in zip(levels, shrunk, strict=True)]
        return UpsnetOutputs(levels, semantic, spectra)

    def mask_logits(
        self, levels: list[Tensor], spectra: Tensor, boxes: list[Tensor], labels: Tensor
    ) -> list[Tensor]:
        """(R, 28, 28) from the mask head and then, if there is one, from the refiner."""
        first = self.heads.mask_logits(levels, boxes, labels * (not self.settings.spectra_only))
        if self.refiner is None:
            return [first]
        cropped = roi_align(spectra[:, :4], boxes, MASK_SIDE, 1 / MASK_STRIDE, 1, aligned=True)
        return [first, first + self.refiner(torch.cat((first[:, None], cropped), 1))[:, 0]]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        levels, semantic, spectra = self(batch.images)
        targets = batch.targets
        wanted = torch.stack([own.semantic for own in targets]).long()
        losses = {"semantic": cross_entropy(resize(semantic, wanted.shape[1:]), wanted, VOID)}
        if self.needs.spectra:
            losses["spectra"] = self._spectra_loss(spectra, batch)
        agnostic = [replace(own, labels=own.labels * 0) for own in targets]
        found, matched = self.heads.box_losses(
            levels, batch.sizes_hw, agnostic if self.settings.spectra_only else targets
        )

        # The true boxes that are fused pass the mask head with the proposals, at their end.
        chosen = [_some_of(len(own.labels), semantic.device) for own in seeded(targets)]
        matched = [
            (torch.cat((boxes, own.boxes_xyxy[some])), torch.cat((owners, some)))
            for (boxes, owners), own, some in zip(matched, targets, chosen, strict=True)
        ]
        labels, truth = mask_truth(targets, matched)
        masks = self.mask_logits(levels, spectra, [boxes for boxes, _ in matched], labels)
        losses |= found | {"mask": torch.stack([mask_loss(own, truth) for own in masks]).sum()}
        return losses | {"fusion": self._fusion_loss(semantic, masks[-1], matched, chosen, batch)}

    def _spectra_loss(self, spectra: Tensor, batch: Batch) -> Tensor:
        """L1 for each output: a weighted mean over objects, plus a mean over stuff."""
        wanted, weights = torch.stack([own.spectra for own in batch.targets]).split(6, dim=1)
        segments = torch.stack([own.segments for own in batch.targets])
        stuff = (segments >= 0) & (segments < len(self.semantic_classes))
        s = self.settings
        each = F.smooth_l1_loss(spectra, wanted, reduction="none", beta=s.smoothing)
        farthest, nearest, size = each.unflatten(1, (3, 2)).mean(2).unbind(1)
        errors = (s.spectra == "both") * farthest + s.nearest_weight * nearest + size
        return weighted_mean(errors, weights[:, 0]) + weighted_mean(errors, stuff)

    def _fusion_loss(
        self,
        semantic: Tensor,
        masks: Tensor,
        matched: Sequence[Matched],
        chosen: Sequence[Tensor],
        batch: Batch,
    ) -> Tensor:
        each, counted, by_frame = [], [], masks.split([len(boxes) for boxes, _ in matched])
        for logits, own, some, truth in zip(semantic, by_frame, chosen, batch.targets, strict=True):
            last = own[len(own) - len(some) :]
            fused = self.fusion(logits, truth.boxes_xyxy[some], truth.labels[some], last)
            wanted = self.fusion.wanted(truth.segments, some, len(truth.labels))
            each.append(
                F.cross_entropy(
                    fused[None].float(), wanted[None], ignore_index=-1, reduction="none"
                )
            )
            counted.append(wanted[None] >= 0)
        return 0.5 * weighted_mean(torch.cat(each), torch.cat(counted))

    def predict(self, images: Tensor, sizes_hw: Sequence[Size], limit: int) -> list[Prediction]:
        levels, semantic, spectra = self(images)
        predictions = []
        for i, (boxes, scores, labels) in enumerate(self.heads.detect(levels, sizes_hw, limit)):
            own = [level[i, None] for level in levels]
            masks = self.mask_logits(own, spectra[i, None], [boxes], labels)[-1]
            if self.settings.spectra_only:
                labels = self._classes_under(semantic[i], boxes, masks)
            objects = Objects(labels, scores, masks.sigmoid(), boxes, scores)
            fused = self.fusion.decode(semantic[i], boxes, scores, labels, masks, sizes_hw[i])
            predictions.append(Prediction(objects, semantic[i], fused))
        return predictions

    def _classes_under(self, semantic: Tensor, boxes: Tensor, masks: Tensor) -> Tensor:
        """(N,) the object class with the largest summed probability inside each mask."""
        pasted, inside = paste(masks, boxes, semantic.shape[1:])
        with full_precision(semantic):
            chances = semantic.softmax(0)[self.fusion.things].flatten(1)
            return ((pasted.sigmoid() * inside).flatten(1) @ chances.T).argmax(1)


def _joined(levels: Sequence[Tensor]) -> Tensor:
    return torch.cat([resize(level, levels[0].shape[2:]) for level in levels], dim=1)


def _some_of(objects: int, device: torch.device) -> Tensor:
    return torch.randperm(objects, device=device)[: math.ceil(_FUSED_SHARE * objects)]
