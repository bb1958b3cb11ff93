"""The Copy-paste paper's real-time network: a detail path feeds a path of SMM blocks.

Shapes: C semantic classes. A name ends in its map's stride.
"""

import copy
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roaddata.core.images import VOID
from roaddata.core.runs import Size
from roaddata.models.contract import Batch, Model, ModelSettings, Needs, Prediction, Share
from roaddata.models.dualpath_blocks import (
    SMM,
    Aggregation,
    ConvNorm,
    Illumination,
    StripAttention,
    cbr,
)
from roaddata.models.layers import mean_over_processes, normalised, resize, weighted_mean


class DualPathSettings(ModelSettings, frozen=True):
    width: Annotated[int, msgspec.Meta(gt=0, multiple_of=4)] = 32  # the rest are multiples of it
    illumination: bool = False
    attention: Literal["none", "global", "global+strip"] = "global+strip"
    multiscale: bool = True
    auxiliary_weight: Share = 1.0
    balance: Share = 0.0  # cross-entropy weighs a class by its pixels to the power -balance
    loss_stride: Literal[1, 2, 4] = 1

    @property
    def needs(self) -> Needs:
        return Needs(semantic=self.loss_stride)


class Stage(nn.Module):
    """One stage of the spatial path: join the detail map, then SMM blocks and attention."""

    def __init__(self, settings: DualPathSettings, width: int, depth: int, first: bool) -> None:
        super().__init__()
        self.down = None if first else SMM(width // 2, width, 2, settings.multiscale)
        self.join = cbr(width * (2 if first else 3), width, 1)
        self.blocks = nn.Sequential(
            *(SMM(width, width, 1, settings.multiscale) for _ in range(depth))
        )
        if settings.attention != "none":
            self.blocks.append(StripAttention(width, settings.attention == "global+strip"))

    def forward(self, detail: Tensor, previous: Tensor | None = None) -> Tensor:
        x = torch.cat((self.down(previous), detail), dim=1) if self.down else detail
        return self.blocks(self.join(x))


class DualPath(Model):
    Settings = DualPathSettings
    settings: DualPathSettings
    exportable = True

    def __init__(
        self, settings: DualPathSettings, classes: Sequence[str], semantic_classes: Sequence[str]
    ) -> None:
        super().__init__(settings, classes, semantic_classes)
        w, count = settings.width, len(semantic_classes)
        self.detail4 = nn.Sequential(cbr(3, w, stride=2), cbr(w, w, stride=2))
        self.detail8, self.detail16, self.detail32 = (
            nn.Sequential(cbr(n * w, 2 * n * w, stride=2), cbr(2 * n * w, 2 * n * w))
            for n in (1, 2, 4)
        )
        self.spatial8 = Stage(settings, w, 2, first=True)
        self.spatial16 = Stage(settings, 2 * w, 3, first=False)
        self.spatial32 = Stage(settings, 4 * w, 4, first=False)
        self.fine = cbr(3 * w, 4 * w, 1)
        self.fusion = Aggregation(4 * w)
        self.head = nn.Sequential(cbr(4 * w, 4 * w), nn.Dropout2d(0.1), nn.Conv2d(4 * w, count, 1))
        self.auxiliary = nn.ModuleList(
            nn.Sequential(cbr(n * w, 2 * w), nn.Conv2d(2 * w, count, 1)) for n in (1, 2, 4)
        )
        self.illumination = Illumination() if settings.illumination else None

    @staticmethod
    def class_layers(_: Sequence[str], semantic_classes: Sequence[str]) -> dict[str, Sequence[str]]:
        return dict.fromkeys(("head.2", *(f"auxiliary.{i}.1" for i in range(3))), semantic_classes)

    def forward(self, images: Tensor, sizes_hw: Sequence[Size]) -> tuple[Tensor, list[Tensor]]:
        """(B, C, H/8, W/8) logits, and the spatial path's three maps."""
        x = self.illumination(images, sizes_hw) if self.illumination else normalised(images)
        d8 = self.detail8(self.detail4(x))
        d16 = self.detail16(d8)
        s8 = self.spatial8(d8)
        s16 = self.spatial16(d16, s8)
        s32 = self.spatial32(self.detail32(d16), s16)
        fused = self.fusion(self.fine(torch.cat((d8, s8), dim=1)), s32)
        return self.head(fused), [s8, s16, s32]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        logits, stages = self(batch.images, batch.sizes_hw)
        labels = torch.stack([targets.semantic for targets in batch.targets])
        balance, logits = self.settings.balance, logits.float().contiguous()
        entropy, miou = semantic_losses(resize(logits, labels.shape[1:]), labels, balance)
        auxiliary: list[Tensor] = []
        for head, x in zip(self.auxiliary, stages, strict=True):
            coarse = F.interpolate(labels[None], x.shape[2:], mode="nearest-exact")[0]
            auxiliary += semantic_losses(head(x).float(), coarse, balance)
        weighted = self.settings.auxiliary_weight * torch.stack(auxiliary).sum()
        return {"cross_entropy": entropy, "miou": miou, "auxiliary": weighted}

    def predict(self, images: Tensor, sizes_hw: Sequence[Size], limit: int) -> list[Prediction]:
        logits = self(images, sizes_hw)[0].float()
        return [Prediction(semantic=logits[i]) for i in range(len(sizes_hw))]

    def for_inference(self) -> Self:
        """A copy whose batch norms are folded into their convolutions."""
        folded = copy.deepcopy(self).eval()
        for block in [module for module in folded.modules() if isinstance(module, ConvNorm)]:
            block.fold()
        return folded


def semantic_losses(logits: Tensor, labels: Tensor, balance: float = 0) -> tuple[Tensor, Tensor]:
    """Cross-entropy, and 1 - soft mIoU over the classes present: (B, C, h, w) and (B, h, w)."""
    known = labels != VOID
    truth = (labels * known).long()
    logs = logits.log_softmax(1)
    right = logs.gather(1, truth[:, None])[:, 0]  # (B, h, w)
    totals = logs.new_zeros(logs.shape[1])
    shared = totals.index_add(0, truth.flatten(), (right.exp() * known).flatten())
    true = totals.index_add(0, truth.flatten(), known.flatten().float())
    predicted = (logs.exp() * known[:, None]).sum((0, 2, 3))
    shared, true, predicted = mean_over_processes(torch.stack((shared, true, predicted)))
    ious = shared / (true + predicted - shared).clamp(min=1e-6)
    weights = true.detach().clamp(min=1e-3).pow(-balance)[truth] * known
    return weighted_mean(-right, weights), weighted_mean(1 - ious, true > 0)
