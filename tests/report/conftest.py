"""One page of each kind, in which names are as awkward as users can make them."""

import json
from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import roaddata
from roaddata.metrics.ap import results_of
from roaddata.metrics.tally import Guess, Tallies, Task
from roaddata.report import save_examples, write_report, write_run_page
from roaddata.spectra import scene_spectra

AWKWARD = {"car": "<script>", "person": "=1+1", "truck": "a_b|c%", "bus": '"><img src=x>$\\'}


@pytest.fixture(scope="session")
def awkward_names():
    return list(AWKWARD.values())


@pytest.fixture(scope="session")
def awkward(street_coco):
    dataset = roaddata.load(street_coco, rename=AWKWARD)
    frames = [replace(frame, name=f"<script>{i}.png") for i, frame in enumerate(dataset.frames)]
    return replace(dataset, frames=frames)


@pytest.fixture(scope="session")
def dataset_html(awkward, tmp_path_factory):
    write_report(awkward, file := tmp_path_factory.mktemp("pages") / "dataset.html", workers=1)
    return file


@pytest.fixture(scope="session")
def run_folder(awkward, tmp_path_factory):
    """A run whose model is right, but misses every object of the third val frame."""
    run, val = tmp_path_factory.mktemp("run"), awkward.split("val")
    scenes = [frame.load() for frame in val.frames]

    def predict(pixels):
        i = next(i for i, scene in enumerate(scenes) if np.array_equal(scene.pixels, pixels))
        found = [msgspec.structs.replace(o, score=0.9) for o in scenes[i].objects if not o.crowd]
        return replace(scenes[i], objects=found * (i != 2))

    def look_inside(pixels):
        spectra = scene_spectra(predict(pixels)).normalised()[:, ::4, ::4]
        return {
            "features": np.vstack((np.zeros_like(spectra), spectra, spectra)),
            "spectra": spectra,
        }

    names = val.semantic_classes
    task, tallies = Task(val.classes, names, names, val.classes, names), []
    for frame, truth in zip(val.frames, scenes, strict=True):
        found = predict(truth.pixels)
        guess = Guess(results_of(found.objects, found.size_hw, val.classes), found.semantic, found)
        tallies.append(task.tally(frame.name, truth, guess))
    scored = Tallies(task, "val", tallies, Counter())
    rows = [{"step": i, "loss": 30 / i, "losses": {"<script>": 9 / i}} for i in range(10, 5001, 10)]
    rows.insert(250, {"step": 2500, "val": scored.scores([2, 3])})
    rows.append({"step": 5000, "val": scored.scores()})
    (run / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    summary = {"model": "spectranet", "steps": 5000, "val": scored.scores(), "recipe": {"seed": 0}}
    save_examples(run, val, scored.details(), predict, look_inside)
    write_run_page(run, summary)
    (run / "roaddata.json").write_text(json.dumps(summary))
    return run


@pytest.fixture(scope="session")
def table_folder(tmp_path_factory):
    def row(name, value, low, high, verdict):
        difference = {"value": value, "low": low, "high": high, "seeds": 3, "verdict": verdict}
        return {"name": name, "baseline": "none", "difference": difference}

    names = list(AWKWARD.values())
    rows = [
        {"name": "none", "baseline": None, "difference": None},
        row(names[0], 2.0, 1.0, 3.0, "better"),
        row(names[1], 0.5, -1.0, 2.0, "within noise"),
        row(names[2], -3.0, -4.0, -2.0, "worse"),
        row(names[3], 1.0, None, None, "too few frames"),
    ]
    cells = [[own["name"], "50.0 ± 0.4", "+2.0 (+1.0 to +3.0)", "some words"] for own in rows]
    table = {"version": 1, "title": "<script>", "paper": None, "data": "streets", "split": "val"}
    table |= {"frames": 40, "preset": "light", "steps": 600, "seeds": [0, 1, 2], "device": "cpu"}
    table |= {"metric_title": "mIoU", "notes": ["<script>"], "rows": rows}
    table["grids"] = [{"header": ["row", "mIoU", "difference", "the paper's claim"], "rows": cells}]
    folder = tmp_path_factory.mktemp("table")
    (folder / "table.json").write_text(json.dumps(table))
    write_report(folder, folder / "table.html")
    return folder
