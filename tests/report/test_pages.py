import html
import io
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import roaddata
from roaddata import Dataset, Frame, Instance, Mask, Scene
from roaddata.augment import copypaste
from roaddata.core.images import Photo
from roaddata.report import write_report
from roaddata.report.examples import read_examples
from roaddata.report.gallery import gallery
from roaddata.report.overlay import overlay


def rows(file, heading):
    """The cells of the first table after a heading, by the name of their row."""
    table = file.read_text("utf-8").partition(f">{heading}</h")[2].partition("</table>")[0]
    cells = [re.findall(r"<t[hd][^>]*>([^<]*)", row) for row in table.split("<tr>")[2:]]
    return {html.unescape(name): list(filter(None, rest)) for name, *rest in cells}


def picture(data):
    return np.asarray(Image.open(io.BytesIO(data))).astype(int)


def test_a_datasets_counts_are_those_of_its_files(run, street_coco, tmp_path):
    summary = run.json("report", street_coco, page := tmp_path / "page.html", "--workers", 1)
    assert summary == {"kind": "dataset", "file": str(page), "bytes": page.stat().st_size}
    counts, sizes = Counter(), Counter()
    for split in ("train", "val"):
        coco = json.loads((street_coco / f"annotations/instances_{split}.json").read_text())
        names = {category["id"]: category["name"] for category in coco["categories"]}
        for own in (own for own in coco["annotations"] if not own["iscrowd"]):
            counts[names[own["category_id"]], split] += 1
            sizes[names[own["category_id"]], (own["area"] >= 32**2) + (own["area"] >= 96**2)] += 1
    assert rows(page, "Objects") == {
        name: [str(counts[name, "train"]), str(counts[name, "val"])] for name in names.values()
    }
    assert rows(page, "By class")["car"][:3] == [str(sizes["car", size]) for size in range(3)]
    maps = np.array([Image.open(path) for path in (street_coco / "semantic/val").rglob("*.png")])
    road = 100 * (maps == 7).sum() / (maps >= 7).sum()
    assert rows(page, "Share of the labelled pixels")["road"][1] == f"{road:.2f}%"


def test_bad_files_are_findings_and_the_rest_is_shown(run, street_folder, tmp_path):
    source = shutil.copytree(street_folder, tmp_path / "source")
    (broken := min(source.rglob("*instanceIds.png"))).write_bytes(b"not a PNG")
    shutil.rmtree(source / "leftImg8bit" / "val")
    run("report", source, tmp_path / "page.html", "--workers", 1)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert broken.name in page and "labels but no photo (4)" in page
    assert page.count('class="stack"') == 11


def test_an_augmented_set_shows_its_own_copies(street_coco, tmp_path):
    pasted = copypaste(source := roaddata.load(street_coco), workers=1)
    roaddata.save(pasted, tmp_path / "out", workers=1)
    items, _ = gallery(roaddata.load(tmp_path / "out"), 1)
    assert ["pasted" in item.versions for item in items] == [True] * 8 + [False] * 4
    copy = pasted[len(source)]
    assert abs(picture(items[0].versions["pasted"]["labels"]) - overlay(copy)).mean() < 4
    photos = [picture(version["photo"]) for version in items[0].versions.values()]
    changed = abs(photos[0] - photos[1]).max(axis=2) > 60
    assert Mask.union(copy.pasted, copy.size_hw).array()[changed].mean() > 0.8


def test_the_page_of_5000_frames_of_noise_is_under_15_megabytes(tmp_path):
    """Noise is the hardest photo to compress. Most frames are tiny, but none that is shown."""
    rng = np.random.default_rng(0)
    scenes = []
    for side in (720, 8):
        mask = Mask.from_array(np.ones((side // 8, side // 8)), (side, side), (2, 2))
        photo = Photo.from_array(rng.integers(0, 256, (side, side, 3), np.uint8))
        scenes.append(Scene((side, side), [Instance.of("stone", mask)] * 2, photo))
    large = {i * 5000 // 12 for i in range(12)}
    frames = [Frame(f"{i}.png", "train", lambda i=i: scenes[i not in large]) for i in range(5000)]
    write_report(Dataset(frames, ("stone",)), page := tmp_path / "page.html", workers=1)
    assert 5e6 < page.stat().st_size < 15e6 and rows(page, "Objects") == {"stone": ["10,000"]}


@pytest.mark.parametrize("name", ["camvid-colour", "coco"])
def test_real_sets(real, tmp_path, name):
    write_report(real / name, page := tmp_path / "page.html", workers=1)
    assert page.read_text("utf-8").count('class="stack"') == {"coco": 12}.get(name, 3)
    assert ("Object sizes" in page.read_text("utf-8")) == (name == "coco")


def test_a_run_keeps_its_worst_frames_first_beside_their_truth(run_folder, awkward):
    saved, truth = read_examples(run_folder), awkward.split("val")[2]
    assert saved.worst[0].name == awkward.split("val").frames[2].name
    assert saved.worst[0].score < saved.worst[1].score
    for caption, scene in (("truth", truth), ("prediction", replace(truth, objects=()))):
        expected = overlay(scene, size_hw=(320, 640))
        assert abs(picture(saved.worst[0].pictures[caption]) - expected).mean() < 2.5
    captions = saved.inside[0].pictures.keys()
    assert {"predicted nearest", "true farthest", "mask feature 6"} <= captions
    assert "mask feature 0" not in captions  # a dead channel


def test_a_runs_page_is_made_again_from_its_folder_without_torch(run_folder, tmp_path):
    script = (
        "import sys, roaddata; roaddata.report.write_report(*sys.argv[1:]);"
        "assert not {'torch', 'roaddata.training'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, run_folder, tmp_path / "a.html"], check=True)
    assert (tmp_path / "a.html").read_bytes() == (run_folder / "report.html").read_bytes()
    scores = json.loads((run_folder / "roaddata.json").read_text())["val"]["per_class"]
    shown = rows(tmp_path / "a.html", "By class")["<script>"]
    assert shown[:2] == [f"{scores['<script>'][key]:.1f}" for key in ("pq", "mask_ap")]
    assert rows(tmp_path / "a.html", "Confusion")["road"] == ["100"]


def test_a_run_that_is_still_training(run, run_folder, tmp_path):
    (tmp_path / "run").mkdir()
    log = (run_folder / "metrics.jsonl").read_bytes()
    for size, said in ((0, "not been validated"), (len(log) - 50, "At step 2,500")):
        (tmp_path / "run" / "metrics.jsonl").write_bytes(log[:size])
        run("report", tmp_path / "run", tmp_path / "page.html", "--overwrite")
        page = (tmp_path / "page.html").read_text("utf-8")
        assert "unfinished" in page and said in page


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("metrics.jsonl", "steps\n", "metrics.jsonl: JSON is malformed"),
        ("report.json", '{"version": 2}', "report.json: its format is version 2"),
        ("table.json", '{"version": 2}', "table.json: its format is version 2"),
        ("table.json", '{"version": 1}', "table.json: Object missing required field"),
    ],
)
def test_a_damaged_or_newer_file_is_named(run, run_folder, tmp_path, name, text, message):
    (shutil.copytree(run_folder, tmp_path / "run") / name).write_text(text)
    assert message in run.error("report", tmp_path / "run", tmp_path / "page.html")


def test_only_an_unedited_page_of_ours_is_replaced(run, table_folder, tmp_path):
    page = tmp_path / "new" / "page.html"
    command = "report", table_folder, page
    run(*command)
    assert "--overwrite" in run.error(*command)
    run(*command, "--overwrite")
    page.write_bytes(edited := page.read_bytes().replace(b"Results", b"My results"))
    assert "not an unedited page" in run.error(*command, "--overwrite")
    assert page.read_bytes() == edited
    assert ".html file" in run.error("report", table_folder, table_folder / "table.json")
