"""A run's folder: starting it, resuming it, and its log."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor

from roaddata.core.errors import RoadDataError
from roaddata.core.output import RECORD, check_replaceable, replace_file, swapped_in
from roaddata.report.examples import EXAMPLES
from roaddata.report.run import METRICS, PAGE
from roaddata.training import checkpoint
from roaddata.training.checkpoint import STATE, WEIGHTS, Checkpoint, Plan


def earlier_state(
    run: Path, plan: Plan, overwrite: bool
) -> tuple[Checkpoint, dict[str, Tensor]] | None:
    """What there is to resume, or None where `run` is free or may be replaced."""
    path = checkpoint.find(run)
    own = {STATE, WEIGHTS, METRICS, EXAMPLES, PAGE}
    unfinished = path and all(p.name in own or p.suffix == ".partial" for p in run.iterdir())
    if overwrite or path is None:
        if not (unfinished and path and checkpoint.is_ours(path)):
            check_replaceable(run, overwrite)
        return None
    earlier, tensors = checkpoint.load(path)
    if differences := _differences(earlier.plan, plan):
        raise RoadDataError(
            f"{run} holds another run: {'; '.join(differences)}. "
            "Choose another folder, or pass --overwrite to replace it."
        )
    return earlier, tensors


def _differences(earlier: Plan, asked: Plan) -> list[str]:
    def flat(plan: Plan) -> dict[str, Any]:
        settings = msgspec.structs.asdict(plan.model_settings)
        classes = (*plan.classes, *plan.semantic_classes)
        return {"classes": classes, **settings, **msgspec.structs.asdict(plan.recipe)}

    if earlier.model != asked.model:
        return [f"its model is {earlier.model}"]
    before, now = flat(earlier), flat(asked)
    found = [
        f"its {key} is {before[key]}, not {now[key]}" for key in now if before[key] != now[key]
    ]
    found += ["it started from other weights"] * (earlier.init != asked.init)
    return found + ["its training data differs"] * (earlier.data != asked.data)


def start(run: Path, scratch: Path, first: Checkpoint, state: Mapping[str, Tensor]) -> None:
    """Make `run` appear with a state that can be resumed, in place of whatever it held."""
    with swapped_in(run, scratch) as folder:
        checkpoint.save(folder / STATE, first, state)


def is_finished(run: Path) -> bool:
    return (run / WEIGHTS).is_file() and (run / RECORD).is_file()


def rewind_log(run: Path, step: int) -> None:
    """Drop what was logged after `step`, which will be trained again."""
    text = (run / METRICS).read_bytes() if (run / METRICS).exists() else b""
    lines = [line for line in text.splitlines(keepends=True) if line.endswith(b"}\n")]
    kept = [line for line in lines if msgspec.json.decode(line)["step"] <= step]
    replace_file(run / METRICS, b"".join(kept))


def log(run: Path, row: Mapping[str, Any]) -> None:
    with (run / METRICS).open("ab") as file:
        file.write(msgspec.json.encode(row) + b"\n")
