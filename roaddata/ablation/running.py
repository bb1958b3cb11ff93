"""`ablate`: train a table's runs, score them and write the table."""

import statistics
import sys
import threading
import time
from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from roaddata.ablation import folder
from roaddata.ablation.plan import Plan, Request, Run, digest, make_plan
from roaddata.ablation.rendering import files_of
from roaddata.ablation.summary import Outcome, summarise
from roaddata.ablation.table import Table, read_table
from roaddata.converters.reading import Data, load
from roaddata.core.cluster import on_a_worker
from roaddata.core.dataset import Dataset
from roaddata.core.errors import RoadDataError
from roaddata.core.output import claimed, read_record, replace_file
from roaddata.core.parallel import spread
from roaddata.core.text import pretty_json, read_json
from roaddata.metrics.intervals import Sample
from roaddata.metrics.tally import Protocol
from roaddata.training.evaluation import scored_split, tally

_TIMED_FRAMES, _TIMED_SECONDS = 200, 3.0
_ONE_AT_A_TIME = threading.Lock()  # the threads of a Dask worker would share torch's seed


def ablate(
    table: str | PathLike[str] | Table,
    data: Data,
    out: str | PathLike[str],
    *,
    seeds: int = 3,
    seed: int = 0,
    split: str | None = None,
    protocol: Protocol = "coco",
    max_detections: int = 100,
    preset: str | None = None,
    init: str | PathLike[str] | None = None,
    device: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Train each row of a built-in or TOML `table` with `seeds` seeds from `seed`, into `out`.

    `changes` are as for `train`. Returns what `table.json` holds; a row lists the runs that
    failed. With `dry_run`, returns the runs and their estimated time, and writes nothing.
    """
    table, out = table if isinstance(table, Table) else read_table(table), Path(out).resolve()
    if seeds < 1:
        raise RoadDataError("a table needs one seed at least")
    dataset, start = load(data), str(init) if init else None
    if start and Path(start).exists():  # a worker has another working folder
        start = str(Path(start).absolute())
    test, chosen = scored_split(dataset, split), range(seed, seed + seeds)
    request = Request(table, dataset, test, chosen, preset, start, device, workers, changes)
    scoring: dict[str, Any] = {"protocol": protocol, "max_detections": max_detections}
    outcomes = {  # first, so that a wrong path does not wait for the training
        row.name: Outcome([Sample.of(tally(Path(path), test, **scoring, device=device))])
        for row in table.rows
        if (path := row.predictions)
    }
    plan = make_plan(request, folder.timed_lengths(out))
    record = folder.record_of(table.name, plan)
    folder.check_usable(out, record, overwrite)
    if dry_run:
        return _estimate(request, plan, out)

    with claimed(out, dataset.sources) as scratch:
        folder.begin(out, record)
        results: dict[str, Any] = {}
        for name in record.runs:
            if earlier := folder.finished_run(out, name):
                _say(f"Reusing {earlier}")
                folder.adopt(earlier, out, scratch)
        ordered = list(plan.in_order())
        done = spread(partial(_train_and_score, request, plan, out, scoring), ordered, workers=1)
        for number, run in enumerate(ordered, start=1):
            row = next(name for name, runs in plan.runs.items() if run in runs)
            _say(f"Run {number} of {len(ordered)}: {row!r}, seed {run.changes['seed']}")
            results[run.name] = next(done)
            if isinstance(results[run.name], str):
                _say(f"It failed, and the others go on: {results[run.name]}")
        for name, runs in plan.runs.items():
            outcomes[name] = _outcome(request, runs, results, out)
        summary = summarise(request, plan, outcomes)
        folder.finish(out, record, files_of(summary))
    return summary


def _train_and_score(
    request: Request, plan: Plan, out: Path, scoring: dict[str, Any], run: Run
) -> Sample | str:
    """The run's scores, or why it failed."""
    try:
        with _ONE_AT_A_TIME:
            _train(request, plan, run, out)
            return _score(request, plan, run, out, scoring)
    except (RoadDataError, RuntimeError, MemoryError) as error:  # torch's are RuntimeErrors
        return str(error) or type(error).__name__


def _train(request: Request, plan: Plan, run: Run, out: Path) -> None:
    from roaddata.training.loop import train

    if not (out / folder.RUNS / run.name / folder.RECORD).is_file():
        where: dict[str, Any] = {
            "init": request.init,
            "device": request.device,
            "workers": request.workers,
        }
        path = out / folder.RUNS / run.name
        train(run.model, request.data, path, preset=plan.preset, **where, **run.changes)


def _score(request: Request, plan: Plan, run: Run, out: Path, scoring: dict[str, Any]) -> Sample:
    stored = out / "scores" / f"{run.name}-{digest(plan.test, scoring)}.json"
    if not stored.is_file():
        tallies = tally(
            out / folder.RUNS / run.name, request.test, **scoring, device=request.device
        )
        stored.parent.mkdir(exist_ok=True)
        replace_file(stored, pretty_json(Sample.of(tallies)))
    return read_json(stored, Sample)


def _outcome(
    request: Request, runs: Sequence[Run], results: dict[str, Sample | str], out: Path
) -> Outcome:
    own = [results[run.name] for run in runs]
    done = [f"{folder.RUNS}/{r.name}" for r in runs if isinstance(results[r.name], Sample)]
    if not done:
        return Outcome(own)
    trained, speed = read_record(out / done[0]), None
    if request.table.speed:
        speed = on_a_worker(
            partial(_frames_per_second, out / done[0], request.test, request.device)
        )
    return Outcome(own, done, trained["device"], trained["parameters"], speed)


def _frames_per_second(run: Path, test: Dataset, device: str | None) -> float:
    """From a decoded photo to full-size masks, one frame at a time, by the median."""
    from roaddata.training.predictor import Predictor

    predictor, seconds = Predictor(run, device=device), list[float]()
    for frame in test.frames[:_TIMED_FRAMES]:
        pixels = frame.load().pixels
        started = time.perf_counter()
        predictor(pixels)
        seconds.append(time.perf_counter() - started)
        if len(seconds) > 3 and sum(seconds[1:]) > _TIMED_SECONDS:
            break
    return 1 / statistics.median(seconds[1:] or seconds)  # the first warms up


def _estimate(request: Request, plan: Plan, out: Path) -> dict[str, Any]:
    """The training that is left, from a few timed steps of each row."""
    listed: list[dict[str, Any]] = []
    for name, runs in plan.runs.items():
        seconds = 0.0
        for run in runs:
            reused = any(earlier["run"] == run.name for earlier in listed)
            reused |= folder.finished_run(out, run.name) is not None
            if not reused and not seconds:
                from roaddata.training.loop import seconds_per_step

                where: dict[str, Any] = {"preset": plan.preset, "init": request.init}
                where |= {"device": request.device, **run.changes}
                time_it = partial(seconds_per_step, run.model, request.data, **where)
                seconds = run.changes["steps"] * on_a_worker(time_it)
            which = {"row": name, "model": run.model, "seed": run.changes["seed"], "run": run.name}
            listed.append(which | {"reused": reused, "seconds": 0.0 if reused else seconds})
    return {"steps": plan.steps, "runs": listed, "seconds": sum(run["seconds"] for run in listed)}


def _say(message: str) -> None:
    print(message, file=sys.stderr)
