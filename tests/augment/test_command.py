"""`roaddata augment copypaste`, from files to files."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import roaddata
from roaddata.core import parallel


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != "roaddata.json")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def copies(folder):
    """Each pasted copy in a written dataset, after its original."""
    frames = {frame.stem: frame for frame in roaddata.load(folder).frames}
    pasted = [stem for stem in frames if "-paste1" in stem]
    return [(frames[stem.replace("-paste1", "")].load(), frames[stem].load()) for stem in pasted]


@pytest.fixture(scope="module")
def pasted(run, street_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("pasted") / "out"
    return out, run.json("augment", "copypaste", street_folder, out, "--workers", 1)


def test_out_replaces_the_source_with_train_doubled(pasted, street_folder):
    out, summary = pasted
    assert (summary["format"], summary["splits"]) == ("cityscapes", {"train": 16, "val": 4})
    assert (summary["frames_in"], summary["augmented"]) == (12, True)
    before, after = files(street_folder), files(out)
    assert before.items() <= after.items()
    assert all("/train/" in name and "-paste1" in name for name in after.keys() - before.keys())


def test_pasted_things_get_new_ids_and_all_maps_agree(pasted):
    new_objects = 0
    for path in pasted[0].rglob("*-paste1_gtFine_instanceIds.png"):
        ids, labels, old = (
            np.asarray(Image.open(path.with_name(path.name.replace(*change))))
            for change in (("", ""), ("instanceIds", "labelIds"), ("-paste1", ""))
        )
        assert np.array_equal(np.where(ids >= 1000, ids // 1000, ids), labels)
        assert np.array_equal(ids[old >= 1000], old[old >= 1000])
        added = np.unique(ids[(ids != old) & (ids >= 1000)])
        assert not np.isin(added, old).any()
        new_objects += len(added)
    assert new_objects > 8


def test_bytes_follow_the_seed_but_not_the_workers(
    run, pasted, street_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(parallel, "_WORTH_A_POOL_SECONDS", 0)
    run("augment", "copypaste", street_folder, tmp_path / "two", "--workers", 2)
    assert files(tmp_path / "two") == files(pasted[0])
    run("augment", "copypaste", street_folder, tmp_path / "other", "--seed", 1, "--workers", 1)
    assert files(tmp_path / "other") != files(pasted[0])


def test_augmenting_before_and_after_converting(run, pasted, street_coco, tmp_path):
    before = run.json("convert", "cityscapes", pasted[0], tmp_path / "before")
    after = run.json("augment", "copypaste", street_coco, tmp_path / "after")
    for name, summary in (("before", before), ("after", after)):
        assert summary["augmented"] and summary["splits"] == {"train": 16, "val": 4}
        assert list(summary["classes"]) == ["person", "rider", "car", "truck", "bus"]
        train, plain = (
            COCO(folder / "annotations/instances_train.json")
            for folder in (tmp_path / name, street_coco)
        )
        assert len(train.anns) > 2 * len(plain.anns)
        assert all(train.annToMask(own).sum() == own["area"] for own in train.anns.values())
        for original, copy in copies(tmp_path / name):
            same = original.semantic.values == copy.semantic.values
            assert not same.all() and np.array_equal(original.pixels[same], copy.pixels[same])


def test_rules_from_a_file_with_favour_copies_and_preview(run, street_coco, tmp_path):
    rules, out = tmp_path / "rules.toml", tmp_path / "out"
    text = 'families = [["Car"], ["person"]]\r\ngroups = 2\r\n[grounds]\r\ncar = ["road"]\r\n'
    rules.write_bytes(text.encode("utf-8-sig"))
    options = "--rules", rules, "--favour", "person=0", "--copies", 2, "--preview"
    summary = run.json("augment", "copypaste", street_coco, out, *options)
    assert 16 < summary["splits"]["train"] <= 24
    for original, copy in copies(out):
        assert [o.label for o in copy.objects[len(original.objects) :]] in (["car"], ["car"] * 2)
    previews = list((out / "preview").iterdir())
    assert len(previews) == summary["splits"]["train"] - 8
    assert Image.open(previews[0]).size == (1024, 512)


def test_frames_where_nothing_fits_get_no_copy_and_are_reported(run, street_coco, tmp_path):
    summary = run.json("augment", "copypaste", street_coco, tmp_path / "out", "--set", "tries=0")
    assert summary["splits"]["train"] == summary["notes"]["copies not made, as nothing fitted"] == 8


def test_bad_files_are_all_listed_and_can_be_skipped(run, street_folder, tmp_path):
    source, out = shutil.copytree(street_folder, tmp_path / "source"), tmp_path / "out"
    broken = [min((source / "leftImg8bit" / split).rglob("*.png")) for split in ("train", "val")]
    for photo in broken:
        photo.write_bytes(photo.read_bytes()[:5000])
    error = run.error("augment", "copypaste", source, out)
    assert all(photo.name in error for photo in broken) and not out.exists()
    summary = run.json("augment", "copypaste", source, out, "--skip-bad", "--preview")
    assert summary["splits"] == {"train": 14, "val": 3}
    assert (len(summary["skipped"]), summary["frames_in"]) == (2, 12)


def test_a_mistyped_setting_or_rule_is_named(run, street_coco, tmp_path):
    command = "augment", "copypaste", street_coco, tmp_path / "out"
    assert "not 'dataset'" in run(*command, "--set", "dataset=1", exit_code=2).stderr
    (tmp_path / "rules.toml").write_text('families = [["person"]]\nground = {}')
    error = run.error(*command, "--rules", tmp_path / "rules.toml")
    assert "rules.toml" in error and "`ground`" in error


@pytest.mark.parametrize(("name", "step"), [("cityscapes", 4), ("camvid", 40)])
def test_potholes_lie_on_real_roads_and_pass_check(run, real, tmp_path, name, step):
    streets = roaddata.load(real / name).split("train")
    roaddata.save(replace(streets, frames=streets.frames[::step]), tmp_path / "streets")
    out, potholes = tmp_path / "out", real / "potholes"
    run("augment", "copypaste", tmp_path / "streets", out, "--objects-from", potholes)
    run("check", out)
    pairs = copies(out)
    assert len(pairs) >= 4
    for original, copy in pairs:
        added = copy.objects[len(original.objects) :]
        assert added
        for pothole in added:
            under = np.unique(original.semantic.values[pothole.mask(copy.size_hw).array()])
            assert pothole.label.lower() == "pothole"
            assert [original.semantic.legend[value] for value in under] == ["road"]
