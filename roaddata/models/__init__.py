"""The networks, with their losses and decoders: tensors in and out."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from roaddata.core.errors import RoadDataError
from roaddata.models.centermask import CenterMask
from roaddata.models.contract import Batch, Model, Needs, Prediction
from roaddata.models.dualpath import DualPath
from roaddata.models.rcnn import MaskRcnn
from roaddata.models.solo import Solo
from roaddata.models.upsnet import Upsnet

__all__ = ["MODELS", "Batch", "Model", "Needs", "Prediction", "build"]

# Each paper's network is its baseline with some switches set.
MODELS: dict[str, tuple[type[Model], Mapping[str, Any]]] = {
    "solov2": (Solo, {}),
    "soloa": (Solo, {"fusion": "add"}),
    "solo-attention": (Solo, {"attention": "joint"}),
    "centermask": (CenterMask, {}),
    "debrismask": (CenterMask, {"dilated": True, "box_loss": "diou"}),
    "maskrcnn": (MaskRcnn, {}),
    "upsnet": (Upsnet, {}),
    "spectranet": (Upsnet, {"spectra": "both"}),
    "dualpath": (DualPath, {}),
}


def build(
    name: str,
    classes: int | Sequence[str] = (),
    semantic_classes: int | Sequence[str] = (),
    **settings: Any,
) -> Model:
    """The paper's network for these classes, with any of its settings changed.

    Classes are names or a count. A semantic model that is given only `classes` takes those. The
    backbone starts from ImageNet weights unless `weights="none"` is given.
    """
    if name not in MODELS:
        raise RoadDataError(f"unknown model {name!r}; the models are {', '.join(MODELS)}")
    kind, switches = MODELS[name]
    try:
        checked = msgspec.convert({**switches, **settings}, kind.Settings)
    except msgspec.ValidationError as error:
        raise RoadDataError(f"{name}: {error}") from error
    things, semantic = (
        tuple(map(str, range(own)) if isinstance(own, int) else own)
        for own in (classes, semantic_classes or classes)
    )
    if not (things if checked.needs.objects else semantic):
        raise RoadDataError(f"{name} needs at least one class")
    model = kind(checked, things, semantic)
    model.initialise()
    return model
