"""From the runs' scores to the table: means, differences, and the words that go with them."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from roaddata.ablation.plan import Plan, Request
from roaddata.ablation.rendering import grids_of
from roaddata.ablation.table import SHARED, Row
from roaddata.core.errors import RoadDataError
from roaddata.metrics.figures import TITLES
from roaddata.metrics.intervals import Sample, compare, per_class_key
from roaddata.report.table import VERSION


@dataclass(frozen=True)
class Outcome:
    """One row's results."""

    results: Sequence[Sample | str]  # for each seed, or why it failed; outside rows have one
    runs: Sequence[str] = ()
    device: str | None = None
    parameters: int | None = None
    fps: float | None = None

    @property
    def samples(self) -> list[Sample]:
        return [result for result in self.results if isinstance(result, Sample)]


def summarise(request: Request, plan: Plan, outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    """What `table.json` holds. docs/ablations.md describes it."""
    table, notes = request.table, list[str]()
    rows = [_row(request, row, outcomes, notes) for row in table.rows]
    scored = [sample.scores for outcome in outcomes.values() for sample in outcome.samples]
    models = {"", *map(table.model_of, table.rows)}
    summary = {
        "version": VERSION,
        "name": table.name,
        "title": table.title,
        "paper": table.paper,
        "data": request.data.name,
        "split": request.test.splits[0],
        "frames": scored[0]["frames"] if scored else len(request.test),
        "protocol": scored[0]["protocol"] if scored else None,
        "preset": plan.preset,
        "steps": plan.steps,
        "seeds": list(request.seeds) if plan.runs else [],
        "changes": {k: v for k, v in request.changes.items() if k.rpartition(".")[0] in models},
        "device": next((outcome.device for outcome in outcomes.values() if outcome.device), None),
        "metric": table.metrics[0],
        "metric_title": TITLES[table.metrics[0]],
        "rows": rows,
    }
    notes += [f"Scoring: {note}." for scores in scored for note in scores["notes"]]
    notes = list(dict.fromkeys(_conditions(summary) + notes))
    summary |= {"grids": grids_of(summary), "notes": notes}
    return msgspec.json.decode(msgspec.json.encode(summary))


def _row(
    request: Request, row: Row, outcomes: Mapping[str, Outcome], notes: list[str]
) -> dict[str, Any]:
    table, own, baseline = request.table, outcomes[row.name], request.table.baseline_of(row)
    metric, samples = table.metrics[0], own.samples
    ours, theirs = _paired(own, outcomes[baseline]) if baseline else ([], [])
    try:
        difference = compare(ours, theirs, metric) if ours and theirs else None
    except RoadDataError as error:  # the scores themselves are still worth having
        difference = None
        notes.append(f"Row {row.name}: {error}.")
    seeds = zip(request.seeds, own.results, strict=False)
    failures = [f"seed {seed}: {cause}" for seed, cause in seeds if isinstance(cause, str)]
    notes += [f"Row {row.name} failed with {failure}" for failure in failures]
    if overruled := sorted(row.set.keys() & request.changes.keys()):
        notes.append(f"Rows that set their own {', '.join(overruled)} keep it.")
    key, per_class = per_class_key(metric), {}
    for name, scores in (
        samples[0].scores["per_class"].items() if samples and table.per_class else ()
    ):
        if key in scores:
            own_difference = compare(ours, theirs, key, name) if difference else None
            values = [sample.scores["per_class"][name][key] for sample in samples]
            per_class[name] = _spread(values) | {"difference": msgspec.to_builtins(own_difference)}
    return {
        "name": row.name,
        "model": table.model_of(row),
        "set": row.set,
        "baseline": baseline,
        "claim": row.claim,
        "scores": {k: _spread([sample.scores[k] for sample in samples]) for k in table.metrics},
        "difference": msgspec.to_builtins(difference),
        "per_class": per_class,
        "parameters": own.parameters if table.speed else None,
        "fps": own.fps,
        "runs": list(own.runs),
        "failures": failures,
    }


def _paired(ours: Outcome, theirs: Outcome) -> tuple[list[Sample], list[Sample]]:
    """The seeds that both rows finished. Outside predictions stand against every seed."""
    if len(ours.results) != len(theirs.results):
        return ours.samples, theirs.samples
    pairs = zip(ours.results, theirs.results, strict=True)
    both = [(a, b) for a, b in pairs if isinstance(a, Sample) and isinstance(b, Sample)]
    return [a for a, _ in both], [b for _, b in both]


def _spread(values: Sequence[Any]) -> dict[str, Any]:
    known = list(values) if None not in values else []
    return {
        "mean": statistics.fmean(known) if known else None,
        "std": statistics.stdev(known) if len(known) > 1 else None,
        "values": list(values),
    }


def _conditions(summary: Mapping[str, Any]) -> list[str]:
    notes = [f"Scored on {summary['frames']:,} {summary['split']} frames."]
    if seeds := len(summary["seeds"]):
        changes = "".join(
            f", {key}={value}" for key, value in summary["changes"].items() if key not in SHARED
        )
        over = f"Mean ± standard deviation over {seeds} seeds" if seeds > 1 else "One seed"
        recipe = f"preset {summary['preset']}{changes}"
        notes.append(f"{over}, at the last of {summary['steps']:,} steps ({recipe}).")
    if any("_ap" in key for key in summary["rows"][0]["scores"]):
        official = summary["protocol"] == "cityscapes"
        notes.append("AP is the official Cityscapes AP." if official else "AP is COCO AP.")
    if paired := [row["difference"]["seeds"] for row in summary["rows"] if row["difference"]]:
        sources = "seeds and between test frames" if max(paired) > 1 else "test frames"
        notes.append(f"The 95% interval counts the variation between {sources}.")
        notes.append("Within noise means that it includes zero: no difference has been shown.")
        if min(paired) == 1:
            notes.append(
                "For one run it leaves out the variation between seeds, which may be larger."
            )
    if any(row["fps"] for row in summary["rows"]):
        notes.append(f"FPS is one frame at a time on {summary['device']}, from a decoded photo.")
    if any(row["claim"] for row in summary["rows"]):
        source = f": {summary['paper']}" if summary["paper"] else ""
        notes.append(f"The paper's claim is quoted, not measured here{source}.")
    return notes
