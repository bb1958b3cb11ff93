"""These skip without a GPU."""

import numpy as np
import pytest
import torch

import roaddata
from roaddata.training.learner import Learner
from roaddata.training.pixels import winners
from roaddata.training.planning import Setup
from tests.tiny import TINY

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("model", TINY)
def test_the_first_losses_are_those_of_the_cpu(street_folder, model):
    setup, totals = Setup.of(model, street_folder, "light", None, TINY[model]), []
    for device in map(torch.device, ("cpu", "cuda")):
        learner = Learner(setup.network(), setup.plan.recipe, device)
        (batch,) = setup.batches().stream(range(1), 0, device)
        totals.append(float(sum(learner.step(batch, 0, 10).values())))
    assert totals[1] == pytest.approx(totals[0], rel=0.1)  # the two draw other samples


@pytest.mark.parametrize("precision", ["auto", "float16"])
@pytest.mark.parametrize("model", TINY)
def test_a_run_trains_there_and_opens_on_the_cpu(street_folder, tmp_path, model, precision):
    changes = TINY[model] | {"steps": 20, "precision": precision, "validations": 1}
    summary = roaddata.train(model, street_folder, tmp_path, preset="light", workers=2, **changes)
    assert summary["device"] == "cuda" and summary["precision"] != "float32"
    there, here = summary["val"], roaddata.evaluate(tmp_path, street_folder, device="cpu")
    key = "miou" if there["miou"] is not None else "mask_ap"
    assert here[key] == pytest.approx(there[key], abs=2)


@pytest.mark.parametrize(
    "size_hw, extent_hw", [((77, 150), (83.4, 150.0)), ((9, 20), (12.5, 21.0))]
)
def test_the_winners_are_those_of_the_cpu(size_hw, extent_hw):
    logits = torch.randn(7, 12, 20, generator=torch.Generator().manual_seed(0))
    here, there = (winners(own, np.array(extent_hw), size_hw) for own in (logits, logits.cuda()))
    assert there.dtype == here.dtype and (here != there).sum() <= 1


@pytest.mark.parametrize("model", ["dualpath", "solov2", "soloa", "solo-attention"])
def test_a_step_without_box_proposals_never_waits_for_the_device(street_folder, model):
    setup = Setup.of(model, street_folder, "light", None, TINY[model] | {"precision": "auto"})
    learner = Learner(setup.network(), setup.plan.recipe, torch.device("cuda"))
    first, second = setup.batches().stream(range(2), 0, learner.device)
    learner.step(first, 0, 10)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = learner.step(second, 1, 10)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses.values())
