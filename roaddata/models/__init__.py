"""The networks, with their losses and decoders: tensors in and out."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from roaddata.core.errors import RoadDataError
from roaddata.models.contract import Batch, Model, Needs, Prediction
from roaddata.models.solo import Solo

__all__ = ["MODELS", "Batch", "Model", "Needs", "Prediction", "build"]

# Each paper's network is its baseline with some switches set.
MODELS: dict[str, tuple[type[Model], Mapping[str, Any]]] = {
    "solov2": (Solo, {}),
    "soloa": (Solo, {"fusion": "add"}),
    "solo-attention": (Solo, {"attention": "joint"}),
}


def build(
    name: str, classes: int | Sequence[str], semantic_classes: Sequence[str] = (), **settings: Any
) -> Model:
    """The paper's network for these classes, with any of its settings changed.

    The backbone starts from ImageNet weights unless `weights="none"` is given.
    """
    if name not in MODELS:
        raise RoadDataError(f"unknown model {name!r}; the models are {', '.join(MODELS)}")
    kind, switches = MODELS[name]
    try:
        checked = msgspec.convert({**switches, **settings}, kind.Settings)
    except msgspec.ValidationError as error:
        raise RoadDataError(f"{name}: {error}") from error
    names = [str(i) for i in range(classes)] if isinstance(classes, int) else classes
    model = kind(checked, tuple(names), tuple(semantic_classes))
    model.initialise()
    return model
