"""A model with its optimiser: one step at a time."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from roaddata.models import Batch, Model
from roaddata.training.checkpoint import OPTIMISER
from roaddata.training.device import autocast, choose_precision
from roaddata.training.settings import Recipe


def schedule(recipe: Recipe, step: int, steps: int) -> tuple[str, float]:
    """The optimiser and its rate: a warm-up from 1%, then a linear fall to zero or tenfold drops.

    From `sgd_from` on, SGD takes over, and its rate falls with the power 0.9.
    """
    if recipe.sgd_from is not None and step >= (first := recipe.sgd_from * steps):
        return "sgd", recipe.sgd_rate * ((steps - step) / (steps - first)) ** 0.9
    warmup = min(recipe.warmup_steps, steps // 10)
    rate = recipe.learning_rate * (0.01 + 0.99 * step / warmup if step < warmup else 1.0)
    if recipe.drops_at is None:
        return recipe.optimiser, rate * (1 - step / steps)
    return recipe.optimiser, rate * 0.1 ** sum(step >= share * steps for share in recipe.drops_at)


class Learner:
    def __init__(self, model: Model, recipe: Recipe, device: torch.device) -> None:
        self.model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.recipe, self.device = recipe, device
        self.dtype = choose_precision(device, recipe.precision)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.parameters = {n: p for n, p in model.named_parameters() if p.requires_grad}
        self.kind: str = recipe.optimiser
        self.optimiser = self._optimiser()

    def _follow_schedule(self, step: int, steps: int) -> None:
        kind, rate = schedule(self.recipe, step, steps)
        if kind != self.kind:
            self.kind = kind
            self.optimiser = self._optimiser()
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]

    def _optimiser(self) -> torch.optim.Optimizer:
        recipe, pretrained = self.recipe, set(self.model.pretrained_parameters())
        members: dict[tuple[float, float], list[Tensor]] = {}
        for parameter in self.parameters.values():
            share = recipe.pretrained_rate if parameter in pretrained else 1.0
            decays = parameter.ndim > 1 or self.kind != "adamw"
            members.setdefault((share, recipe.weight_decay * decays), []).append(parameter)
        groups = [
            {"params": own, "share": share, "weight_decay": decay}
            for (share, decay), own in members.items()
        ]
        if self.kind == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, fused=True)
        kind = torch.optim.AdamW if self.kind == "adamw" else torch.optim.Adam
        return kind(groups, fused=True)

    def step(self, batch: Batch, step: int, steps: int) -> dict[str, Tensor]:
        """Learn from one batch. Returns the losses, still on the device."""
        torch.manual_seed(self.recipe.seed * 2**32 + step)  # so that a resumed run draws alike
        self._follow_schedule(step, steps)
        with autocast(self.device, self.dtype):
            losses = self.model.loss(batch)
        self.optimiser.zero_grad()
        self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        self.scaler.unscale_(self.optimiser)
        torch.nn.utils.clip_grad_norm_(
            self.parameters.values(), self.recipe.clip_norm, foreach=self.device.type != "mps"
        )
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return {name: loss.detach() for name, loss in losses.items()}

    def state(self) -> dict[str, Tensor]:
        tensors = dict(self.model.state_dict())
        for name, parameter in self.parameters.items():
            for key, value in self.optimiser.state.get(parameter, {}).items():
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
                self.optimiser.state[parameter][part] = torch.empty_like(like).copy_(value)
        if self.scaler.is_enabled() and f"{OPTIMISER}scale" in tensors:
            scale = tensors[f"{OPTIMISER}scale"].item()
            self.scaler.load_state_dict(self.scaler.state_dict() | {"scale": scale})
