"""Several processes under torchrun, and gradient accumulation."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import timm
import torch

import roaddata
from roaddata import RoadDataError
from roaddata.training import checkpoint
from roaddata.training.learner import Learner
from roaddata.training.planning import Setup
from tests.tiny import TINY, tiny_model

ROOT = Path(__file__).parents[2]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
TORCHRUN += ["--local-addr=127.0.0.1"]


def weights(run):
    return checkpoint.load(checkpoint.weights_of(run))[1]


def test_two_processes_step_and_score_as_one(street_folder, tmp_path):
    torch.manual_seed(0)
    file = tmp_path / "backbone.safetensors"
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), file)
    for name, launcher in {"one": [sys.executable], "two": TORCHRUN}.items():
        command = [*launcher, "-m", "tests.training.ranks", street_folder, tmp_path / name, file]
        subprocess.run(command, check=True, cwd=ROOT, timeout=400)
    for model, tiny in TINY.items():
        one, two = (tmp_path / name / model for name in ("one", "two"))
        changes = tiny | ({"weights": str(file)} if "weights" in tiny else {})
        start = Setup.of(model, street_folder, "light", None, changes).network().state_dict()
        alone, shared = weights(one), weights(two)
        own = [k for k in start if start[k].is_floating_point() and "backbone" not in k]
        moved = torch.cat([(alone[k] - start[k]).flatten() for k in own]).norm()
        apart = torch.cat([(alone[k] - shared[k]).flatten() for k in own]).norm()
        assert moved > 0 and apart < 1e-3 * moved, model
        summary = json.loads((two / "roaddata.json").read_text())
        assert summary["processes"] == 2
        assert summary["val"] == roaddata.evaluate(two, street_folder), model


def test_a_killed_rank_ends_the_job_and_the_same_command_resumes_it(street_folder, tmp_path):
    program = tmp_path / "eager_to_save.py"
    program.write_text(
        "import roaddata.training.loop as l, roaddata.cli as c; l.SAVE_SECONDS = 0; c.main()"
    )
    command = [*TORCHRUN, program, "train", "dualpath", street_folder, tmp_path / "run"]
    command += ["--preset=light", "--steps=60", "--json"]
    command += [f"--set={key}={value}" for key, value in TINY["dualpath"].items()]
    metrics = tmp_path / "run/metrics.jsonl"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT) as job:
        while job.poll() is None and not (metrics.exists() and metrics.read_text().count("\n") > 1):
            time.sleep(0.02)
        ranks = {p.environ()["RANK"]: p for p in psutil.Process(job.pid).children()}
        os.kill(ranks["1"].pid, signal.SIGKILL)
        said = job.communicate(timeout=60)[1]
    assert job.returncode and not any(rank.is_running() for rank in ranks.values())
    assert "roaddata/training" not in said  # no traceback of ours
    again = subprocess.run(command, capture_output=True, text=True, check=True, timeout=200)
    assert again.stderr.count("Resuming at step") == 1
    assert json.loads(again.stdout)["steps"] == 60  # one process speaks
    rows = map(json.loads, metrics.read_text().splitlines())
    assert [row["step"] for row in rows if "loss" in row] == [10, 15, 20, 30, 40, 45, 50, 60]


def test_accumulating_takes_the_mean_of_the_parts_gradients(street_folder):
    def gradient(batch, **changes):
        changes = TINY["soloa"] | {"clip_norm": 1e6} | changes
        setup = Setup.of("soloa", street_folder, "light", None, changes)
        learner = Learner(setup.network(), setup.plan.recipe, torch.device("cpu"))
        learner.step(batch or setup.batches()[0], 0, 10)
        return torch.cat([p.grad.flatten() for p in learner.parameters.values()]), setup

    together, setup = gradient(None, accumulate=2)
    first, second = (gradient(part)[0] for part in setup.batches()[0].parts(2))
    assert not torch.allclose(first, second)
    torch.testing.assert_close(together, (first + second) / 2)


def test_a_batch_that_cannot_be_shared_is_refused(street_folder, tmp_path):
    with pytest.raises(RoadDataError, match="multiple of 3"):
        roaddata.train(
            "dualpath", street_folder, tmp_path / "run", accumulate=3, **TINY["dualpath"]
        )
    assert not list(tmp_path.iterdir())


def test_only_norms_that_learn_are_synchronised():
    def synchronised(model):
        names = list(model.state_dict())
        model.synchronise_norms()
        assert list(model.state_dict()) == names
        return any(isinstance(module, torch.nn.SyncBatchNorm) for module in model.modules())

    frozen = tiny_model("soloa")
    frozen.backbone.frozen = True
    models = frozen, tiny_model("soloa"), tiny_model("dualpath")
    assert list(map(synchronised, models)) == [False, True, True]
