"""From a table's rows to runs that differ only in what the rows set."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from roaddata.ablation.table import Row, Table
from roaddata.core.cluster import on_a_worker
from roaddata.core.dataset import Dataset
from roaddata.core.errors import RoadDataError
from roaddata.training.lengths import LENGTHS


@dataclass(frozen=True)
class Run:
    model: str
    changes: Mapping[str, Any]
    name: str  # equal for runs that would give the same weights, whichever table asks


@dataclass(frozen=True)
class Plan:
    runs: Mapping[str, Sequence[Run]] = field(default_factory=dict)  # by row: one for each seed
    preset: str | None = None
    steps: int | None = None
    timed: Mapping[str, int] = field(default_factory=dict)  # the steps that --minutes came to
    test: str = ""  # the scored split's fingerprint

    def in_order(self) -> Iterator[Run]:
        """Each run once, seed by seed, so that a table that is cut short has whole seeds."""
        runs: dict[str, Run] = {}
        for same_seed in zip(*self.runs.values(), strict=True):
            for run in same_seed:
                runs.setdefault(run.name, run)
        return iter(runs.values())


@dataclass(frozen=True)
class Request:
    """All that is asked of `ablate`, but where to write."""

    table: Table
    data: Dataset
    test: Dataset
    seeds: range
    preset: str | None
    init: str | None
    device: str | None
    workers: int | None
    changes: Mapping[str, Any]  # a key may be MODEL.SETTING, for that model's rows alone

    def changes_of(self, row: Row) -> dict[str, Any]:
        """The row's own settings win over the user's, and those over the table's."""
        model = self.table.model_of(row)
        general = {key: value for key, value in self.changes.items() if "." not in key}
        own = {k.partition(".")[2]: v for k, v in self.changes.items() if k.startswith(f"{model}.")}
        shared = {"validations": 0} | self.table.set
        if general.keys() & LENGTHS:
            shared = {key: value for key, value in shared.items() if key not in LENGTHS}
        return shared | general | own | row.set


def make_plan(request: Request, timed: Mapping[str, int]) -> Plan:
    """`timed` holds what --minutes has come to before, so that finished runs still fit."""
    rows = {row.name: row for row in request.table.rows if not row.predictions}
    if not rows:
        return Plan()
    from roaddata.models import MODELS
    from roaddata.training.loop import seconds_per_step, steps_of
    from roaddata.training.planning import inherited
    from roaddata.training.settings import resolve
    from roaddata.training.transfer import read_donor

    _check(request, MODELS)
    models = {name: request.table.model_of(row) or "" for name, row in rows.items()}
    donor, changes = read_donor(request.init) if request.init else None, {}
    for name, row in rows.items():
        preset, changes[name] = inherited(
            models[name], request.preset, request.changes_of(row), donor
        )
        try:
            resolve(models[name], preset, changes[name])
        except RoadDataError as error:
            raise RoadDataError(f"row {name!r}: {error}") from error
    inputs = _fingerprint(request.data.split("train"), request.workers), donor and donor.fingerprint

    def run_of(model: str, changes: Mapping[str, Any]) -> Run:
        # Named by the network, since a paper's model with its switch off is its baseline.
        network, (settings, recipe) = MODELS[model][0].__name__, resolve(model, preset, changes)
        key = digest(network, settings, recipe, inputs)
        return Run(model, changes, f"{network.lower()}-{key}-seed{recipe.seed}")

    # The first row sets the length and the batch size, and so the order of the data, for all.
    first = next(iter(rows))
    model, own, lengths = models[first], dict(changes[first]), {}
    if "minutes" in own:
        key, seconds = run_of(model, own).name, 60 * own.pop("minutes")
        where = {"preset": preset, "init": request.init, "device": request.device}
        time = partial(seconds_per_step, model, request.data, **where | own)
        steps = timed.get(key) or max(round(seconds / on_a_worker(time)), 1)
        lengths[key] = steps
    else:
        steps = steps_of(model, request.data, preset=preset, **own)  # also refuses unfit data
    shared = {"batch_size": resolve(model, preset, own)[1].batch_size, "steps": steps}
    runs = {}
    for name in rows:
        own = shared | {key: value for key, value in changes[name].items() if key not in LENGTHS}
        runs[name] = [run_of(models[name], own | {"seed": seed}) for seed in request.seeds]
    return Plan(runs, preset, steps, lengths, _fingerprint(request.test, request.workers))


def _check(request: Request, models: Mapping[str, Any]) -> None:
    for key in request.changes:
        model, dot, setting = key.partition(".")
        if dot and model not in models:
            raise RoadDataError(f"in the setting {key!r}, {model!r} is not a model")
        if setting in (*LENGTHS, "seed"):
            raise RoadDataError(f"all rows share their {setting}, so {key!r} cannot be set")
    if "seed" in request.table.set:
        raise RoadDataError("a table does not set the seed; --seed and --seeds do")
    if request.test.splits[0] == "train":
        raise RoadDataError("rows cannot be scored on the split that they train on")
    varied = {key for row in request.table.rows for key in row.set} & {"copypaste", "fraction"}
    if varied and request.data.augmented:
        raise RoadDataError(
            f"{request.data.name} already holds pasted objects, which every row would learn from; "
            f"a table that varies {min(varied)} needs the dataset as it was before"
        )


def _fingerprint(split: Dataset, workers: int | None) -> str:
    from roaddata.training.inspection import inspect

    classes = split.classes, split.semantic_classes, split.classes_chosen, split.format
    files = inspect(split, workers or None).fingerprint
    return digest(files, classes, sorted(split.legend.items()))


def digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:12]
