"""Every command that writes, stopped at seeded moments: nothing is lost, and it can be run again.

ROADDATA_TRIALS multiplies the number of moments.
"""

import os
import random
import shutil
import sys
from dataclasses import replace

import cv2
import pytest

import roaddata
from tests.converters.files import contents
from tests.faults import attempt
from tests.tiny import TINY

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs a fork server")
SMALL = " ".join(f"--set={key}={value}" for key, value in TINY["dualpath"].items())
COMMANDS = {
    "convert": "convert cityscapes DATA OUT --workers=1",
    "merge": "merge DATA DATA OUT --workers=1",
    "split": "split DATA OUT --no-group --workers=1",
    "frames": "frames VIDEO OUT --every=0.1",
    "spectra": "spectra DATA OUT --workers=1",
    "copypaste": "augment copypaste DATA OUT --workers=1",
    "predict": "predict RUN VIDEO OUT --to=masks",
    "train": f"train dualpath DATA OUT --preset=light --steps=2 --set=validations=0 {SMALL}",
}


@pytest.fixture(scope="module")
def inputs(street_folder, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("inputs"), roaddata.load(street_folder)
    roaddata.save(replace(data, frames=data.frames[:3]), folder / "data", "cityscapes")
    roaddata.train("dualpath", data, folder / "run", steps=1, validations=0, **TINY["dualpath"])
    film = cv2.VideoWriter(str(folder / "a.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, (512, 256))
    for i in range(3):
        film.write(data[i].pixels)
    film.release()
    return folder


def result(out):
    """A run's files hold times, so only its weights can be compared."""
    if not (out / "roaddata.json").exists():
        return None
    if not (out / "weights.safetensors").exists():
        return contents(out)
    from safetensors.numpy import load_file

    return {name: own.tobytes() for name, own in load_file(out / "weights.safetensors").items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_fault_loses_nothing(inputs, tmp_path, name):
    folder, before = tmp_path / "outputs", contents(inputs)
    paths = {"DATA": inputs / "data", "RUN": inputs / "run", "VIDEO": inputs / "a.mp4"}
    paths["OUT"] = out = folder / "out"
    arguments = [paths.get(word, word) for word in COMMANDS[name].split()]
    code, said, changes = attempt(arguments, folder)
    assert code == 0, said
    whole, rng = result(out), random.Random(name)
    for fault in ("kill", "ctrl-c", "full disk") * int(os.environ.get("ROADDATA_TRIALS", 1)):
        replacing = name != "train" and rng.random() < 0.5
        if not replacing:
            shutil.rmtree(out)
        again, at = arguments + ["--overwrite"] * (name != "train"), rng.randint(1, changes)
        code, said, _ = attempt(again, folder, fault, at)
        case = f"{fault} at change {at}: {said}"
        assert code in (0, 1, -9) and "Traceback" not in said, case
        # A run that is unfinished is there to be resumed; between two renames, OUT is set aside.
        assert result(out) == whole or name == "train" or not out.exists(), case
        if replacing and not out.exists():
            assert result(folder / ".out.partial/old") == whole, case
        code, said, _ = attempt(again, folder)
        assert code == 0 and result(out) == whole, case + said
        assert [path.name for path in folder.iterdir()] == ["out"], case
    assert contents(inputs) == before
