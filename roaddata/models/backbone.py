"""A timm backbone, and the feature pyramid on top of it."""

import itertools
import pickle
from collections.abc import Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from torch import Tensor, nn

from roaddata.core.errors import BadFile, RoadDataError
from roaddata.models.contract import Model, ModelSettings, Positive
from roaddata.models.layers import normalised


class Backbone(nn.Module):
    """(B, 3, H, W) RGB in 0-255 to C2-C5, at strides 4 to 32.

    `weights` is "imagenet", a file, or "none". With pretrained weights, every batch norm and
    all layers up to C2 are frozen.
    """

    def __init__(self, name: str, weights: str) -> None:
        super().__init__()
        self.name, self.weights, self.frozen = name, weights, weights != "none"
        try:
            self.body = timm.create_model(name, num_classes=0)
            with torch.enable_grad():
                maps = self.eval()(torch.zeros(1, 3, 64, 64))
        except (RuntimeError, AttributeError, AssertionError) as error:
            raise RoadDataError(f"backbone {name!r} cannot be used: {error}") from error
        if [64 // level.shape[-1] for level in maps] != [4, 8, 16, 32]:
            raise RoadDataError(f"backbone {name!r} has no maps at strides 4, 8, 16 and 32")
        self.widths = [level.shape[1] for level in maps]

        early, used = _feeding(maps[0]), _feeding(maps[-1])
        for parameter in self.body.parameters():
            parameter.requires_grad_(parameter in used and not (self.frozen and parameter in early))
        if self.frozen:
            for norm in self._norms():
                norm.requires_grad_(False)
            if isinstance(self.body, timm.models.ResNet):
                _speed_up_frozen(self.body)
        self.train()

    def load_pretrained(self) -> None:
        if self.weights == "imagenet":
            try:
                state = timm.create_model(self.name, pretrained=True, num_classes=0).state_dict()
            except Exception as error:  # the hub's client has many kinds, with no common base
                raise RoadDataError(
                    f"the ImageNet weights of {self.name} cannot be had ({error}). Give a file "
                    "with --set weights=FILE, or start from scratch with --set weights=none."
                ) from error
            self.body.load_state_dict(state)
        elif self.frozen:
            try:
                state = timm.models.load_state_dict(self.weights, weights_only=True)
                missing = self.body.load_state_dict(state, strict=False).missing_keys
            except FileNotFoundError as error:
                raise BadFile(self.weights, "no such file") from error
            except (OSError, RuntimeError, EOFError, pickle.PickleError, SafetensorError) as error:
                cause = " ".join(str(error).split())[:200]
                raise BadFile(self.weights, f"not weights for {self.name}: {cause}") from error
            if missing:
                raise BadFile(self.weights, f"not weights for {self.name}: it lacks {missing[0]}")

    def forward(self, images: Tensor) -> list[Tensor]:
        x = normalised(images)
        return self.body.forward_intermediates(x, indices=4, intermediates_only=True)

    def dilate(self, stages: Sequence[int], rate: int) -> None:
        """Dilate the 3x3 convolutions of these stages' stride-1 blocks. No stride changes."""
        if not isinstance(self.body, timm.models.ResNet):
            raise RoadDataError(f"dilation needs a ResNet, not {self.name}; --set dilated=false")
        for stage in stages:
            for conv in getattr(self.body, f"layer{stage}")[1:].modules():
                if isinstance(conv, nn.Conv2d) and conv.kernel_size == (3, 3):
                    conv.dilation = conv.padding = (rate, rate)

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        for norm in self._norms() if self.frozen else ():
            norm.eval()
        return self

    def _norms(self) -> list[nn.Module]:
        return [module for module in self.body.modules() if isinstance(module, nn.BatchNorm2d)]


def _feeding(output: Tensor) -> set[Tensor]:
    """The parameters that `output` was computed from."""
    seen, pending = set(), [output.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}


class _FoldingConv(nn.Conv2d):
    """Applies the frozen norm that follows it to its weights or its output, whichever is less."""

    following: tuple[Any]  # in a tuple, so that it is not registered a second time

    def forward(self, x: Tensor) -> Tensor:
        norm = self.following[0]
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.bias - norm.running_mean * scale
        if x[:, 0].numel() > 4 * self.weight[0].numel():
            return self._conv_forward(x, self.weight * scale.view(-1, 1, 1, 1), shift)
        x = self._conv_forward(x, self.weight, None)
        return torch.addcmul(shift.to(x.dtype).view(-1, 1, 1), x, scale.to(x.dtype).view(-1, 1, 1))


class _FoldedNorm(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        return x


class _StemPool(nn.Module):
    """3x3 max pooling at stride 2 of values that are not negative, without recording indices."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_tracing():
            return F.max_pool2d(x, 3, 2, 1)
        for axis in (2, 3):
            even, odd = (x.movedim(axis, 0)[start::2] for start in (0, 1))
            pooled = torch.maximum(even, odd)
            pooled[1:].clamp_(min=odd[:-1])
            x = pooled.movedim(0, axis)
        return x


def _speed_up_frozen(resnet: Any) -> None:
    """Changing the classes in place keeps the names of all weights as timm has them."""
    if type(resnet.maxpool) is nn.MaxPool2d and type(resnet.act1) is nn.ReLU:
        resnet.maxpool = _StemPool()
    for block in resnet.modules():
        for conv, norm in itertools.pairwise(block.children()):
            if type(conv) is nn.Conv2d and conv.bias is None and type(norm) is nn.BatchNorm2d:
                conv.__class__, norm.__class__ = _FoldingConv, _FoldedNorm
                conv.following = (norm,)  # type: ignore[assignment]


class Pyramid(nn.Module):
    """FPN: C2-C5 to maps of `width` channels, from the level `finest` to P5."""

    def __init__(self, in_widths: Sequence[int], width: int, finest: int) -> None:
        super().__init__()
        levels = {f"p{level}": in_widths[level - 2] for level in range(finest, 6)}
        self.laterals = nn.ModuleDict(
            {p: nn.Conv2d(inner, width, 1) for p, inner in levels.items()}
        )
        self.outputs = nn.ModuleDict({p: nn.Conv2d(width, width, 3, padding=1) for p in levels})
        for name, parameter in self.named_parameters():
            (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(parameter)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        used = zip(self.laterals.values(), maps[-len(self.laterals) :], strict=True)
        merged = [lateral(level) for lateral, level in used]
        for i in reversed(range(len(merged) - 1)):
            merged[i] = merged[i] + F.interpolate(merged[i + 1], scale_factor=2.0)
        return [output(level) for output, level in zip(self.outputs.values(), merged, strict=True)]


class PyramidSettings(ModelSettings, frozen=True):
    backbone: str = "resnet50.tv_in1k"
    weights: str = "imagenet"  # or a file, or "none"
    pyramid_width: Positive = 256


class PyramidModel(Model):
    """A model that starts with a backbone and a pyramid."""

    def __init__(
        self,
        settings: PyramidSettings,
        classes: Sequence[str],
        semantic_classes: Sequence[str],
        finest: int = 2,
    ) -> None:
        super().__init__(settings, classes, semantic_classes)
        self.backbone = Backbone(settings.backbone, settings.weights)
        self.pyramid = Pyramid(self.backbone.widths, settings.pyramid_width, finest)

    def initialise(self) -> None:
        self.backbone.load_pretrained()

    def synchronise_norms(self) -> None:
        if not self.backbone.frozen:  # timm's conversion keeps the activations inside its norms
            timm.layers.convert_sync_batchnorm(self)

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return list(self.backbone.parameters()) if self.backbone.frozen else []
