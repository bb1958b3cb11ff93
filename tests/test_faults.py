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
from roaddata.core.output import locked
from tests.converters.files import contents
from tests.faults import attempt
from tests.tiny import TINY

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs a fork server")
SMALL = " ".join(f"--set={key}={value}" for key, value in TINY["dualpath"].items())
COMMANDS = {
    "convert": "convert cityscapes DATA OUT --workers=1",
    "ships": "convert ships DATA OUT --classes=car --workers=1",
    "merge": "merge DATA DATA OUT --workers=1",
    "split": "split DATA OUT --no-group --workers=1",
    "frames": "frames VIDEO OUT --every=0.1",
    "spectra": "spectra DATA OUT --workers=1",
    "copypaste": "augment copypaste DATA OUT --workers=1",
    "predict": "predict RUN VIDEO OUT --to=masks",
    "train": f"train dualpath DATA OUT --preset=light --steps=2 --set=validations=0 {SMALL}",
    "ablate": f"ablate illumination DATA OUT --preset=light --steps=1 --seeds=1 {SMALL}",
    "report": "report DATA OUT.html --workers=1",
    "export": "export RUN OUT.onnx",
}
RESUMED = ("train", "ablate")


@pytest.fixture(scope="module")
def inputs(street_folder, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("inputs"), roaddata.load(street_folder)
    roaddata.save(
        replace(data, frames=[*data.frames[:3], data.frames[-1]]), folder / "data", "cityscapes"
    )
    roaddata.train("dualpath", data, folder / "run", steps=1, validations=0, **TINY["dualpath"])
    film = cv2.VideoWriter(str(folder / "a.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, (512, 256))
    for i in range(3):
        film.write(data[i].pixels)
    film.release()
    return folder


def result(out):
    """A run's files hold times, so only its weights can be compared."""
    if out.suffix:
        return out.read_bytes() if out.exists() else None
    if (out / "table.csv").exists():
        return (out / "table.csv").read_bytes()
    if not (out / "roaddata.json").exists():
        return None
    if not (out / "weights.safetensors").exists():
        return contents(out)
    from safetensors.numpy import load_file

    return {name: own.tobytes() for name, own in load_file(out / "weights.safetensors").items()}


def arguments_of(name, inputs, folder):
    """The command's words, and its output."""
    paths = {"DATA": inputs / "data", "RUN": inputs / "run", "VIDEO": inputs / "a.mp4"}
    (word,) = [word for word in COMMANDS[name].split() if word.startswith("OUT")]
    paths[word] = folder / word.lower()
    return [paths.get(word, word) for word in COMMANDS[name].split()], paths[word]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_second_command_on_one_output_is_refused(run, inputs, tmp_path, name):
    arguments, out = arguments_of(name, inputs, tmp_path)
    with locked(out):
        assert "another roaddata command is writing" in run.error(*arguments)
    assert not out.exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_fault_loses_nothing(inputs, tmp_path, name):
    folder, before = tmp_path / "outputs", contents(inputs)
    arguments, out = arguments_of(name, inputs, folder)
    code, said, changes = attempt(arguments, folder, "read-only", str(inputs))
    assert code == 0, said
    whole, rng = result(out), random.Random(name)
    for fault in ("kill", "ctrl-c", "full disk") * int(os.environ.get("ROADDATA_TRIALS", 1)):
        replacing = name not in RESUMED and rng.random() < 0.5
        if not replacing:
            out.unlink() if out.suffix else shutil.rmtree(out)
        again, at = arguments + ["--overwrite"] * (name not in RESUMED), rng.randint(1, changes)
        code, said, _ = attempt(again, folder, fault, at)
        case = f"{fault} at change {at}: {said}"
        assert code in (0, 1, -9) and "Traceback" not in said, case
        # A run that is unfinished is there to be resumed; between two renames, OUT is set aside.
        assert result(out) == whole or name in RESUMED or not out.exists(), case
        if replacing and not out.exists():
            assert result(folder / ".out.partial/old") == whole, case
        code, said, _ = attempt(again, folder)
        assert code == 0 and result(out) == whole, case + said
        assert [path.name for path in folder.iterdir()] == [out.name], case
    assert contents(inputs) == before
