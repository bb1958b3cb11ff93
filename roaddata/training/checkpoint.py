"""A run's files: safetensors that carry their own description. No load runs pickled code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
from torch import Tensor

from roaddata.core.errors import BadFile, RoadDataError, blame
from roaddata.core.output import replace_file
from roaddata.core.text import parse_json
from roaddata.models import MODELS, Model
from roaddata.models.contract import ModelSettings
from roaddata.training.settings import Recipe, model_settings

FORMAT_VERSION = 1
WEIGHTS = "weights.safetensors"  # of a finished run
STATE = "state.safetensors"  # of an unfinished one: the weights and the optimiser
OPTIMISER = "optimiser/"


class Plan(msgspec.Struct, frozen=True):
    """Everything that decides a run's weights."""

    model: str
    preset: str
    settings: dict[str, Any]
    recipe: Recipe
    classes: tuple[str, ...]
    semantic_classes: tuple[str, ...]
    data: str  # the training split's fingerprint
    steps: int
    init: str | None = None  # the fingerprint of the weights that it starts from

    @property
    def model_settings(self) -> ModelSettings:
        return model_settings(self.model, self.settings)

    def construct(self) -> Model:
        """The network, without its weights."""
        return MODELS[self.model][0](self.model_settings, self.classes, self.semantic_classes)


class Checkpoint(msgspec.Struct, frozen=True):
    plan: Plan
    step: int
    seconds: float  # of training so far


def save(path: Path, checkpoint: Checkpoint, tensors: Mapping[str, Tensor]) -> None:
    described = {"version": FORMAT_VERSION, **msgspec.structs.asdict(checkpoint)}
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"roaddata": msgspec.json.encode(described).decode()}
    replace_file(path, safetensors.torch.save(plain, metadata))


def load(path: Path) -> tuple[Checkpoint, dict[str, Tensor]]:
    with blame(path):
        try:
            with safetensors.safe_open(path, "pt") as file:
                text = (file.metadata() or {}).get("roaddata")
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise ValueError(f"not a whole safetensors file ({error})") from error
        if text is None:
            raise ValueError("these weights were not saved by roaddata")
        if (version := parse_json(text, dict[str, Any]).get("version")) != FORMAT_VERSION:
            raise ValueError(
                f"it has format version {version}, and this roaddata reads {FORMAT_VERSION}; "
                "upgrade roaddata"
            )
        checkpoint = parse_json(text, Checkpoint)
        if checkpoint.plan.model not in MODELS:
            raise ValueError(f"unknown model {checkpoint.plan.model!r}; upgrade roaddata")
    return checkpoint, tensors


def find(run: Path) -> Path | None:
    """The latest weights in a run's folder."""
    return next((run / name for name in (WEIGHTS, STATE) if (run / name).is_file()), None)


def weights_of(run: Path) -> Path:
    """Of a run's folder, or of one of its safetensors files."""
    if (path := run if run.is_file() else find(run)) is None:
        raise RoadDataError(f"{run} is not a run: it holds no {WEIGHTS}")
    return path


def is_ours(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return "roaddata" in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False


def load_model(run: Path) -> tuple[Checkpoint, Model]:
    path = weights_of(run)
    checkpoint, tensors = load(path)
    try:
        model = checkpoint.plan.construct()
        model.load_state_dict({k: v for k, v in tensors.items() if not k.startswith(OPTIMISER)})
    except (RuntimeError, msgspec.ValidationError) as error:
        raise BadFile(path, f"the weights do not fit their settings: {error}") from error
    return checkpoint, model
