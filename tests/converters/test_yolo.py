import numpy as np
import pytest
import yaml

import roaddata
from roaddata.training.evaluation import scored_split
from tests.converters.files import (
    annotation,
    block,
    coco,
    dataset_of,
    drawn,
    encoded,
    key,
    objects,
    picture,
    put,
    scene_of,
    yolo,
)

ROW = "1 0.25 0.25 0.5 0.25 0.5 0.75 0.25 0.75\n"
BOX = block(16, 12, 32, 36)


def rows(path):
    return [row.split() for row in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("[no, 007]", ("no", "007")),
        ("{1: 纸箱, 0: stone}", ("stone", "纸箱")),
        ("\nnc: 2", ("class_0", "class_1")),
    ],
)
def test_names_are_a_list_a_map_or_a_count(tmp_path, names, classes):
    dataset = roaddata.load(yolo(tmp_path, ROW, names))
    assert (dataset.classes, objects(dataset[0])) == (classes, [key(classes[1], BOX)])


@pytest.mark.parametrize(
    "settings",
    [
        "train: ../images/train",
        "path: ../datasets/debris\ntrain: images/train",
        "train: D:\\data\\debris\\images\\train\\",
        "train: [images/train]",
        "train: list.txt",
        "",
    ],
)
def test_photos_are_found_however_the_settings_point_at_them(tmp_path, settings):
    put(yolo(tmp_path, ROW) / "data.yaml", f"{settings}\nnames: [stone, box]")
    put(tmp_path / "list.txt", "./images/train/a.jpg\n")
    for dataset in map(roaddata.load, (tmp_path, tmp_path / "data.yaml")):
        assert [(f.split, f.name) for f in dataset.frames] == [("train", "a.jpg")]
        assert objects(dataset[0]) == [key("box", BOX)]


def test_rows_beside_the_photos_as_darknet_keeps_them(tmp_path):
    for name, content in {"a.jpg": picture(), "a.txt": ROW, "classes.txt": "stone\nbox"}.items():
        put(tmp_path / name, content)
    assert objects(roaddata.load(tmp_path)[0]) == [key("box", BOX)]


def test_only_the_last_images_folder_becomes_labels(tmp_path):
    assert objects(roaddata.load(yolo(tmp_path / "images/set", ROW))[0]) == [key("box", BOX)]


def test_a_missing_or_empty_label_file_is_a_photo_without_objects(run, tmp_path):
    source = yolo(yolo(tmp_path / "in", "", name="a"), None, name="b")
    run("convert", "yolo", source, tmp_path / "out", "--to", "yolo")
    assert [p.read_text() for p in (tmp_path / "out/labels/train").iterdir()] == ["", ""]


def test_five_columns_are_a_box_and_stay_one(run, tmp_path):
    source = yolo(tmp_path / "in", "0 0.375 0.5 0.25 0.5\n")
    assert [(o.shape, o.box_xywh) for o in roaddata.load(source)[0].objects] == [
        (None, (16, 12, 16, 24))
    ]
    run("convert", "yolo", source, tmp_path / "out", "--to", "yolo")
    assert rows(tmp_path / "out/labels/train/a.txt") == [
        ["0", "0.375000", "0.500000", "0.250000", "0.500000"]
    ]


def test_boxes_are_never_mixed_with_polygons(run, tmp_path):
    source = yolo(yolo(tmp_path / "in", "0 0.375 0.5 0.25 0.5\n"), ROW + "0 .5 .5 .1 .1", name="b")
    summary = run.json("convert", "yolo", source, tmp_path / "out", "--to", "yolo")
    assert {len(row) for p in (tmp_path / "out/labels/train").iterdir() for row in rows(p)} == {9}
    assert [n for note, n in summary["notes"].items() if "rectangles" in note] == [2]


def test_values_are_written_within_0_to_1_and_ids_from_0(run, tmp_path):
    ring = [50, -8, 80, 20, 40, 30]
    categories = [{"id": 90, "name": "bus"}, {"id": 3, "name": "car"}]
    source = coco(
        tmp_path / "in", [annotation(category_id=90, segmentation=[ring])], categories=categories
    )
    run("convert", "coco", source, tmp_path / "out", "--to", "yolo")
    ((number, *values),) = rows(tmp_path / "out/labels/train/1.txt")
    assert number == "1"
    assert all(len(value) == 8 and 0 <= float(value) <= 1 for value in values)
    assert (drawn(np.array(values, float).reshape(-1, 2) * (64, 48)) == drawn(ring)).all()
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_bytes()) == {
        "train": "images/train",
        "val": "images/val",
        "names": {0: "car", 1: "bus"},
    }


def test_parts_and_holes_are_one_row_and_losses_are_reported(tmp_path):
    mask = BOX & ~block(20, 20, 25, 25) | block(50, 2, 52, 4)
    scene = scene_of(("car", mask), ("car", mask), ("person", BOX, True))
    summary = roaddata.save(dataset_of(scene), tmp_path / "out", "yolo")
    (_, *values), _ = rows(tmp_path / "out/labels/train/0.txt")
    assert (drawn(np.array(values, float).reshape(-1, 2) * (64, 48)) == mask).all()
    assert summary.dropped == {"a crowd region, which the format cannot hold": 1}
    assert summary.notes == {"rows equal to another, which Ultralytics reads as one": 1}


def test_the_size_is_that_of_the_upright_photo(tmp_path):
    put(yolo(tmp_path, ROW) / "images/train/a.jpg", encoded(np.rot90(picture()), "jpeg", 6))
    assert objects(roaddata.load(tmp_path)[0]) == [key("box", BOX)]


def test_photos_that_would_share_a_label_file_are_renamed(run, tmp_path):
    put(yolo(tmp_path / "in", ROW) / "images/train/a.png", picture(1))
    run("convert", "yolo", tmp_path / "in", tmp_path / "out", "--to", "yolo")
    assert sorted(p.name for p in (tmp_path / "out").glob("*/train/*")) == [
        *("a-2.png", "a-2.txt", "a.jpg", "a.txt")
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 .1 .1 .2 .2", "class 2 is not among the 2"),
        ("0 16 12 32 12 32 36", "expected coordinates from 0 to 1"),
        ("0 nan .1 .2 .2", "expected coordinates from 0 to 1"),
        ("0 .1 .1 .2 .2 .9", "expected a class, then a box or 3 or more x y pairs"),
        ("0 0,1 0,1 0,2 0,2", "could not convert string to float: '0,1'"),
    ],
)
def test_a_wrong_row_is_named(run, tmp_path, row, message):
    source = yolo(tmp_path / "in", f"{ROW}\n{row}")
    assert f"a.txt: line 3: {message}" in run.error("convert", "yolo", source, tmp_path / "out")


def test_labels_without_a_photo_are_not_lost_silently(run, tmp_path):
    put(yolo(tmp_path / "in", ROW) / "labels/train/b.txt", ROW)
    assert "b.txt: no photo" in run.error("convert", "yolo", tmp_path / "in", tmp_path / "out")


def test_labels_that_the_settings_do_not_reach_are_reported(run, tmp_path):
    put(yolo(tmp_path / "in", ROW) / "labels/test/b.txt", ROW)
    arguments = "convert", "yolo", tmp_path / "in", tmp_path / "out"
    assert "b.txt: no photo" in run.error(*arguments)
    put(tmp_path / "in/images/test/b.jpg", picture())
    notes = run.json(*arguments)["notes"]
    assert notes["labelled photos left out, as data.yaml does not list them"] == 1


def test_a_polygon_keeps_its_vertices_and_its_pixels(tmp_path):
    """Tenths of a pixel lie where the rasteriser's rounding turns."""
    rings = np.random.default_rng(0).uniform(0, (64, 48), (40, 7, 2)).round(1)
    records = [annotation(id=i, segmentation=[r.ravel().tolist()]) for i, r in enumerate(rings)]
    roaddata.save(roaddata.load(coco(tmp_path / "in", records)), tmp_path / "out", "yolo")
    rows = np.loadtxt(tmp_path / "out/labels/train/1.txt")[:, 1:].reshape(rings.shape) * (64, 48)
    assert np.abs(rows - rings).max() < 1e-3
    assert all((drawn(row) == drawn(ring)).all() for row, ring in zip(rows, rings, strict=True))


def test_labels_beside_their_photos_in_a_folder_called_images(tmp_path):
    put(tmp_path / "images/a.jpg", picture())
    put(tmp_path / "images/a.txt", "1 0.5 0.5 0.25 0.5")
    put(tmp_path / "images/classes.txt", "stone\nbox")
    for folder in (tmp_path, tmp_path / "images"):
        (found,) = roaddata.load(folder)[0].objects
        assert (found.label, found.box_xywh) == ("box", (24, 12, 16, 24))


def test_the_working_folder_is_recognised(tmp_path, monkeypatch):
    monkeypatch.chdir(yolo(tmp_path, "0 0.5 0.5 0.25 0.5"))
    assert roaddata.load(".").format == "yolo"


def test_the_settings_file_is_scored_on_val(tmp_path):
    put(yolo(tmp_path, "0 0.5 0.5 0.25 0.5") / "images/val/b.jpg", picture(1))
    assert scored_split(tmp_path / "data.yaml", None).splits == ("val",)
