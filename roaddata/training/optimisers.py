"""The optimisers of a recipe, and their rate at each step."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from roaddata.models import Model
from roaddata.training.settings import Recipe

_LEAST_WIDTH = 16  # of a layer's inputs and outputs, for Muon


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


def optimisers_of(kind: str, model: Model, recipe: Recipe) -> list[Optimizer]:
    """Each of their groups has a `share` of the rate.

    "muon" leaves pretrained, thin and depthwise layers to AdamW.
    """
    pretrained, decoupled = set(model.pretrained_parameters()), kind in ("adamw", "muon")
    members: dict[tuple[float, float], list[Tensor]] = {}
    matrices: list[Tensor] = []
    for parameter in (p for p in model.parameters() if p.requires_grad):
        wide = parameter.ndim > 1 and min(parameter.shape[:2]) >= _LEAST_WIDTH
        if kind == "muon" and wide and parameter not in pretrained:
            matrices.append(parameter)
            continue
        share = recipe.pretrained_rate if parameter in pretrained else 1.0
        decays = parameter.ndim > 1 or not decoupled
        members.setdefault((share, recipe.weight_decay * decays), []).append(parameter)
    groups = [
        {"params": own, "share": share, "weight_decay": decay}
        for (share, decay), own in members.items()
    ]
    if kind == "sgd":
        return [torch.optim.SGD(groups, momentum=0.9, fused=True)]
    adam = (torch.optim.AdamW if decoupled else torch.optim.Adam)(groups, fused=True)
    return [adam, Muon(matrices, recipe.weight_decay)] if matrices else [adam]


class Muon(Optimizer):
    """Nesterov momentum whose update is orthogonalised (Jordan et al., 2024), and scaled to the
    size of AdamW's so that the two share a rate (Liu et al., 2025).

    PyTorch's own takes no convolution, and computes in bfloat16 also where that is emulated.
    """

    def __init__(self, weights: Iterable[Tensor], decay: float) -> None:
        super().__init__(weights, {"share": 1.0})
        self.decay = decay

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        weights, rate = group["params"], group["lr"]
        grads, momenta = [weight.grad for weight in weights], list(map(self._momentum, weights))
        torch._foreach_lerp_(momenta, grads, 0.05)
        by_rows: dict[int, list[tuple[Tensor, Tensor]]] = {}
        for weight, ahead in zip(weights, torch._foreach_lerp(momenta, grads, 0.05), strict=True):
            matrix = _wide_view(weight)
            by_rows.setdefault(len(matrix), []).append((matrix, _wide_view(ahead)))
        for pairs in by_rows.values():
            factors = _inverse_roots(torch.stack([ahead @ ahead.T for _, ahead in pairs]))
            for (matrix, ahead), factor in zip(pairs, factors, strict=True):
                size = 0.2 * matrix.shape[1] ** 0.5
                matrix.addmm_(factor, ahead, beta=1 - rate * self.decay, alpha=-rate * size)

    def _momentum(self, weight: Tensor) -> Tensor:
        if not (state := self.state[weight]):
            state["momentum"] = torch.zeros_like(weight)
        return state["momentum"]


def _wide_view(weight: Tensor) -> Tensor:
    """Outputs by inputs, the inputs as they lie in memory; transposed if that has fewer rows."""
    matrix = (weight if weight.is_contiguous() else weight.movedim(1, -1)).view(len(weight), -1)
    return matrix.T if len(matrix) > matrix.shape[1] else matrix


def _inverse_roots(gram: Tensor) -> Tensor:
    """(B, M, M) Gram matrices to the factors that bring their matrices' singular values near to 1.

    Each of five Newton-Schulz steps multiplies by a polynomial of the Gram matrix, so the steps
    are taken on that, which is much smaller than the weights. This needs float32.
    """
    squares = gram.diagonal(dim1=1, dim2=2).sum(1).clamp(min=1e-14)[:, None, None]
    gram, factors = gram / squares, []
    for left in reversed(range(5)):
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(dim1=1, dim2=2).add_(3.4445)
        factors.append(factor)
        gram = factor @ gram @ factor if left else gram
    return squares.rsqrt() * reduce(torch.bmm, reversed(factors))
