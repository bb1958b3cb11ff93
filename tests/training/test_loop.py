import json
import os
import signal
import subprocess
import sys
import time

import pytest
import safetensors.torch
import torch

import roaddata
from roaddata import RoadDataError
from roaddata.models import MODELS
from roaddata.training import checkpoint, loop
from roaddata.training.learner import Learner
from roaddata.training.loader import Batches
from roaddata.training.optimisers import schedule
from roaddata.training.settings import PRESETS, resolve
from tests.tiny import TINY


def train(model, data, folder, **changes):
    changes = TINY[model] | {"preset": "light", "validations": 0} | changes
    return roaddata.train(model, data, folder, **changes)


def options(model, **changes):
    changes = TINY[model] | changes
    return ["--preset=light", *(f"--set={k}={json.dumps(v)}" for k, v in changes.items())]


def weights(folder):
    return safetensors.torch.load_file(folder / "weights.safetensors")


def log(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("model", MODELS)
def test_every_model_trains_and_scores_from_the_command_line(run, street_folder, tmp_path, model):
    summary = run.json(
        "train", model, street_folder, tmp_path, "--steps=4", *options(model, validations=2)
    )
    scores = run.json("eval", tmp_path, street_folder)
    assert scores == summary["val"]
    kinds = {"dualpath": ["miou"], "upsnet": ["mask_ap", "pq", "miou"]}
    expected = kinds.get(model.replace("spectranet", "upsnet"), ["mask_ap"])
    assert [key for key in ("mask_ap", "pq", "miou") if scores[key] is not None] == expected
    assert [row["step"] for row in log(tmp_path) if "val" in row] == [2, 4]


@pytest.mark.parametrize("model", ["soloa", "debrismask", "maskrcnn", "spectranet", "dualpath"])
def test_the_loss_falls(trained, model):
    losses = [row["loss"] for row in log(trained(model))]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_resolves(model, preset):
    settings, recipe = resolve(model, preset, {})
    assert recipe.steps_for(1000) >= 1000
    assert settings.get("locality", preset != "paper") == (preset != "paper")


def test_the_papers_schedules():
    soloa = resolve("soloa", "paper", {})[1]
    rates = [schedule(soloa, step, 70_000)[1] for step in (0, 500, 59_000, 60_000)]
    assert rates == pytest.approx([0.0000125, 0.00125, 0.00125, 0.000125])
    assert resolve("soloa", "paper", {"batch_size": 4})[1].learning_rate == 0.0025
    dualpath = resolve("dualpath", "paper", {})[1]
    assert [schedule(dualpath, step, 50_000) for step in (0, 39_999, 40_000, 45_000)] == [
        ("adam", 0.001),
        ("adam", 0.001),
        ("sgd", 0.01),
        ("sgd", pytest.approx(0.01 * 0.5**0.9)),
    ]


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("soloa", {"copypaste": "matched"}),
        ("spectranet", {}),
        ("dualpath", {"optimiser": "adam", "sgd_from": 0.3}),
        ("dualpath", {"optimiser": "adam", "sgd_from": 0.8}),
    ],
)
def test_a_resumed_run_ends_with_the_same_weights(
    street_folder, tmp_path, monkeypatch, model, changes
):
    train(model, street_folder, tmp_path / "whole", steps=16, **changes)
    step = Learner.step

    def interrupted(self, batch, number, steps):
        if number == 13:
            raise KeyboardInterrupt
        return step(self, batch, number, steps)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SAVE_SECONDS", 0)
        patch.setattr(Learner, "step", interrupted)
        train(model, street_folder, tmp_path / "parts", steps=16, **changes)
    assert checkpoint.load_model(tmp_path / "parts")[0].step == 10
    train(model, street_folder, tmp_path / "parts", steps=16, **changes)
    torch.testing.assert_close(
        weights(tmp_path / "parts"), weights(tmp_path / "whole"), rtol=0, atol=0
    )
    assert [row["loss"] for row in log(tmp_path / "parts")] == [
        row["loss"] for row in log(tmp_path / "whole")
    ]


def test_a_killed_run_is_held_against_others_and_then_resumes(run, street_folder, tmp_path):
    arguments = ["train", "dualpath", street_folder, tmp_path / "run", "--steps=100"]
    arguments += options("dualpath", validations=0)
    program = "import roaddata.training.loop as l, roaddata.cli as c; l.SAVE_SECONDS = 0; c.main()"
    with subprocess.Popen([sys.executable, "-c", program, *map(str, arguments)]) as process:
        metrics = tmp_path / "run/metrics.jsonl"
        while process.poll() is None and not (
            metrics.exists() and metrics.read_text().count("\n") > 1
        ):
            time.sleep(0.02)
        refusal = run.error(*arguments)
        process.kill()
    assert "another roaddata command" in refusal
    assert "Resuming at step" in run(*arguments).stderr
    assert [row["step"] for row in log(tmp_path / "run")] == list(range(10, 101, 10))
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.skipif(sys.platform != "linux", reason="the loader must inherit the patch")
def test_a_loader_that_dies_is_named_and_the_run_resumes(street_folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Batches, "__getitem__", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        with pytest.raises(RoadDataError, match="a loader process died"):
            train("dualpath", street_folder, tmp_path, steps=3, workers=1)
    assert train("dualpath", street_folder, tmp_path, steps=3, workers=1)["steps"] == 3


def test_a_run_is_only_replaced_when_asked_and_unedited(street_folder, tmp_path):
    first = train("solov2", street_folder, tmp_path, steps=2)
    assert train("solov2", street_folder, tmp_path, steps=2) == first
    with pytest.raises(RoadDataError, match="its seed is 0, not 1"):
        train("solov2", street_folder, tmp_path, steps=2, seed=1)
    other = roaddata.load(street_folder).then(lambda scene: scene.edit(objects=scene.objects[1:]))
    with pytest.raises(RoadDataError, match="training data differs"):
        train("solov2", other, tmp_path, steps=2)
    assert train("solov2", street_folder, tmp_path, steps=3, overwrite=True)["steps"] == 3
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(RoadDataError, match="edited"):
        train("solov2", street_folder, tmp_path, steps=2, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_state(
    street_folder, tmp_path, monkeypatch
):
    step = Learner.step

    def poisoned(self, batch, number, steps):
        if number == 14:
            self.model.category_out.bias.data.fill_(torch.nan)
        return step(self, batch, number, steps)

    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(Learner, "step", poisoned)
    with pytest.raises(RoadDataError, match=r"category loss is nan at step 15 \(north.*step 10"):
        train("solov2", street_folder, tmp_path, steps=30)
    at, tensors = checkpoint.load(tmp_path / "state.safetensors")
    assert at.step == 10
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_minutes_become_a_stored_number_of_steps(street_folder, tmp_path):
    steps = train("dualpath", street_folder, tmp_path / "timed", minutes=0.02)["steps"]
    assert train("dualpath", street_folder, tmp_path / "timed", minutes=0.02)["steps"] == steps
    train("dualpath", street_folder, tmp_path / "counted", steps=steps)
    torch.testing.assert_close(weights(tmp_path / "timed"), weights(tmp_path / "counted"))


def test_validation_does_not_steer_the_run(street_folder, tmp_path):
    for validations in (0, 3):
        train(
            "dualpath", street_folder, tmp_path / str(validations), steps=6, validations=validations
        )
    torch.testing.assert_close(weights(tmp_path / "0"), weights(tmp_path / "3"), rtol=0, atol=0)


def test_a_config_file_is_overridden_by_options(run, street_folder, tmp_path):
    (tmp_path / "mine.toml").write_text(
        '\ufeffepochs = 9\r\nattention = "none"\r\nseed = 4', "utf-8"
    )
    arguments = [street_folder, tmp_path / "run", "--config", tmp_path / "mine.toml", "--steps=1"]
    summary = run.json("train", "dualpath", *arguments, *options("dualpath", validations=0))
    assert (summary["steps"], summary["settings"]["attention"], summary["recipe"]["seed"]) == (
        1,
        "none",
        4,
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["solo"], "unknown model 'solo'"),
        (["soloa", "--set=fusoin=add"], "did you mean 'fusion'"),
        (["soloa", "--set=fusion=concat"], "'concat' - at `fusion`"),
        (["soloa", "--set=learning_rate=-1"], "at `learning_rate`"),
        (["soloa", "--steps=2", "--epochs=2"], "one length"),
        (["soloa", "--device=abacus"], "device 'abacus'"),
        (["upsnet", "--set=spectra_only=true"], "spectra_only needs"),
        (["soloa", "--init=nowhere"], "no run or file"),
    ],
)
def test_a_bad_request_is_named_and_writes_nothing(run, street_folder, tmp_path, arguments, cause):
    assert cause in run.error(
        "train", arguments[0], street_folder, tmp_path / "run", *arguments[1:]
    )
    assert not list(tmp_path.iterdir())


def test_data_without_the_labels_that_a_model_needs_is_refused(run, street_folder, tmp_path):
    for target, model, cause in [
        ("yolo", "dualpath", "semantic maps"),
        ("masks", "soloa", "object masks"),
    ]:
        data = roaddata.load(street_folder, classes="road,sky" if target == "masks" else None)
        roaddata.save(data, tmp_path / target, target)
        assert cause in run.error("train", model, tmp_path / target, tmp_path / "run")


def test_somebody_elses_weights_are_never_overwritten(street_folder, tmp_path):
    safetensors.torch.save_file({"a": torch.ones(1)}, tmp_path / "weights.safetensors")
    with pytest.raises(RoadDataError, match="did not write"):
        train("dualpath", street_folder, tmp_path, steps=1, overwrite=True)
    assert list(weights(tmp_path)) == ["a"]
