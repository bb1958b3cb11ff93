"""What the trainer and the evaluator know of a model.

Shapes: B frames of H by W pixels, padded to multiples of 32; N objects in one frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, ClassVar, Self

import msgspec
import torch
from torch import Tensor, nn

from roaddata.core.runs import Size

Positive = Annotated[int, msgspec.Meta(gt=0)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
MASK_STRIDE = 4


@dataclass(frozen=True)
class Needs:
    """Which labels a model learns from. The loader computes only these."""

    objects: bool = False  # labels, boxes and the ignored regions
    masks: bool = False  # each object over the whole frame, at stride 4


class _Tensors:
    def apply(self, change: Any) -> Self:
        """A copy with `change` applied to every tensor."""

        def changed(value: Any) -> Any:
            if isinstance(value, list):
                return [changed(item) for item in value]
            if isinstance(value, _Tensors):
                return value.apply(change)
            return change(value) if isinstance(value, Tensor) else value

        own: Any = self
        return replace(own, **{f.name: changed(getattr(self, f.name)) for f in fields(own)})


@dataclass(frozen=True)
class Targets(_Tensors):
    """One frame's labels, in the pixels of the padded batch. Unneeded ones are empty."""

    labels: Tensor  # (N,) int64
    boxes_xyxy: Tensor  # (N, 4) float32
    ignore: Tensor  # (H/4, W/4) uint8: how much of each cell is crowd or void, 0-255
    masks: Tensor = field(default=torch.empty(0))  # (N, H/4, W/4) uint8 coverage, 0-255


@dataclass(frozen=True)
class Batch(_Tensors):
    images: Tensor  # (B, 3, H, W) uint8 RGB
    sizes_hw: list[Size]  # of each frame before padding
    targets: list[Targets]

    def pin_memory(self) -> Self:
        return self.apply(Tensor.pin_memory)


@dataclass(frozen=True)
class Prediction(_Tensors):
    """One frame's objects, best first, in the pixels of the padded batch."""

    labels: Tensor  # (N,) int64
    scores: Tensor  # (N,) float32
    masks: Tensor  # (N, h, w) probabilities, each stretched over its extent
    extents_xyxy: Tensor  # (N, 4)


class ModelSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A model's switches and widths. The defaults are the paper's baseline."""


class Model(nn.Module):
    """Constructing a model reads no file; `initialise` then loads any pretrained parts."""

    Settings: ClassVar[type[ModelSettings]]
    needs: Needs

    def __init__(
        self, settings: Any, classes: Sequence[str], semantic_classes: Sequence[str]
    ) -> None:
        super().__init__()
        self.settings, self.classes, self.semantic_classes = settings, classes, semantic_classes

    def initialise(self) -> None:
        """Load the starting weights that the settings name."""

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """Those that `initialise` loads, which a recipe may train more slowly."""
        return []

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Named, weighted float32 scalars, for the trainer to sum."""
        raise NotImplementedError

    def predict(self, images: Tensor, sizes_hw: Sequence[Size], limit: int) -> list[Prediction]:
        """At most `limit` objects for each of the (B, 3, H, W) uint8 images."""
        raise NotImplementedError
