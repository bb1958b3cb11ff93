"""An output appears whole or not at all, and the source is never changed."""

import errno
import os
import subprocess
import sys
import time
from functools import partial

import pytest

import roaddata
from roaddata.converters.contract import Sink
from roaddata.converters.formats import TARGETS
from roaddata.core import parallel
from tests.converters.files import annotation, coco, contents, labelme, picture, put, read, shape

STALLING = """
import sys, time, pathlib, roaddata
def stall(root):
    pathlib.Path(sys.argv[3]).touch()
    time.sleep(60)
roaddata.save(roaddata.load(sys.argv[1]), sys.argv[2], "voc", overwrite=True, extras=stall)
"""


@pytest.fixture
def source(tmp_path):
    for name in "abc":
        labelme(tmp_path / "in", [shape()], name)
    return tmp_path / "in"


@pytest.fixture
def convert(source, tmp_path):
    return "convert", "labelme", source, tmp_path / "out"


@pytest.mark.parametrize("replacing", [False, True])
def test_a_killed_command_leaves_the_old_output_or_none(run, convert, tmp_path, replacing):
    out, signal = tmp_path / "out", tmp_path / "midway"
    if replacing:
        run(*convert)
    before = contents(out)
    with subprocess.Popen([sys.executable, "-c", STALLING, convert[2], out, signal]) as process:
        try:
            while not signal.exists():
                assert process.poll() is None
                time.sleep(0.02)
            assert "another roaddata command is writing" in run.error(*convert, "--overwrite")
        finally:
            process.kill()
    assert (out.exists(), contents(out)) == (replacing, before)
    assert run.json(*convert, "--overwrite")["objects"] == 3
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out", "midway"}
    assert not list(out.rglob("*.xml"))


def test_a_kill_between_the_two_renames_loses_nothing(run, convert, tmp_path):
    run(*convert)
    before = contents(tmp_path / "out")
    (tmp_path / ".out.partial").mkdir()
    (tmp_path / "out").rename(tmp_path / ".out.partial/old")
    assert "--overwrite" in run.error(*convert)
    assert contents(tmp_path / "out") == before


def test_a_full_disk_is_one_line_and_keeps_the_old_output(run, convert, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run(*convert)
    before = contents(tmp_path / "out")
    monkeypatch.setattr(Sink, "put", full)
    error = run.error(*convert, "--overwrite", "--skip-bad", "--to", "labelme")
    assert error == f"Error: {os.strerror(errno.ENOSPC)}\n"
    assert contents(tmp_path / "out") == before
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out"}


def test_only_our_own_unedited_output_is_replaced(run, convert, tmp_path):
    theirs = put(tmp_path / "out/thesis.txt", "mine")
    assert "did not write" in run.error(*convert, "--overwrite")
    theirs.unlink()
    run(*convert)
    assert "--overwrite" in run.error(*convert)
    run(*convert, "--overwrite", "--to", "yolo")
    record = read(tmp_path / "out/roaddata.json")
    assert (record["format"], record["sources"]) == ("yolo", [str(convert[2])])
    assert not (tmp_path / "out/annotations").exists()


@pytest.mark.parametrize("edit", ["add", "remove", "same size"])
def test_an_edited_output_is_not_replaced(run, convert, tmp_path, edit):
    run(*convert)
    index = tmp_path / "out/annotations/instances_train.json"
    time.sleep(0.02)  # file times are coarse
    {
        "add": partial(put, tmp_path / "out/notes.txt", ""),
        "remove": index.unlink,
        "same size": partial(index.write_bytes, index.read_bytes().replace(b"stone", b"brick")),
    }[edit]()
    before = contents(tmp_path / "out")
    assert "has been edited" in run.error(*convert, "--overwrite")
    assert contents(tmp_path / "out") == before


def test_an_output_may_not_hold_the_input_or_lie_in_it(run, convert, source, tmp_path):
    out = tmp_path / "out"
    run(*convert)
    before = contents(tmp_path)
    for inner in (out, out / "annotations/instances_train.json"):
        assert "holds the input" in run.error("convert", "coco", inner, out, "--overwrite")
    assert "inside the input" in run.error(*convert[:3], source / "coco")
    assert contents(tmp_path) == before


def test_an_output_whose_photos_the_input_links_to_is_not_replaced(run, convert, tmp_path):
    run(*convert, "--images", "copy")
    run("convert", "coco", tmp_path / "out", tmp_path / "links", "--images", "symlink")
    error = run.error("convert", "coco", tmp_path / "links", tmp_path / "out", "--overwrite")
    assert "holds the input" in error
    assert (tmp_path / "links/images/train/a.jpg").exists()


def test_all_bad_files_are_listed_at_once_and_skip_bad_writes_the_rest(run, convert, source):
    for name in "def":
        labelme(source, [shape()], name)
    put(source / "b.json", (source / "b.json").read_bytes()[:50])
    put(source / "c.jpg", (source / "c.jpg").read_bytes()[:-200])
    put(source / "d.jpg", picture(size=(20, 20)))
    put(source / "e.json", "")
    bad = {"b.json": "truncated", "c.jpg": "truncated", "d.jpg": "20x20", "e.json": "truncated"}
    lines = run.error(*convert).splitlines()
    assert all(any(name in line and cause in line for line in lines) for name, cause in bad.items())
    assert not convert[3].exists()
    summary = run.json(*convert, "--skip-bad", "--to", "labelme")
    assert (summary["frames_in"], summary["frames"], len(summary["skipped"])) == (6, 2, 4)
    assert {path.stem for path in (convert[3] / "train").iterdir()} == {"a", "f"}


@pytest.mark.parametrize("to", TARGETS)
def test_no_name_in_a_label_file_writes_outside_the_output(run, tmp_path, to):
    source = coco(tmp_path / "deep/in", [annotation()], images=(1, 2, 3), classes=["car"])
    index = source / "annotations/instances_train.json"
    file = read(index)
    names = ["../../../../1.jpg", str(tmp_path / "2.jpg"), "..\\..\\..\\3.jpg"]
    for image, name in zip(file["images"], names, strict=True):
        image["file_name"] = name
    put(index, file)
    before = contents(tmp_path)
    assert run.json("convert", "coco", source, tmp_path / "deep/out", "--to", to)["frames"] == 3
    assert {k: v for k, v in contents(tmp_path).items() if not k.startswith("deep/out/")} == before


@pytest.mark.parametrize("images", ["link", "symlink", "copy"])
def test_the_source_is_not_changed_even_through_an_earlier_output(
    run, street_folder, tmp_path, images
):
    before = contents(street_folder)
    arguments = "convert", "cityscapes", street_folder, tmp_path / "out", "--to", "cityscapes"
    run(*arguments, "--images", images)
    photo = next((tmp_path / "out/leftImg8bit").rglob("*.png"))
    original = street_folder / photo.relative_to(tmp_path / "out")
    assert (photo.samefile(original), photo.is_symlink()) == (images != "copy", images == "symlink")
    run(*arguments, "--overwrite", "--classes", "person")
    assert contents(street_folder) == before


@pytest.mark.parametrize("to", TARGETS)
def test_the_bytes_do_not_depend_on_the_workers(street_folder, tmp_path, monkeypatch, to):
    monkeypatch.setattr(parallel, "_WORTH_A_POOL_SECONDS", 0)
    for workers in (1, 3):
        roaddata.save(roaddata.load(street_folder), tmp_path / str(workers), to, workers=workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "3")


WITHOUT_TORCH = """
import multiprocessing, sys
multiprocessing.set_start_method("spawn")
sys.modules.update(torch=None, torchvision=None, timm=None)
from roaddata.cli import cli
from roaddata.core import parallel
parallel._WORTH_A_POOL_SECONDS = 0
source, out = sys.argv[1:]
for arguments in (
    ["--help"],
    ["convert", "labelme", source, out + "/a", "--to", "voc", "--workers", "2"],
    ["merge", source, out + "/a", out + "/b"],
    ["split", out + "/b", out + "/c", "--workers", "2"],
    ["convert", "ships", out + "/c", out + "/d"],
    ["check", out + "/d"],
):
    assert not cli.main(arguments, standalone_mode=False)
"""


def test_data_commands_need_no_torch_fork_or_utf_8_locale(tmp_path):
    for i in range(6):
        labelme(tmp_path / "in", [shape("货船")], str(i), picture(i))
    locale = {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONIOENCODING": "cp1252",
    }
    command = [sys.executable, "-c", WITHOUT_TORCH, tmp_path / "in", tmp_path]
    done = subprocess.run(command, env=os.environ | locale, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert read(tmp_path / "d/roaddata.json")["classes"] == {"ship": 6}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_names_from_a_zip_made_in_another_encoding_are_made_safe(run, tmp_path):
    name = os.fsdecode("路面".encode("gbk"))
    source = labelme(tmp_path / name, [shape()], name, imagePath="路面.jpg")
    assert run.json("merge", source, tmp_path / "out")["notes"] == {
        "file names made safe to write": 1
    }
    assert roaddata.load(tmp_path / "out")[0].pixels.shape == (48, 64, 3)
