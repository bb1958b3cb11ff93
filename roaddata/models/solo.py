"""SOLOv2, with the switches that make it SOLOA or the Joint attention network.

Shapes: K classes; G grid cells over all levels, row by row; E mask-feature channels.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from roaddata.core.runs import Size
from roaddata.models.attention import CategoryAttention, JointAttention
from roaddata.models.backbone import PyramidModel, PyramidSettings
from roaddata.models.contract import (
    MASK_STRIDE,
    Batch,
    Five,
    Needs,
    Objects,
    Positive,
    Prediction,
    Share,
)
from roaddata.models.layers import (
    FOCAL_BIAS,
    constant,
    conv_gn_relu,
    full_precision,
    mean_over_processes,
    one_hot,
    output_conv,
    processes,
    resize,
    tower,
)
from roaddata.models.solo_grid import IGNORED, Grid, matrix_nms

_MOST_CANDIDATES = 500


class SoloSettings(PyramidSettings, frozen=True):
    tower_width: Positive = 512
    tower_depth: Positive = 4
    mask_width: Positive = 128
    kernel_width: Positive = 256
    grids: Five = (40, 36, 24, 16, 12)  # P2-P6
    # The root of the box area, in input pixels, of the objects that each level takes.
    smallest: Five = (1, 48, 96, 192, 384)
    largest: Five = (96, 192, 384, 768, 2048)
    typical: Five = (34, 82, 164, 328, 548)  # the locality prior's starting radius
    attention: Literal["none", "channel", "spatial", "joint"] = "none"
    residual: bool = True
    fusion: Literal["none", "add", "multiply"] = "none"
    locality: bool = False
    mask_focal: bool = False  # a focal term for each mask, beside Dice
    most_masks: Positive | None = None  # per frame in the loss, spread evenly over its objects
    score_threshold: Share = 0.1

    @property
    def needs(self) -> Needs:
        assign = partial(self.grid().assigned, most=self.most_masks)
        return Needs(objects=True, masks=True, assign=assign)

    def grid(self) -> Grid:
        return Grid(self.grids, self.smallest, self.largest, self.typical)


class SoloOutputs(NamedTuple):
    logits: Tensor  # (B, G, K)
    kernels: Tensor  # (B, G, E), and 4 more with the locality prior
    features: Tensor  # (B, E, H/4, W/4)


class Solo(PyramidModel):
    Settings = SoloSettings
    settings: SoloSettings
    exportable = True

    def __init__(
        self, settings: SoloSettings, classes: Sequence[str], semantic_classes: Sequence[str]
    ) -> None:
        super().__init__(settings, classes, ())
        s, width = settings, settings.pyramid_width
        self.grid = s.grid()
        self.category_tower = tower(width, s.tower_width, s.tower_depth)
        self.category_out = output_conv(s.tower_width, len(classes), FOCAL_BIAS)
        self.kernel_tower = tower(width + 2, s.tower_width, s.tower_depth)
        self.kernel_out = output_conv(s.tower_width, s.kernel_width + 4 * s.locality)
        self.mask_levels = nn.ModuleList(
            tower(width + 2 * (level == 3), s.mask_width, max(level, 1)) for level in range(4)
        )
        self.mask_out = conv_gn_relu(s.mask_width, s.kernel_width, kernel=1)
        # The papers' modules come last, so that one seed starts all shared layers alike.
        self.joint = nn.ModuleList(JointAttention(width, s.attention, s.residual) for _ in range(4))
        self.attention = None if s.fusion == "none" else CategoryAttention(s.tower_width, width)

    @staticmethod
    def class_layers(classes: Sequence[str], _: Sequence[str]) -> dict[str, Sequence[str]]:
        return {"category_out": classes}

    def inner_maps(self, images: Tensor) -> dict[str, Tensor]:
        return {"features": self(images).features}

    def forward(self, images: Tensor) -> SoloOutputs:
        levels = self.pyramid(self.backbone(images))  # P2-P5
        p2, p3, p4, p5 = levels
        head_inputs = (
            resize(p2, p3.shape[-2:]),
            p3,
            p4,
            p5,
            resize(p5[..., ::2, ::2], p5.shape[-2:]),
        )
        logits, kernels, categories = [], [], []
        for level, cells in zip(head_inputs, self.settings.grids, strict=True):
            on_grid = resize(level, (cells, cells))
            categories.append(self.category_tower(on_grid))  # (B, tower_width, S, S)
            logits.append(self.category_out(categories[-1]).flatten(2).transpose(1, 2))
            placed = _with_coordinates(on_grid, level.shape[-2:])
            kernels.append(self.kernel_out(self.kernel_tower(placed)).flatten(2).transpose(1, 2))
        levels = [joint(level) for joint, level in zip(self.joint, levels, strict=True)]
        features = self._mask_features(self._fused(levels, categories))
        return SoloOutputs(torch.cat(logits, dim=1), torch.cat(kernels, dim=1), features)

    def _fused(self, levels: list[Tensor], categories: list[Tensor]) -> list[Tensor]:
        """SOLOA: what the category branch attends to joins each level. P6's goes to P5."""
        if self.attention is None:
            return levels
        sizes = [level.shape[-2:] for level in (*levels, levels[-1])]
        *maps, p6 = (resize(self.attention(x), s) for x, s in zip(categories, sizes, strict=True))
        maps[-1] = maps[-1] + p6
        if self.settings.fusion == "add":
            return [level + own for level, own in zip(levels, maps, strict=True)]
        return [level * (2 * own.sigmoid()) for level, own in zip(levels, maps, strict=True)]

    def _mask_features(self, levels: list[Tensor]) -> Tensor:
        """P2 passes one block. Each coarser level passes one, and doubles, until it matches P2."""
        total = self.mask_levels[0](levels[0])
        for i in (1, 2, 3):
            x = _with_coordinates(levels[i], levels[i].shape[-2:]) if i == 3 else levels[i]
            for j, block in enumerate(self.mask_levels[i].children()):
                x = resize(block(x), levels[i - j - 1].shape[-2:])
            total = total + x
        return self.mask_out(total)

    def mask_logits(self, kernels: Tensor, cells: Tensor, features: Tensor) -> Tensor:
        """(P, E) kernels of these P cells on (E, h, w) features: (P, h, w) float32."""
        width, size_hw = len(features), features.shape[1:]
        with full_precision(features):
            kernels = kernels.float()
            logits = (kernels[:, :width] @ features.float().flatten(1)).view(
                kernels.shape[0], *size_hw
            )
            if self.settings.locality:
                return logits - self.grid.distance_penalty(kernels[:, width:], cells, size_hw)
        # The focal term would otherwise spend the first steps on pushing the background down.
        return logits - 4 if self.settings.mask_focal else logits

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        outputs = self(batch.images)
        wanted, counted, dice, focal = [], [], [], []
        for targets, kernels, features in zip(batch.targets, *outputs[1:], strict=True):
            if not len(targets.owners):  # in a batch that is not from our loader
                targets = self.grid.assigned(targets, self.settings.most_masks)
            owners, cells = targets.owners, targets.cells
            wanted.append(one_hot(targets.labels, owners, len(self.classes)))
            counted.append(owners != IGNORED)

            logits = self.mask_logits(kernels[cells], cells, features).flatten(1)  # (P, h * w)
            truth = targets.masks[owners[cells]].flatten(1) / 255
            masks = logits.sigmoid()
            squares = masks.square().sum(1) + truth.square().sum(1)
            dice.append(1 - 2 * (masks * truth).sum(1) / (squares + 0.002))
            if self.settings.mask_focal:
                entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none")
                focal.append((entropy * (masks - truth).square()).sum(1) / (truth.sum(1) + 4))

        positives = torch.stack(wanted)
        category = sigmoid_focal_loss(outputs.logits.float(), positives).sum(2)
        category = (category * torch.stack(counted)).sum()
        sampled = mean_over_processes(constant(sum(map(len, dice)), category)).clamp(min=1e-3)
        losses = {
            "category": category / (mean_over_processes(positives.sum()) + 1 / processes()),
            "dice": 3 * torch.cat(dice).sum() / sampled,
        }
        return losses | ({"mask_focal": torch.cat(focal).sum() / sampled} if focal else {})

    def predict(self, images: Tensor, sizes_hw: Sequence[Size], limit: int) -> list[Prediction]:
        logits, kernels, features = self(images)
        return [
            Prediction(self.decode(logits[i], kernels[i], features[i], limit))
            for i in range(len(sizes_hw))
        ]

    def decode(self, logits: Tensor, kernels: Tensor, features: Tensor, limit: int) -> Objects:
        """One frame's outputs to its objects."""
        scores = self.grid.local_maxima(logits.float().sigmoid())  # (G, K)
        most = max(_MOST_CANDIDATES, 5 * limit)
        # Bounded before the masks are made, since an untrained model passes every cell.
        scores, flat = scores.flatten().topk(
            min(2 * most, len(self.grid.sides) * len(self.classes))
        )
        # A score only falls from its class's, and only a better mask can lower it.
        scores = scores * (scores > max(self.settings.score_threshold, self.least_score))
        passed = (scores > 0).sum().clamp(min=1)  # an exported graph cannot reshape nothing
        scores, flat = scores[:passed], flat[:passed]
        cells, labels = flat // len(self.classes), flat % len(self.classes)

        masks = self.mask_logits(kernels[cells], cells, features).sigmoid_()
        with full_precision(masks):
            inside = (masks > 0.5).flatten(1).float()
            areas = inside.sum(1)
            scores = scores * (masks.flatten(1) * inside).sum(1) / areas.clamp(min=1)
            scores = scores * (areas > self.grid.least_areas[cells])
            order = scores.argsort(descending=True)[:most]
            scores = scores[order] * matrix_nms(inside[order], labels[order])
        best = scores.argsort(descending=True)[:limit]
        best = best[scores[best] > self.settings.score_threshold / 2]
        ones = torch.ones_like(scores[best])
        sides = (0, 0, features.shape[2], features.shape[1])
        extents = torch.stack([ones * side * MASK_STRIDE for side in sides], dim=1)
        return Objects(labels[order[best]], scores[best], masks[order[best]], extents)


def _with_coordinates(maps: Tensor, made_at_hw: Sequence[int]) -> Tensor:
    """Append x and y channels that run from -1 to 1 over a map of the size `made_at_hw`."""
    ys, xs = (torch.linspace(-1, 1, side, device=maps.device) for side in made_at_hw)
    planes = resize(torch.stack(torch.meshgrid(xs, ys, indexing="xy"))[None], maps.shape[-2:])
    joined = torch.cat((maps, planes.to(maps.dtype).expand(len(maps), -1, -1, -1)), dim=1)
    return joined.contiguous(memory_format=torch.channels_last)
