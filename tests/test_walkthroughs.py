"""The README's and the examples' commands, as written but for the size of data and networks."""

import json
import re
import runpy
import shlex
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

import roaddata
from roaddata.core.video import Video
from tests.converters.files import labelme, picture, shape
from tests.tiny import TINY

ROOT = Path(__file__).parent.parent


def follow(page, run, monkeypatch):
    """Run the page's commands in the current folder, and return what each one printed."""
    printed = []
    for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        for line in re.sub(r" --minutes \d+", "", block).splitlines():
            program, *words = shlex.split(line, comments=True) or [""]
            if program == "python" and words[0].startswith("examples/"):
                monkeypatch.setattr(sys, "argv", words + ["12"] * (words[1] != "labels"))
                runpy.run_path(str(ROOT / words[0]), run_name="__main__")
            elif program == "roaddata":
                printed.append(run(*words, *shrinking(*words[:2])).stdout)
    return printed


def shrinking(command, subject):
    if command not in ("train", "ablate") or subject == "--list":
        return []
    tables = {"joint-attention": "solov2", "soloa-fusion": "soloa", "spectra": "upsnet"}
    tables |= {"debris": "centermask", "copypaste": "dualpath", "mine.toml": "soloa"}
    changes = TINY[tables.get(subject, subject)]
    options = [f"--set={key}={json.dumps(value)}" for key, value in changes.items()]
    return [*options, "--steps=2", "--seeds=1" if command == "ablate" else "--set=validations=1"]


def test_the_walk_throughs_end_in_their_tables_one_after_another(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("joint-attention", "spectra", "ships", "debris", "copy-paste"):
        follow(ROOT / "examples" / f"{name}.md", run, monkeypatch)
    tables = [path.read_text("utf-8-sig") for path in tmp_path.glob("tables/*/table.csv")]
    assert len(tables) == 5 and all(len(table.splitlines()) >= 4 for table in tables)
    assert Video(tmp_path / "found/debris/overlays/road.mp4").count == 24


@pytest.mark.parametrize("data", ["street_folder", "real"])
def test_the_readme_goes_from_labels_to_scores(run, tmp_path, monkeypatch, request, data):
    source = request.getfixturevalue(data)
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/cityscapes").symlink_to(source / "cityscapes" if data == "real" else source)
    printed = follow(ROOT / "README.md", run, monkeypatch)
    assert any("COCO AP" in text for text in printed)
    frames = json.loads(Path("runs/soloa/roaddata.json").read_bytes())["frames"]
    assert frames == 28 if data == "real" else 8 < frames <= 16


def test_the_demo_does_the_whole_job(run, tmp_path):
    summary = run.json("demo", tmp_path, "--frames=8", "--minutes=0.02")
    assert summary["val"]["mask_ap"] is not None
    assert Image.open(tmp_path / "pictures/truth_and_prediction_1.jpg").size == (1024, 256)
    assert {"dataset.html", "report.html"} == {page.name for page in tmp_path.rglob("*.html")}
    assert run.json("eval", tmp_path / "run", tmp_path / "coco") == summary["val"]


def test_the_manuals_python_snippets_run(street_folder, street_coco, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/cityscapes").symlink_to(street_folder)
    Path("data/coco").symlink_to(street_coco)
    for day, count in (("monday", 0), ("tuesday", 10)):
        for i in range(count, count + 5):
            labelme(Path("data", day), [shape()], f"{day}{100 * i}", picture(i))
    Path("photos").mkdir()
    Image.fromarray(roaddata.load(street_folder)[0].pixels).save("photos/0001.jpg")
    monkeypatch.setattr(roaddata, "train", partial(roaddata.train, **TINY["soloa"]), raising=False)
    roaddata.train("soloa", "data/coco", "runs/soloa", preset="light", steps=2, validations=0)
    roaddata.export("runs/soloa", "soloa.onnx")
    pages = [page for page in sorted(ROOT.glob("docs/*.md")) if page.stem != "ablations"]
    text = "".join(page.read_text("utf-8") for page in pages)
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(snippet, {})
    assert {"panoptic", "week", "more", "pasted-again"} < {p.name for p in Path("data").iterdir()}


def test_the_manuals_commands_run(run, real, street_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    links = {"cityscapes": street_folder, "coco-val": real / "coco"}
    scenes = roaddata.load(street_folder)
    tested = [replace(f, split="test") if f.split == "val" else f for f in scenes.frames]
    roaddata.save(replace(scenes, frames=tested), "data/camvid", "masks")
    for name, source in (links | {n: real / n for n in ("potholes", "voc", "ssdd")}).items():
        Path("data", name).symlink_to(source)
    stand_ins = runpy.run_path(str(ROOT / "examples/stand_ins.py"))
    stand_ins["video"](Path("gate.mp4"), 24)
    Path("photos").symlink_to(street_folder / "leftImg8bit/val")
    labelme(Path("data/labelled"), [shape()])
    for name in ("results.json", "yolact_results.json"):
        Path(name).write_text("[]")
    table = re.search(r"```toml\n(.*?)```", (ROOT / "docs/ablations.md").read_text("utf-8"), re.S)
    Path("mine.toml").write_text(table[1], "utf-8")

    def step(*words):
        if words[0] == "split":
            stand_ins["labels"](Path("data/stills"))
        if words[0] == "train":
            run("train", "solov2", words[2], "runs/solov2", *words[4:])
        return run(*words)

    pages = "formats datasets copy-paste spectra training scores predict ablations reports"
    for page in pages.split():
        follow(ROOT / f"docs/{page}.md", step, monkeypatch)
    assert len(list(Path().glob("*.html"))) == 3
