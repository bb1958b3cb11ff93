"""What a run is asked to do: a preset, with the user's changes, checked."""

import difflib
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec

from roaddata.core.errors import RoadDataError
from roaddata.core.runs import Size
from roaddata.models import MODELS
from roaddata.models.contract import ModelSettings, Positive, Share
from roaddata.training.lengths import LENGTHS

Amount = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Count = Annotated[int, msgspec.Meta(ge=0)]
Side = Annotated[int, msgspec.Meta(ge=32, le=8192)]
PRESETS = ("standard", "light", "paper")


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to train. docs/training.md explains each field."""

    seed: Count = 0
    minutes: Amount | None = None
    steps: Positive | None = None
    epochs: Amount = 12
    least_steps: Positive = 1
    most_steps: Positive | None = None
    batch_size: Positive = 2
    accumulate: Positive = 1
    optimiser: Literal["adamw", "adam", "muon", "sgd"] = "adamw"
    learning_rate: Amount = 1e-3
    pretrained_rate: Share = 1.0
    weight_decay: Share = 0.05
    warmup_steps: Count = 100
    drops_at: tuple[Share, ...] | None = None
    sgd_from: Share | None = None
    sgd_rate: Amount = 0.01
    clip_norm: Amount = 35.0
    short_side: Side = 800
    long_side: Side = 1333
    enlarge: bool = True
    scale: tuple[Amount, Amount] = (1.0, 1.0)
    crop: Literal["none", "typical"] | tuple[Side, Side] = "typical"
    tiled: Share = 0.0
    gamma: Annotated[float, msgspec.Meta(ge=1, le=10)] = 1.0
    copypaste: Literal["none", "plain", "matched"] = "none"
    fraction: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: bool = False
    validations: Count = 4

    def __post_init__(self) -> None:
        if not self.scale[0] <= self.scale[1] <= 8:
            raise ValueError("scale must be [lowest, highest], and at most 8")

    def fitted(self, size_hw: Size, scale: float = 1.0) -> Size:
        """The size at which the network sees a photo: the largest within both sides."""
        factor = min(self.short_side / min(size_hw), self.long_side / max(size_hw))
        factor = scale * (factor if self.enlarge else min(factor, 1))
        return max(round(size_hw[0] * factor), 1), max(round(size_hw[1] * factor), 1)

    def steps_for(self, frames: int) -> int:
        if self.steps:
            return self.steps
        steps = max(round(self.epochs * frames / self.batch_size), self.least_steps)
        return min(steps, self.most_steps or steps)


def resolve(model: str, preset: str, changes: Mapping[str, Any]) -> tuple[dict[str, Any], Recipe]:
    """All of the model's settings, and the recipe."""
    if model not in MODELS:
        raise RoadDataError(f"unknown model {model!r}; the models are {', '.join(MODELS)}")
    kind, switches = MODELS[model]
    values = {**switches, **_preset(model, preset)}
    lengths = [key for key in LENGTHS if key in changes]
    if len(lengths) > 1:
        raise RoadDataError(f"give one length of training, not {' and '.join(lengths)}")
    for key in (*LENGTHS, "least_steps", "most_steps") if lengths else ():
        values.pop(key, None)
    if "batch_size" in changes and values.get("optimiser") == "sgd":
        values["learning_rate"] *= _checked(changes, Recipe).batch_size / values["batch_size"]
    values |= changes

    known = (*Recipe.__struct_fields__, *kind.Settings.__struct_fields__)
    for key in values.keys() - known:
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(sorted(known))}"
        raise RoadDataError(f"{model} has no setting {key!r}; {hint}")
    settings = msgspec.to_builtins(_checked(values, kind.Settings))
    return msgspec.json.decode(msgspec.json.encode(settings)), _checked(values, Recipe)


def model_settings(model: str, settings: Mapping[str, Any]) -> ModelSettings:
    return msgspec.convert(settings, MODELS[model][0].Settings)


def _preset(model: str, preset: str) -> dict[str, Any]:
    if preset not in PRESETS:
        raise RoadDataError(f"unknown preset {preset!r}; the presets are {', '.join(PRESETS)}")
    table = tomllib.loads(files(__package__).joinpath("presets.toml").read_text("utf-8"))[model]
    return (_preset(table["like"], preset) if "like" in table else {}) | table.get(preset, {})


def _checked(values: Mapping[str, Any], kind: Any) -> Any:
    try:
        return msgspec.convert({k: values[k] for k in kind.__struct_fields__ if k in values}, kind)
    except msgspec.ValidationError as error:
        raise RoadDataError(f"bad setting: {str(error).replace('$.', '')}") from error
