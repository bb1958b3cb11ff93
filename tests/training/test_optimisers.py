import pytest
import torch

from roaddata.training.optimisers import Muon, optimisers_of
from roaddata.training.settings import Recipe
from tests.tiny import tiny_model


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(24, 16, 3, 3), (96, 16, 1, 1), (32, 48)])
def test_muon_steps_as_pytorchs_does_on_the_flattened_weights(shape, layout):
    torch.manual_seed(0)
    starts = [torch.randn(shape) for _ in range(2)]
    ours = [start.clone(memory_format=layout if start.ndim == 4 else None) for start in starts]
    theirs = [start.flatten(1).clone() for start in starts]
    muon = Muon(ours, 0.05)
    muon.param_groups[0]["lr"] = 0.01
    reference = torch.optim.Muon(theirs, 0.01, 0.05, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn(shape)
            other.grad = own.grad.flatten(1).clone()
        muon.step()
        reference.step()
    for start, own, other in zip(starts, ours, theirs, strict=True):
        # The reference computes in bfloat16.
        assert (own.flatten(1) - other).norm() < 0.05 * (own - start).norm()


def test_every_weight_has_one_optimiser_and_depthwise_ones_are_not_muons():
    model = tiny_model("dualpath", width=16)
    adam, muon = (
        [p for group in optimiser.param_groups for p in group["params"]]
        for optimiser in optimisers_of("muon", model, Recipe())
    )
    assert sorted(map(id, adam + muon)) == sorted(map(id, model.parameters()))
    assert all(p.shape[1] > 1 for p in muon)
    assert sum(p.numel() for p in muon) > 10 * sum(p.numel() for p in adam)
