"""These skip without a GPU."""

import pytest
import torch

import roaddata
from roaddata.training.learner import Learner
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
