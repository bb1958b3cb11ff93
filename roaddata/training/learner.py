"""A model with its optimisers: one step at a time."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from roaddata.models import Batch, Model
from roaddata.training.checkpoint import OPTIMISER
from roaddata.training.device import autocast, choose_precision
from roaddata.training.optimisers import optimisers_of, schedule
from roaddata.training.settings import Recipe
from roaddata.training.team import Team


class _Losses(nn.Module):
    """A model's losses as the forward pass, which is what DDP watches."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.model.loss(batch)


class Learner:
    def __init__(
        self, model: Model, recipe: Recipe, device: torch.device, team: Team | None = None
    ) -> None:
        self.model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.recipe, self.device, self.team = recipe, device, team or Team()
        self.losses: nn.Module = _Losses(model)
        if self.team.size > 1:
            if device.type == "cuda":
                model.synchronise_norms()
            self.losses = DistributedDataParallel(self.losses)
        if recipe.compile:
            model.compile()
        self.dtype = choose_precision(device, recipe.precision)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.parameters = {n: p for n, p in model.named_parameters() if p.requires_grad}
        self._take_up(recipe.optimiser)

    def _take_up(self, kind: str) -> None:
        self.kind, self.optimisers = kind, optimisers_of(kind, self.model, self.recipe)
        self._owners = {p: o for o in self.optimisers for g in o.param_groups for p in g["params"]}

    def _follow_schedule(self, step: int, steps: int) -> None:
        kind, rate = schedule(self.recipe, step, steps)
        if kind != self.kind:
            self._take_up(kind)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate * group["share"]

    def step(self, batch: Batch, step: int, steps: int) -> dict[str, Tensor]:
        """Learn from one batch. Returns the losses, still on the device."""
        self._follow_schedule(step, steps)
        for optimiser in self.optimisers:
            optimiser.zero_grad()
        parts, totals = batch.parts(self.recipe.accumulate), dict[str, Tensor]()
        for part in parts:
            torch.manual_seed(part.targets[0].seed)  # so that a resumed run draws alike
            waits = isinstance(self.losses, DistributedDataParallel) and part is not parts[-1]
            with self.losses.no_sync() if waits else nullcontext():  # type: ignore[operator]
                with autocast(self.device, self.dtype):
                    losses = self.losses(part)
                self.scaler.scale(torch.stack(list(losses.values())).sum() / len(parts)).backward()
            totals = {k: totals.get(k, 0) + v.detach() / len(parts) for k, v in losses.items()}
        for optimiser in self.optimisers:
            self.scaler.unscale_(optimiser)
        norm = torch.nn.utils.clip_grad_norm_(
            self.parameters.values(), self.recipe.clip_norm, foreach=self.device.type != "mps"
        )
        # The scaler judges each optimiser alone, but clipping spreads an overflow to all.
        if not self.scaler.is_enabled() or norm.isfinite():
            for optimiser in self.optimisers:
                self.scaler.step(optimiser)
        self.scaler.update()
        return totals

    def uncompiled(self) -> AbstractContextManager[Any]:
        """A block for validation, whose many sizes would each be compiled."""
        return torch.compiler.set_stance("force_eager") if self.recipe.compile else nullcontext()

    def state(self) -> dict[str, Tensor]:
        tensors = dict(self.model.state_dict())
        for name, parameter in self.parameters.items():
            for key, value in self._state_of(parameter).items():
                tensors[f"{OPTIMISER}{name}/{key}"] = value
        if self.scaler.is_enabled():
            tensors[f"{OPTIMISER}scale"] = torch.tensor(self.scaler.get_scale())
        return tensors

    def restore(self, tensors: Mapping[str, Any], step: int, steps: int) -> None:
        """Take up the `state` that was saved after `step` steps."""
        self._follow_schedule(max(step - 1, 0), steps)
        self.model.load_state_dict(
            {k: v for k, v in tensors.items() if not k.startswith(OPTIMISER)}
        )
        for key, value in tensors.items():
            name, _, part = key.removeprefix(OPTIMISER).rpartition("/")
            if name:
                parameter = self.parameters[name]
                # Fused optimisers need their state laid out in memory as its parameter is.
                like = parameter if value.shape == parameter.shape else value.to(self.device)
                self._state_of(parameter)[part] = torch.empty_like(like).copy_(value)
        if self.scaler.is_enabled() and f"{OPTIMISER}scale" in tensors:
            scale = tensors[f"{OPTIMISER}scale"].item()
            self.scaler.load_state_dict(self.scaler.state_dict() | {"scale": scale})

    def _state_of(self, parameter: Tensor) -> dict[str, Tensor]:
        return self._owners[parameter].state[parameter]
