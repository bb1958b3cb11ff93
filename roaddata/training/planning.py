"""From a request to train, to its plan, its network and its batches."""

import copy
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch

from roaddata.augment import CopyPaste
from roaddata.converters.reading import Data, load
from roaddata.core.dataset import Dataset
from roaddata.core.errors import RoadDataError
from roaddata.core.selection import usual_classes
from roaddata.models import Model
from roaddata.training.cache import Scenes
from roaddata.training.checkpoint import Plan
from roaddata.training.inspection import Inspected, inspect
from roaddata.training.learner import Learner
from roaddata.training.loader import Batches
from roaddata.training.settings import model_settings, resolve
from roaddata.training.targets import TargetMaker
from roaddata.training.team import Team
from roaddata.training.transfer import Donor, read_donor, transfer

Init = str | PathLike[str] | None
CACHE_GB = 1.0


@dataclass(frozen=True)
class Setup:
    plan: Plan
    dataset: Dataset  # all of its splits
    frames: Inspected  # those that are trained on
    donor: Donor | None

    @classmethod
    def of(
        cls,
        model: str,
        data: Data,
        preset: str | None,
        init: Init,
        changes: Mapping[str, Any],
        workers: int | None = None,
    ) -> Self:
        donor = None if init is None else read_donor(Path(init))
        preset, changes = inherited(model, preset, changes, donor)
        settings, recipe = resolve(model, preset, changes)
        needs = model_settings(model, settings).needs
        dataset = usual_classes(load(data), "all" if needs.semantic else "five")
        if needs.semantic and not dataset.semantic_classes:
            raise RoadDataError(f"{model} learns from semantic maps; {dataset.name} has none")
        whole = inspect(dataset.split("train"), workers, bool(needs.semantic))
        frames = whole.part(recipe.fraction, recipe.seed)
        if needs.objects and not any(look.objects for look in frames.looks):
            raise RoadDataError(
                f"{model} learns from object masks; {dataset.name} has none in train"
            )
        plan = Plan(
            model,
            preset,
            settings,
            recipe,
            dataset.classes if needs.objects else (),
            dataset.semantic_classes if needs.semantic else (),
            frames.fingerprint,
            recipe.steps_for(len(whole.looks)),
            donor.fingerprint if donor else None,
        )
        return cls(plan, dataset, frames, donor)

    def network(self) -> Model:
        torch.manual_seed(self.plan.recipe.seed)
        return self.plan.construct()

    def initialise(self, network: Model) -> dict[str, list[str]] | None:
        """Load the starting weights. Returns what a donor, if there is one, did not provide."""
        if self.donor:
            return transfer(self.donor, network)
        network.initialise()
        return None

    def batches(
        self, workers: int | None = None, cache: float = CACHE_GB, team: Team | None = None
    ) -> Batches:
        plan, recipe, paste, team = self.plan, self.plan.recipe, None, team or Team()
        if recipe.batch_size % (parts := team.size * recipe.accumulate):
            raise RoadDataError(
                f"batch_size is {recipe.batch_size}, which is the total and cannot be shared by "
                f"{team.size} process(es) with accumulate = {recipe.accumulate}; "
                f"--set batch_size to a multiple of {parts}"
            )
        if recipe.copypaste != "none":
            paste = CopyPaste(self.frames.dataset, recipe.copypaste, workers=workers)
        targets = TargetMaker(plan.model_settings.needs, plan.classes, plan.semantic_classes)
        scenes = Scenes(self.frames, cache / team.neighbours, workers)
        return Batches(self.frames, recipe, targets, paste, team, scenes)


def inherited(
    model: str, preset: str | None, changes: Mapping[str, Any], donor: Donor | None
) -> tuple[str, dict[str, Any]]:
    """The preset and the changes. Unless one is named, fine-tuning keeps the run's network."""
    if preset is None and donor and donor.plan:
        settings = donor.plan.settings if donor.plan.model == model else {}
        return donor.plan.preset, {**settings, **changes}
    return preset or "standard", dict(changes)


def loader_workers(device: torch.device, cores: int) -> int:
    """On a CPU, the network needs nearly all of the cores itself."""
    return cores // 8 if device.type == "cpu" else min(cores - 1, 12)


def time_step(learner: Learner, batches: Batches, workers: int, patience: float) -> float:
    """The seconds that a step takes, from about `patience` seconds of a throw-away copy."""
    trial = Learner(copy.deepcopy(learner.model), learner.recipe, learner.device, learner.team)
    marks = [time.monotonic()]
    for batch in batches.stream(range(10**6), workers, trial.device):
        for loss in trial.step(batch, len(marks), 10**6).values():
            loss.item()  # waits for the device
        marks.append(time.monotonic())
        if learner.team.led(lambda: len(marks) > 4 and marks[-1] - marks[2] > patience):
            break
    settled = marks[max(len(marks) // 3, 2) :]  # the first steps fault memory in
    return statistics.mean(b - a for a, b in pairwise(settled))
