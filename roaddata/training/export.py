"""A run as one ONNX file that takes a photo of any size."""

import io
import json
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roaddata.core.errors import RoadDataError
from roaddata.core.output import staged_file
from roaddata.models import MODELS, Model
from roaddata.models.layers import IMAGENET_MEAN, resize
from roaddata.training import checkpoint
from roaddata.training.settings import Recipe

_HALVINGS = 3  # enough for photos of up to 16 times the network's size
_MARK = "roaddata"


class _Whole(nn.Module):
    """What `Predictor` does, in operations that are traced for every size."""

    def __init__(self, model: Model, recipe: Recipe, limit: int) -> None:
        super().__init__()
        self.model, self.recipe, self.limit = model, recipe, limit

    def forward(self, photo: Tensor) -> tuple[Tensor, ...]:
        """(H, W, 3) uint8 RGB."""
        size = torch._shape_as_tensor(photo)[:2]
        sides = size.double()
        factor = (self.recipe.short_side / sides.min()).minimum(self.recipe.long_side / sides.max())
        factor = factor if self.recipe.enlarge else factor.minimum(torch.ones_like(factor))
        scaled = (sides * factor).round().long().clamp(min=1)
        x, now = photo.permute(2, 0, 1)[None].float(), size
        for _ in range(_HALVINGS):
            now = torch.where((now >= 2 * scaled).all(), now // 2, now)
            x = resize(x, now.unbind())
        padded = (scaled + 31) // 32 * 32
        mean, (below, right) = torch.tensor(IMAGENET_MEAN).round().view(3, 1, 1), padded - scaled
        x = F.pad((resize(x, scaled.unbind()) + 0.5).floor() - mean, (0, right, 0, below)) + mean

        prediction = self.model.predict(x, [scaled.unbind()], self.limit)[0]  # type: ignore[list-item]
        factors = size / scaled
        if prediction.semantic is not None:
            logits = resize(prediction.semantic[None], (padded * factors).round().long().unbind())
            return (logits[0].argmax(0)[: size[0], : size[1]],)
        found: Any = prediction.objects
        extents = found.extents_xyxy * factors[[1, 0, 1, 0]]
        return found.labels, found.scores, found.masks, extents


def export(
    run: str | PathLike[str],
    out: str | PathLike[str],
    *,
    max_detections: int = 100,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the file `out`. docs/predict.md describes its input and outputs."""
    out = Path(out)
    _check_replaceable(out, overwrite)
    at, model = checkpoint.load_model(Path(run))
    if not model.exportable:
        able = ", ".join(name for name, (kind, _) in MODELS.items() if kind.exportable)
        raise RoadDataError(f"{at.plan.model} cannot be exported; these can: {able}")
    axes = {"semantic": {0: "height", 1: "width"}}
    if model.classes:
        axes = {name: {0: "objects"} for name in ("labels", "scores", "masks", "extents")}
        axes["masks"] |= {1: "mask_height", 2: "mask_width"}

    whole = _Whole(model.for_inference(), at.plan.recipe, max_detections).eval()
    example = torch.zeros(at.plan.recipe.short_side, at.plan.recipe.long_side, 3, dtype=torch.uint8)
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            whole,
            (example,),
            buffer,
            input_names=["photo"],
            output_names=list(axes),
            dynamic_axes={"photo": {0: "height", 1: "width"}} | axes,
            opset_version=17,
            dynamo=False,  # the tracer follows shapes that depend on the detections
        )
    graph, classes = (
        onnx.load_from_string(buffer.getvalue()),
        model.classes or model.semantic_classes,
    )
    onnx.helper.set_model_props(graph, {_MARK: at.plan.model, "classes": json.dumps(classes)})
    with staged_file(out) as new:
        _check_replaceable(out, overwrite)
        new.write_bytes(graph.SerializeToString())
    return {"model": at.plan.model, "classes": classes, "outputs": list(axes)}


def _check_replaceable(out: Path, overwrite: bool) -> None:
    if out.suffix.lower() != ".onnx":
        raise RoadDataError(f"{out} must end in .onnx")
    if out.exists() and not (overwrite and out.is_file() and _MARK.encode() in out.read_bytes()):
        raise RoadDataError(f"{out} already exists; --overwrite replaces an earlier export")
