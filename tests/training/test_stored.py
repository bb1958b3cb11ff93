"""What a release stored must open in every later one. Never make these fixtures again."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import roaddata


def outputs(path):
    """A few figures that depend on every part of the network."""
    photo = (np.indices((64, 128, 3)).prod(axis=0) % 251).astype(np.uint8)
    scene = roaddata.Predictor(path, device="cpu")(photo)
    figures = [instance.score for instance in scene.objects[:2]]
    return figures + ([float(scene.semantic.values.mean()) / 20] if scene.semantic else [])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with zipfile.ZipFile(Path(__file__).parent.parent / "fixtures/runs_v1.zip") as archive:
        archive.extractall(folder)
    return folder


def test_version_1_weights_give_what_they_gave(stored):
    expected = json.loads((stored / "expected.json").read_bytes())
    assert len(expected) == 5
    for name, figures in expected.items():
        assert figures
        assert outputs(stored / name) == pytest.approx(figures, rel=2e-3), name


def test_a_version_1_run_folder_gives_its_page(run, stored, tmp_path):
    run("report", stored / "dualpath", tmp_path / "page.html")
    assert "Confusion" in (tmp_path / "page.html").read_text("utf-8")
