"""What the trainer and the evaluator know of a model.

Shapes: B frames of H by W pixels, padded to multiples of 32; N objects in one frame; C semantic
classes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, ClassVar, Self

import msgspec
import torch
from torch import Tensor, nn

from roaddata.core.runs import Size

Positive = Annotated[int, msgspec.Meta(gt=0)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Five = tuple[Positive, Positive, Positive, Positive, Positive]  # one for each pyramid level
MASK_STRIDE = 4
PATCH_SIDE = 56
_UNNEEDED = torch.empty(0)


@dataclass(frozen=True)
class Needs:
    """Which of the `Targets` a model learns from. The loader computes only these."""

    objects: bool = False  # labels, boxes and ignore
    masks: bool = False
    patches: bool = False
    semantic: int = 0  # the stride of the map; 0: none
    segments: bool = False
    spectra: bool = False
    # Adds `owners` and `cells` in the loader, since counting them on a GPU would stall its step.
    assign: Callable[["Targets"], "Targets"] | None = None


class _Tensors:
    def apply(self, change: Callable[[Tensor], Tensor]) -> Self:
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
    """One frame's labels, in the pixels of the padded batch. Coverage runs from 0 to 255."""

    labels: Tensor = _UNNEEDED  # (N,) int64
    boxes_xyxy: Tensor = _UNNEEDED  # (N, 4) float32
    ignore: Tensor = _UNNEEDED  # (H/4, W/4) uint8 coverage by crowds and void
    masks: Tensor = _UNNEEDED  # (N, H/4, W/4) uint8 coverage
    patches: Tensor = _UNNEEDED  # (N, 56, 56) uint8 coverage, stretched over each box
    semantic: Tensor = _UNNEEDED  # (H/s, W/s) uint8; 255 is void
    segments: Tensor = _UNNEEDED  # (H/4, W/4) int64: a stuff class, C + an object, or -1
    spectra: Tensor = _UNNEEDED  # (7, H/4, W/4) float32: d_max, d_min, size, and the weight
    owners: Tensor = _UNNEEDED  # (G,) int64: each grid cell's object, -1 for none, -2 if ignored
    cells: Tensor = _UNNEEDED  # (P,) int64: those whose masks are learnt
    seed: int = 0  # of whatever a loss draws for this frame


def seeded(targets: Iterable[Targets]) -> Iterator[Targets]:
    """Seed each frame's draws, so that they do not depend on which frames share its process."""
    for own in targets:
        torch.manual_seed(own.seed)
        yield own


@dataclass(frozen=True)
class Batch(_Tensors):
    images: Tensor  # (B, 3, H, W) uint8 RGB
    sizes_hw: list[Size]  # of each frame before padding
    targets: list[Targets]

    def pin_memory(self) -> Self:
        return self.apply(Tensor.pin_memory)

    def parts(self, count: int) -> list["Batch"]:
        size = len(self.targets) // count
        cuts = [slice(i * size, (i + 1) * size) for i in range(count)]
        return [Batch(self.images[cut], self.sizes_hw[cut], self.targets[cut]) for cut in cuts]


@dataclass(frozen=True)
class Objects(_Tensors):
    labels: Tensor  # (N,) int64
    scores: Tensor  # (N,) float32
    masks: Tensor  # (N, h, w) probabilities, each stretched over its extent
    extents_xyxy: Tensor  # (N, 4)
    box_scores: Tensor | None = None  # (N,) from a detector, whose boxes are the extents


@dataclass(frozen=True)
class Segments(_Tensors):
    """A panoptic result: each pixel belongs to the one of S segments with the highest logit."""

    logits: Tensor  # (S, h, w)
    classes: Tensor  # (S,) int64 semantic class; 255 is void
    scores: Tensor  # (S,) of those that are objects, and 0 for the rest


@dataclass(frozen=True)
class Prediction(_Tensors):
    """One frame's result, in the pixels of the padded batch, over which each map is stretched."""

    objects: Objects | None = None
    semantic: Tensor | None = None  # (C, h, w) logits
    panoptic: Segments | None = None


class ModelSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A model's switches and widths. The defaults are the paper's baseline."""

    @property
    def needs(self) -> Needs:
        raise NotImplementedError


class Model(nn.Module):
    """Constructing a model reads no file; `initialise` then loads any pretrained parts."""

    Settings: ClassVar[type[ModelSettings]]
    exportable: ClassVar[bool] = False  # whether `predict` can be traced for inputs of every size
    least_score = 0.0  # `predict` may leave out objects that score less, where that saves time

    def __init__(
        self, settings: Any, classes: Sequence[str], semantic_classes: Sequence[str]
    ) -> None:
        super().__init__()
        self.settings, self.needs = settings, settings.needs
        self.classes = tuple(classes) if self.needs.objects else ()
        self.semantic_classes = tuple(semantic_classes) if self.needs.semantic else ()

    def initialise(self) -> None:
        """Load the starting weights that the settings name."""

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """Those that `initialise` loads, which a recipe may train more slowly."""
        return []

    def synchronise_norms(self) -> None:
        """Let the batch norms that learn take their statistics over all processes, on GPUs."""
        nn.SyncBatchNorm.convert_sync_batchnorm(self)

    @staticmethod
    def class_layers(
        classes: Sequence[str], semantic_classes: Sequence[str]
    ) -> dict[str, Sequence[str]]:
        """The layers with an output for each class, and whose each output is."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Named, weighted float32 scalars, for the trainer to sum."""
        raise NotImplementedError

    def predict(self, images: Tensor, sizes_hw: Sequence[Size], limit: int) -> list[Prediction]:
        """A result with at most `limit` objects for each of the (B, 3, H, W) uint8 images."""
        raise NotImplementedError

    def for_inference(self) -> Self:
        """A model that gives the same results faster, and can no longer be trained."""
        return self.eval()

    def inner_maps(self, images: Tensor) -> dict[str, Tensor]:
        """The (B, channels, h, w) maps that the model's paper has pictures of."""
        return {}
