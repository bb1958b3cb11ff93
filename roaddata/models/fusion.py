"""UPSNet's panoptic head, which has no parameters. It works on one frame, at stride 4.

Shapes: C semantic classes; N instances. The fused channels are the stuff classes, then one for
each instance, then "unknown".
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import nms

from roaddata.core.images import VOID
from roaddata.core.runs import Size
from roaddata.models.boxes import resample
from roaddata.models.contract import MASK_STRIDE, Segments
from roaddata.models.layers import constant

_LEAST_SCORE = 0.6
_MOST_COVERED = 0.3
_LEAST_STUFF_SHARE = 2048 / (1024 * 2048)


class Fusion(nn.Module):
    things: Tensor  # the semantic class of each object class
    stuff: Tensor

    def __init__(self, classes: Sequence[str], semantic_classes: Sequence[str]) -> None:
        super().__init__()
        things = [semantic_classes.index(name) for name in classes]
        stuff = [i for i in range(len(semantic_classes)) if i not in things]
        for name, values in (("things", things), ("stuff", stuff)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)

    def forward(self, semantic: Tensor, boxes: Tensor, labels: Tensor, masks: Tensor) -> Tensor:
        """(C, h, w) logits and (N, 28, 28) mask logits to (stuff + N + 1, h, w) logits."""
        pasted, inside = paste(masks, boxes, semantic.shape[1:])
        cropped = semantic[self.things[labels]] * inside
        explained = cropped.amax(0) if len(boxes) else 0
        unknown = semantic[self.things].amax(0) - explained
        return torch.cat((semantic[self.stuff], cropped + pasted, unknown[None]))

    def wanted(self, segments: Tensor, chosen: Tensor, objects: int) -> Tensor:
        """(h, w) the fused channel of each cell, or -1. Objects not `chosen` are unknown."""
        stuff, classes = len(self.stuff), len(self.stuff) + len(self.things)
        table = segments.new_full((classes + objects + 1,), stuff + len(chosen))
        table[self.stuff] = torch.arange(stuff, device=segments.device)
        table[classes + chosen] = stuff + torch.arange(len(chosen), device=segments.device)
        table[-1:].fill_(-1)
        return table[segments]

    def decode(
        self,
        semantic: Tensor,
        boxes: Tensor,
        scores: Tensor,
        labels: Tensor,
        masks: Tensor,
        size_hw: Size,
    ) -> Segments:
        kept = (scores > _LEAST_SCORE).nonzero()[:, 0]
        kept = kept[nms(boxes[kept], scores[kept], 0.5)]
        pasted, inside = paste(masks[kept], boxes[kept], semantic.shape[1:])
        kept = kept[_uncovered((pasted > 0) & inside, labels[kept])]
        logits = self(semantic, boxes[kept], labels[kept], masks[kept])

        # (fused channel, semantic class) cell counts, without the padding
        rows, columns = (-(-side // MASK_STRIDE) for side in size_hw)
        winners, seen = (maps[:, :rows, :columns].max(0).indices for maps in (logits, semantic))
        pairs = (winners * len(semantic) + seen).flatten()
        counts = pairs.bincount(minlength=len(logits) * len(semantic)).view(len(logits), -1)
        areas, (most, commonest) = counts.sum(1), counts.max(1)

        classes = torch.cat((self.stuff, self.things[labels[kept]], labels.new_tensor([VOID])))
        is_stuff = torch.isin(commonest, self.stuff) & (2 * most >= areas) & (areas > 0)
        classes = torch.where(is_stuff & (classes != VOID), commonest, classes)
        totals = areas.new_zeros(VOID + 1).index_add_(0, classes, areas)[classes]
        small = totals < _LEAST_STUFF_SHARE * rows * columns
        classes[torch.isin(classes, self.stuff) & small] = VOID
        scores = nn.functional.pad(scores[kept], (len(self.stuff), 1))
        return Segments(logits, classes, scores * torch.isin(classes, self.things))


def paste(masks: Tensor, boxes: Tensor, size_hw: Sequence[int]) -> tuple[Tensor, Tensor]:
    """(N, h, w) mask logits, zero outside the box, and which cells each box reaches well into."""
    frame = constant([[0, 0, size_hw[1], size_hw[0]]], boxes) * MASK_STRIDE
    pasted, shares = resample(masks, boxes, frame, size_hw)
    return pasted * shares, shares > 0.1


def _uncovered(masks: Tensor, labels: Tensor) -> list[int]:
    """Of (N, h, w) masks, best first: those that better ones of their class leave free enough."""
    taken: dict[int, Tensor] = {}
    kept = []
    for i, (mask, label) in enumerate(zip(masks, labels.tolist(), strict=True)):
        before = taken.setdefault(label, torch.zeros_like(mask))
        if mask.any() and (mask & before).sum() <= _MOST_COVERED * mask.sum():
            before |= mask
            kept.append(i)
    return kept
