"""Input past a limit is refused by name, within 1.5 GB and 20 seconds."""

import json
import struct
import subprocess
import sys
import zlib

import pytest

from tests.converters.files import annotation, coco, labelme, picture, put, shape, voc, yolo

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from roaddata.cli import main
main()
"""
INDEX = "annotations/instances_train.json"


def swollen(path):
    with path.open("r+b") as file:
        file.truncate(5 * 10**9)  # sparse, so it takes no room


def huge_photo(folder):
    path = put(yolo(folder, "0 .5 .5 .1 .1") / "images/train/b.png", picture())
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 13_000, 13_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)


def nested(folder, depth):
    path = coco(folder, [annotation(attributes={"a": "@"})]) / INDEX
    put(path, path.read_text("utf-8").replace('"@"', "[" * depth + "]" * depth))


def many_points(folder):
    path = coco(folder, [annotation(segmentation="@")]) / INDEX
    put(path, path.read_text("utf-8").replace('"@"', json.dumps([[1, 2] * 2_000_001])))


def zigzag(folder):
    coco(folder, [annotation(area=..., segmentation=[[0, 0, 900_000, 1] * 50])])


CASES = {
    "pixels": ("yolo", huge_photo, "b.png", "134,217,728 pixels"),
    "index bytes": ("coco", lambda f: swollen(coco(f, []) / INDEX), ".json", "bytes are past"),
    "label bytes": ("labelme", lambda f: swollen(labelme(f, []) / "a.json"), "a.json", "bytes are"),
    "photo bytes": (
        "voc",
        lambda f: swollen(voc(f, []) / "JPEGImages/a.jpg"),
        "a.jpg",
        "bytes are",
    ),
    "objects": ("yolo", lambda f: yolo(f, "0 .5 .5 .1 .1\n" * 50_001), "a.jpg", "50,001 objects"),
    "points": ("coco", many_points, ".json", "2,000,001 points"),
    "outline": ("coco", zigzag, ".json", "outline is longer"),
    "reach": (
        "labelme",
        lambda f: labelme(f, [shape(points=[[0, 0], [9, 0], [0, 1e9]])]),
        "a.json",
        "1,000,000",
    ),
    "nesting": ("coco", lambda f: nested(f, 32), "1.jpg", "32 levels"),
    "endless nesting": ("coco", lambda f: nested(f, 10**6), ".json", "while deserializing"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize("name", CASES)
def test_input_past_a_limit_is_refused(tmp_path, name):
    format, make, file, cause = CASES[name]
    make(tmp_path / "in")
    arguments = "convert", format, tmp_path / "in", tmp_path / "out"
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert any(file in line and cause in line for line in done.stderr.splitlines()), done.stderr
    assert not (tmp_path / "out").exists()


def test_nesting_up_to_the_limit_is_kept(run, tmp_path):
    nested(tmp_path / "in", 31)
    run("convert", "coco", tmp_path / "in", tmp_path / "out")
    assert "[" * 31 in (tmp_path / "out" / INDEX).read_text("utf-8")
