"""One trainer for every model."""

import copy
import math
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor
from tqdm import tqdm

from roaddata.converters.reading import Data, load
from roaddata.core.dataset import Dataset
from roaddata.core.errors import RoadDataError
from roaddata.core.output import claimed, read_record, seal
from roaddata.core.parallel import usable_cores
from roaddata.core.selection import usual_classes
from roaddata.metrics.ap import Scores
from roaddata.models import MODELS
from roaddata.training import checkpoint, run_folder
from roaddata.training.checkpoint import STATE, WEIGHTS, Checkpoint, Plan
from roaddata.training.device import choose_device
from roaddata.training.evaluation import score_model
from roaddata.training.learner import Learner, rate_factor
from roaddata.training.loader import Batches, inspect
from roaddata.training.predictor import Predictor
from roaddata.training.settings import resolve

LOG_STEPS = 10
SAVE_SECONDS = 60.0
_QUICK_VALIDATION_FRAMES = 64
_HEADLINES = ("mask_ap", "box_ap", "pq", "miou")


def train(
    model: str,
    data: Data,
    run: str | PathLike[str],
    *,
    preset: str = "standard",
    device: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Train on the `train` split of `data` into the folder `run`, or resume it there.

    `changes` are fields of the recipe, such as `steps`, or of the model's settings. Returns the
    run's summary, with the scores of its last step on `val`.
    """
    began, run = time.monotonic(), Path(run).resolve()
    settings, recipe = resolve(model, preset, changes)
    chosen_device, needs = choose_device(device), MODELS[model][0].needs
    dataset = usual_classes(load(data), "five")
    with claimed(run, dataset.sources) as scratch:
        frames = inspect(dataset.split("train"), workers or None)
        if needs.objects and not frames.objects:
            raise RoadDataError(
                f"{model} learns from object masks; {dataset.name} has none in train"
            )
        held_out = None
        if recipe.validations and "val" in dataset.splits:
            held_out = inspect(dataset.split("val"), workers or None).dataset
        elif recipe.validations:
            _say("There is no val split, so no validation. `roaddata split DATA OUT` makes one.")
        steps = recipe.steps_for(len(frames.dataset))
        plan = Plan(model, preset, settings, recipe, dataset.classes, (), frames.fingerprint, steps)
        earlier = run_folder.earlier_state(run, plan, overwrite)
        if earlier and run_folder.is_finished(run):
            _say(f"{run} is already finished.")
            return _without_listing(read_record(run))

        torch.manual_seed(recipe.seed)
        network = plan.construct()
        if not earlier:
            network.initialise()
        if workers is None:  # on a CPU, the network needs nearly all of the cores itself
            cores = usable_cores()
            workers = cores // 8 if chosen_device.type == "cpu" else min(cores - 1, 12)
        learner = Learner(network, recipe, chosen_device)
        job = _Job(run, learner, Batches(frames, recipe, network.needs), held_out, workers)
        if earlier:
            at = earlier[0]
            learner.restore(earlier[1])
            _say(f"Resuming at step {at.step} of {at.plan.steps}.")
        else:
            if recipe.minutes:
                plan = msgspec.structs.replace(plan, steps=job.steps_within(recipe.minutes, began))
            at = Checkpoint(plan, 0, time.monotonic() - began)
            run_folder.start(run, scratch, at, learner.state())
        return job.finish(job.fit(at), dataset)


@dataclass
class _Job:
    run: Path
    learner: Learner
    batches: Batches
    held_out: Dataset | None
    workers: int

    def steps_within(self, minutes: float, began: float) -> int:
        """Time a few steps of a throw-away copy, and leave room for validation and saving."""
        trial = Learner(copy.deepcopy(self.learner.model), self.learner.recipe, self.learner.device)
        marks = [time.monotonic()]
        for batch in self.batches.stream(range(10**6), self.workers, trial.device):
            for loss in trial.step(batch, len(marks), 10**6).values():
                loss.item()  # waits for the device
            marks.append(time.monotonic())
            if len(marks) > 4 and marks[-1] - marks[2] > min(minutes * 0.6, 20):
                break
        each = statistics.mean(b - a for a, b in pairwise(marks[2:]))
        frames = len(self.held_out or ())
        frames += min(frames, _QUICK_VALIDATION_FRAMES) * (trial.recipe.validations - 1)
        validating = frames * each / trial.recipe.batch_size / 2  # a prediction is half a step
        seconds = 60 * minutes - (time.monotonic() - began) - validating
        return max(int(0.99 * max(seconds, 15 * minutes) / each), 1)

    def fit(self, at: Checkpoint) -> Checkpoint:
        plan, recipe, learner = at.plan, at.plan.recipe, self.learner
        run_folder.rewind_log(self.run, at.step)
        validations = {plan.steps * i // recipe.validations for i in range(1, recipe.validations)}
        origin = time.monotonic() - at.seconds
        saved, pending = at, []
        shown: dict[str, str] = {}
        learner.model.train()
        batches = self.batches.stream(range(at.step, plan.steps), self.workers, learner.device)
        # Away from a terminal, the bar is a log: a line now and then is enough.
        interval = 0.5 if sys.stderr.isatty() else 30
        with tqdm(
            desc=plan.model, total=plan.steps, initial=at.step, unit="step", mininterval=interval
        ) as bar:
            for step, batch in enumerate(batches, start=at.step + 1):
                pending.append(learner.step(batch, step - 1, plan.steps))
                bar.update()
                if step % LOG_STEPS and step != plan.steps and step not in validations:
                    continue
                at = Checkpoint(plan, step, time.monotonic() - origin)
                losses, pending = self._mean_losses(pending, step, saved.step), []
                rate = recipe.learning_rate * rate_factor(recipe, step - 1, plan.steps)
                row = {"step": step, "seconds": round(at.seconds, 1), "learning_rate": rate}
                run_folder.log(self.run, row | {"loss": sum(losses.values()), "losses": losses})
                shown |= {name: f"{value:.3f}" for name, value in losses.items()}
                if step in validations and (scores := self.validate(at, quick=True)):
                    shown |= {
                        k: f"{scores[k]:.1f}" for k in _HEADLINES if scores.get(k) is not None
                    }
                bar.set_postfix(shown, refresh=False)
                if at.seconds - saved.seconds >= SAVE_SECONDS or step == plan.steps:
                    self._save(at, saved.step)
                    saved = at
        return at

    def _mean_losses(
        self, pending: Sequence[Mapping[str, Tensor]], step: int, saved: int
    ) -> dict[str, float]:
        """Read the last steps' losses from the device, all at once, and stop if one is broken."""
        rows = torch.stack([torch.stack(list(losses.values())) for losses in pending]).tolist()
        for index, row in enumerate(rows, start=step - len(rows)):
            for name, value in zip(pending[0], row, strict=True):
                if not math.isfinite(value):
                    names = ", ".join(frame.name for frame in self.batches.frames_at(index))
                    raise self._diverged(
                        f"the {name} loss is {value} at step {index + 1} ({names})", saved
                    )
        return dict(zip(pending[0], map(statistics.mean, zip(*rows, strict=True)), strict=True))

    def _save(self, at: Checkpoint, saved: int) -> None:
        state = self.learner.state()
        for name, tensor in state.items():
            if not tensor.isfinite().all():
                raise self._diverged(f"{name} is not finite after step {at.step}", saved)
        checkpoint.save(self.run / STATE, at, state)

    def _diverged(self, cause: str, saved: int) -> RoadDataError:
        return RoadDataError(
            f"training stopped: {cause}. {self.run / STATE} keeps the last good state, from step "
            f"{saved}. Try a lower --set learning_rate, or --set precision=float32."
        )

    def validate(self, at: Checkpoint, *, quick: bool = False) -> Scores | None:
        """Score `val`, or a fixed sample of it. The scores never steer the run."""
        if self.held_out is None:
            return None
        stride = -(-len(self.held_out) // _QUICK_VALIDATION_FRAMES) if quick else 1
        sample = replace(self.held_out, frames=self.held_out.frames[::stride])
        predictor = Predictor((at, self.learner.model), device=str(self.learner.device))
        scores = score_model(predictor, sample, self.workers or 1)
        self.learner.model.train()
        run_folder.log(self.run, {"step": at.step, "val": scores})
        return scores

    def finish(self, at: Checkpoint, dataset: Dataset) -> dict[str, Any]:
        started = time.monotonic()
        summary = {
            "model": at.plan.model,
            "preset": at.plan.preset,
            "sources": [str(source) for source in dataset.sources],
            "classes": at.plan.classes,
            "frames": len(self.batches.dataset),
            "steps": at.step,
            "parameters": sum(parameter.numel() for parameter in self.learner.model.parameters()),
            "device": str(self.learner.device),
            "precision": str(self.learner.dtype).removeprefix("torch."),
            "val": self.validate(at),
            "seconds": round(at.seconds + time.monotonic() - started, 1),
            "settings": at.plan.settings,
            "recipe": at.plan.recipe,
        }
        checkpoint.save(self.run / WEIGHTS, at, self.learner.model.state_dict())
        (self.run / STATE).unlink(missing_ok=True)
        seal(self.run, summary)
        return _without_listing(read_record(self.run))


def _without_listing(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key != "listing"}


def _say(message: str) -> None:
    print(message, file=sys.stderr)
