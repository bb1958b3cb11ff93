"""The page of a training run, from the files in its folder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from roaddata.core.errors import blame
from roaddata.core.output import read_record, replace_file
from roaddata.core.text import parse_json
from roaddata.metrics.figures import TITLES
from roaddata.report.charts import Chart, lines
from roaddata.report.examples import Examples, read_examples
from roaddata.report.page import render

METRICS, PAGE = "metrics.jsonl", "report.html"
_POINTS = 300
_MOST_CURVES = 40
_HEADLINES = {key: TITLES[key] for key in ("pq", "mask_ap", "miou", "box_ap")}
_SCORES = _HEADLINES | {"iou": "IoU"} | TITLES


class _Logged(msgspec.Struct):
    step: int
    loss: float | None = None
    losses: dict[str, float | None] = {}
    val: dict[str, Any] | None = None


def write_run_page(run: Path, summary: Mapping[str, Any]) -> None:
    """Leave the page in a run's folder, before `summary` is saved there."""
    replace_file(run / PAGE, run_page(run, msgspec.to_builtins(summary)).encode())


def run_page(run: Path, summary: Mapping[str, Any] | None = None) -> str:
    """An unfinished run has no summary yet, and shows its curves and latest scores."""
    summary = read_record(run) if summary is None else summary
    log, examples = _read_log(run / METRICS), read_examples(run)
    last = next((row for row in reversed(log) if row.val), _Logged(0))
    scores = summary.get("val") or last.val or {}
    facts = {
        "state": None if summary else "unfinished",
        "model": summary.get("model"),
        "preset": summary.get("preset"),
        "data": next(iter(summary.get("sources", ())), None),
        "training frames": summary.get("frames"),
        "steps": summary.get("steps", log[-1].step if log else 0),
        "minutes": summary["seconds"] / 60 if "seconds" in summary else None,
        "parameters": summary.get("parameters"),
        "device": summary.get("device"),
        "precision": summary.get("precision"),
    }
    settings = {**summary.get("settings", {}), **summary.get("recipe", {})}
    return render(
        "run.html",
        title=run.resolve().name,
        facts=facts,
        scored_on=f"At step {last.step:,}, on {scores.get('frames')} {scores.get('split')} frames.",
        scores={name: scores[key] for key, name in _SCORES.items() if scores.get(key) is not None},
        per_class=_per_class(scores.get("per_class", {})),
        notes=scores.get("notes", ()),
        curves=_curves(log) + _precision_recall(examples),
        examples=examples,
        settings=[(key, msgspec.json.encode(value).decode()) for key, value in settings.items()],
    )


def _read_log(path: Path) -> list[_Logged]:
    with blame(path):
        *whole, _ = path.read_bytes().split(b"\n")  # a live run may be halfway through a line
        return [parse_json(line, _Logged) for line in whole if line.strip()]


def _per_class(classes: Mapping[str, Mapping[str, float | None]]) -> dict[str, Any]:
    keys = [key for key in _SCORES if any(own.get(key) is not None for own in classes.values())]
    rows: list[list[Any]] = [[name, *map(own.get, keys)] for name, own in classes.items()]
    bars = [(row[1] or 0) / 100 for row in rows] if keys else None
    return {"header": ["class", *map(_SCORES.get, keys)], "rows": rows, "bars": bars}


def _curves(log: Sequence[_Logged]) -> list[Chart]:
    losses, scores = defaultdict(list), defaultdict(list)
    for row in log:
        for name, value in {"total": row.loss, **row.losses}.items():
            if value is not None:
                losses[name].append((row.step, value))
        for key, title in _HEADLINES.items():
            if row.val and row.val.get(key) is not None:
                scores[title].append((row.step, row.val[key]))
    return [
        *lines("Loss", _thinned(losses), xlabel="step", yscale="log"),
        *lines("Validation", _thinned(scores), xlabel="step", xlim=(0, None), ylim=(0, None)),
    ]


def _thinned(curves: Mapping[str, Sequence[tuple[int, float]]]) -> dict[str, Any]:
    """Each curve as (x, y), with neighbouring points averaged in a long one."""
    return {
        name: np.transpose([part.mean(0) for part in np.array_split(own, min(len(own), _POINTS))])
        for name, own in curves.items()
    }


def _precision_recall(examples: Examples) -> list[Chart]:
    curves = [(name, own) for name, own in (examples.precision_recall or {}).items() if own]
    series: Any = {
        name: (np.linspace(0, 100, len(own)), own) for name, own in curves[:_MOST_CURVES]
    }
    title = "Precision and recall at IoU 0.5"
    title += f", first {_MOST_CURVES} classes" * (len(curves) > _MOST_CURVES)
    return lines(title, series, xlabel="recall", ylabel="precision", xlim=(0, 100), ylim=(0, 102))
