"""One trainer for every model."""

import math
import statistics
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor
from tqdm import tqdm

from roaddata.converters.reading import Data
from roaddata.core.dataset import Dataset
from roaddata.core.errors import RoadDataError
from roaddata.core.output import claimed, read_record, seal
from roaddata.core.parallel import usable_cores
from roaddata.metrics.ap import Scores
from roaddata.models.layers import mean_over_processes
from roaddata.report import save_examples, write_run_page
from roaddata.training import checkpoint, run_folder
from roaddata.training.checkpoint import STATE, WEIGHTS, Checkpoint
from roaddata.training.device import choose_device
from roaddata.training.evaluation import score_model
from roaddata.training.inspection import inspect
from roaddata.training.learner import Learner
from roaddata.training.loader import Batches
from roaddata.training.optimisers import schedule
from roaddata.training.planning import CACHE_GB, Init, Setup, loader_workers, time_step
from roaddata.training.predictor import Predictor
from roaddata.training.team import Team, assembled

LOG_STEPS = 10
SAVE_SECONDS = 60.0
_QUICK_VALIDATION_FRAMES = 64
_HEADLINES = ("mask_ap", "box_ap", "pq", "miou")


def train(
    model: str,
    data: Data,
    run: str | PathLike[str],
    *,
    preset: str | None = None,
    init: Init = None,
    device: str | None = None,
    workers: int | None = None,
    cache: float = CACHE_GB,
    overwrite: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Train on the `train` split of `data` into the folder `run`, or resume it there.

    `preset` defaults to that of the run `init`, or else to "standard". `changes` are fields of
    the recipe, such as `steps`, or of the model's settings. `cache` is the gigabytes for decoded
    frames. Returns the run's summary, with the scores of its last step on `val`.
    """
    began, run = time.monotonic(), Path(run).resolve()
    with assembled(device) as (team, chosen), _shortages_named(), ExitStack() as held:
        readers = workers or team.cores
        setup = Setup.of(model, data, preset, init, changes, readers)
        plan, recipe, dataset = setup.plan, setup.plan.recipe, setup.dataset
        team.agree(plan)
        sources = (*dataset.sources, *([Path(init)] if init else []))
        scratch = team.led(lambda: held.enter_context(claimed(run, sources)))
        earlier = team.led(lambda: run_folder.earlier_state(run, plan, overwrite))
        if earlier and team.led(lambda: run_folder.is_finished(run)):
            team.say(f"{run} is already finished.")
            return team.led(lambda: _without_listing(read_record(run)))
        held_out = None
        if recipe.validations and "val" in dataset.splits:
            checked = inspect(dataset.split("val"), readers, bool(plan.semantic_classes))
            team.agree(checked.fingerprint)
            held_out = checked.dataset
        elif recipe.validations:
            team.say("There is no val split, so no validation. `roaddata split` makes one.")

        batches, network = setup.batches(readers, cache, team), setup.network()
        afresh = setup.initialise(network) if setup.donor or not earlier else None
        for kind, names in (afresh or {}).items():
            team.say(f"{kind.replace('_', ' ')}, not in {init}: {', '.join(names) or 'none'}")
        loaders = loader_workers(chosen, team.cores) if workers is None else workers
        job = _Job(run, Learner(network, recipe, chosen, team), batches, held_out, loaders, team)
        if earlier:
            at = earlier[0]
            job.learner.restore(earlier[1], at.step, at.plan.steps)
            team.say(f"Resuming at step {at.step} of {at.plan.steps}.")
        else:
            if recipe.minutes:
                plan = msgspec.structs.replace(plan, steps=job.steps_within(recipe.minutes, began))
            at = Checkpoint(plan, 0, time.monotonic() - began)
            team.led(lambda: run_folder.start(run, scratch, at, job.learner.state()))
        return job.finish(job.fit(at), dataset, afresh and {"from": str(init), **afresh})


@contextmanager
def _shortages_named() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RoadDataError(
            "the device ran out of memory; try --set accumulate=2, or a smaller batch_size, "
            "with --overwrite"
        ) from error
    except RuntimeError as error:
        if "DataLoader worker (pid" not in str(error):  # raised wherever this process is
            raise
        raise RoadDataError(
            "a loader process died; if memory ran out, lower --workers, and run this again"
        ) from error


def steps_of(
    model: str, data: Data, *, preset: str | None = None, init: Init = None, **changes: Any
) -> int:
    """How many steps `train` would take, unless it is given `minutes`."""
    return Setup.of(model, data, preset, init, changes).plan.steps


def seconds_per_step(
    model: str,
    data: Data,
    *,
    preset: str | None = None,
    init: Init = None,
    device: str | None = None,
    **changes: Any,
) -> float:
    """How long a step of `train` takes here, from a few seconds of it."""
    setup, chosen = Setup.of(model, data, preset, init, changes), choose_device(device)
    learner = Learner(setup.network(), setup.plan.recipe, chosen)
    setup.initialise(learner.model)
    return time_step(learner, setup.batches(), loader_workers(chosen, usable_cores()), patience=3)


@dataclass
class _Job:
    run: Path
    learner: Learner
    batches: Batches
    held_out: Dataset | None
    workers: int
    team: Team

    def steps_within(self, minutes: float, began: float) -> int:
        """Leaves room for validation, saving and the page."""
        recipe = self.learner.recipe
        each = time_step(self.learner, self.batches, self.workers, min(minutes * 0.6, 20))
        frames = len(self.held_out or ())
        frames += min(frames, _QUICK_VALIDATION_FRAMES) * (recipe.validations - 1)
        validating = frames * each / recipe.batch_size / 2  # a prediction is half a step
        seconds = 60 * minutes - (time.monotonic() - began) - validating
        return self.team.led(lambda: max(int(0.95 * max(seconds, 15 * minutes) / each), 1))

    def fit(self, at: Checkpoint) -> Checkpoint:
        plan, recipe, learner = at.plan, at.plan.recipe, self.learner
        self.team.led(lambda: run_folder.rewind_log(self.run, at.step))
        validations = {plan.steps * i // recipe.validations for i in range(1, recipe.validations)}
        origin = time.monotonic() - at.seconds
        saved, pending = at, []
        shown: dict[str, str] = {}
        learner.model.train()
        batches = self.batches.stream(range(at.step, plan.steps), self.workers, learner.device)
        # Away from a terminal, the bar is a log: a line now and then is enough.
        interval = 0.5 if sys.stderr.isatty() else 30
        with tqdm(
            desc=plan.model,
            total=plan.steps,
            initial=at.step,
            unit="step",
            mininterval=interval,
            disable=not self.team.leads,
        ) as bar:
            for step, batch in enumerate(batches, start=at.step + 1):
                pending.append(learner.step(batch, step - 1, plan.steps))
                bar.update()
                if step % LOG_STEPS and step != plan.steps and step not in validations:
                    continue
                at = Checkpoint(plan, step, time.monotonic() - origin)
                losses, pending = self._mean_losses(pending, step, saved.step), []
                _, rate = schedule(recipe, step - 1, plan.steps)
                row = {"step": step, "seconds": round(at.seconds, 1), "learning_rate": rate}
                self._log(row | {"loss": sum(losses.values()), "losses": losses})
                shown |= {name: f"{value:.3f}" for name, value in losses.items()}
                if step in validations and (scores := self.validate(at, quick=True)):
                    shown |= {
                        k: f"{scores[k]:.1f}" for k in _HEADLINES if scores.get(k) is not None
                    }
                bar.set_postfix(shown, refresh=False)
                saved = self.team.led(partial(self._save_if_due, at, saved))
        return at

    def _log(self, row: Mapping[str, Any]) -> None:
        if self.team.leads:
            run_folder.log(self.run, row)

    def _mean_losses(
        self, pending: Sequence[Mapping[str, Tensor]], step: int, saved: int
    ) -> dict[str, float]:
        """Read the last steps' losses from the device, all at once, and stop if one is broken."""
        own = torch.stack([torch.stack(list(losses.values())) for losses in pending])
        rows = mean_over_processes(own).tolist()
        for index, row in enumerate(rows, start=step - len(rows)):
            for name, value in zip(pending[0], row, strict=True):
                if not math.isfinite(value):
                    names = ", ".join(frame.name for frame in self.batches.frames_at(index))
                    raise self._diverged(
                        f"the {name} loss is {value} at step {index + 1} ({names})", saved
                    )
        return dict(zip(pending[0], map(statistics.mean, zip(*rows, strict=True)), strict=True))

    def _save_if_due(self, at: Checkpoint, saved: Checkpoint) -> Checkpoint:
        """Returns the latest that is saved."""
        if at.seconds - saved.seconds < SAVE_SECONDS and at.step < at.plan.steps:
            return saved
        state = self.learner.state()
        for name, tensor in state.items():
            if not tensor.isfinite().all():
                raise self._diverged(f"{name} is not finite after step {at.step}", saved.step)
        try:
            checkpoint.save(self.run / STATE, at, state)
        except PermissionError:  # on Windows, while another program reads the last one
            if sys.platform != "win32":
                raise
            return saved
        return at

    def _diverged(self, cause: str, saved: int) -> RoadDataError:
        return RoadDataError(
            f"training stopped: {cause}. {self.run / STATE} keeps the last good state, from step "
            f"{saved}. In a new folder, with --init {self.run} to start from it, try a lower "
            "--set learning_rate, or --set precision=float32."
        )

    def validate(self, at: Checkpoint, *, quick: bool = False) -> Scores | None:
        """Score `val`, or a fixed sample of it. The scores never steer the run."""
        if self.held_out is None:
            return None
        stride = -(-len(self.held_out) // _QUICK_VALIDATION_FRAMES) if quick else 1
        sample = replace(self.held_out, frames=self.held_out.frames[::stride])
        self.team.align(self.learner.model.buffers())
        predictor = Predictor((at, self.learner.model), device=str(self.learner.device))
        with self.learner.uncompiled():
            scores = score_model(predictor, sample, details=not quick, team=self.team)
            if (details := scores.pop("details", None)) and self.team.leads:
                save_examples(self.run, sample, details, predictor, predictor.inner_maps)
        self.learner.model.train()
        self._log({"step": at.step, "val": scores})
        return scores

    def finish(self, at: Checkpoint, dataset: Dataset, init: object) -> dict[str, Any]:
        started = time.monotonic()
        summary = {
            "model": at.plan.model,
            "preset": at.plan.preset,
            "sources": [str(source) for source in dataset.sources],
            "classes": at.plan.classes,
            "semantic_classes": at.plan.semantic_classes,
            "init": init,
            "frames": len(self.batches.frames),
            "steps": at.step,
            "parameters": sum(parameter.numel() for parameter in self.learner.model.parameters()),
            "device": str(self.learner.device),
            "processes": self.team.size,
            "precision": str(self.learner.dtype).removeprefix("torch."),
            "val": self.validate(at),
            "seconds": round(at.seconds + time.monotonic() - started, 1),
            "settings": at.plan.settings,
            "recipe": at.plan.recipe,
        }
        return self.team.led(lambda: self._seal(at, summary))

    def _seal(self, at: Checkpoint, summary: dict[str, Any]) -> dict[str, Any]:
        write_run_page(self.run, msgspec.json.decode(msgspec.json.encode(summary)))
        checkpoint.save(self.run / WEIGHTS, at, self.learner.model.state_dict())
        (self.run / STATE).unlink(missing_ok=True)
        seal(self.run, summary)
        return _without_listing(read_record(self.run))


def _without_listing(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key != "listing"}
