"""`merge` and `convert ships`."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import roaddata
from roaddata.converters.ships import is_ship
from tests.converters.files import (
    annotation,
    block,
    cityscapes,
    coco,
    key,
    labelme,
    objects,
    picture,
    put,
    read,
    shape,
    voc,
    voc_object,
)
from tests.converters.test_coco import panoptic

TEN = block(10, 10, 20, 20)


def test_classes_match_by_name_in_one_sorted_table_for_every_split(run, tmp_path):
    first = coco(tmp_path / "a", [annotation()], classes=["stone", "box"])
    second = coco(tmp_path / "b", [annotation()], classes=["Box", "cloth"], split="val")
    for out, order in (("one", (first, second)), ("two", (second, first))):
        summary = run.json("merge", *order, tmp_path / out)
        for split, number in (("train", 3), ("val", 1)):
            file = read(tmp_path / out / f"annotations/instances_{split}.json")
            assert [c["name"] for c in file["categories"]] == ["box", "cloth", "stone"]
            assert [a["category_id"] for a in file["annotations"]] == [number]
    assert "frames of a, which does not label cloth: any there are missed" in summary["notes"]


def test_a_shared_class_order_is_kept_and_renaming_spans_the_sources(tmp_path):
    first = coco(tmp_path / "a", [annotation()], classes=["stone", "box"])
    second = coco(tmp_path / "b", [annotation()], classes=["rock", "box"])
    merged = roaddata.merge([first, second], rename={"rock": "stone"})
    assert merged.classes == ("stone", "box")
    assert [objects(scene) for scene in merged] == [[key("stone", TEN)]] * 2
    assert not any("not label" in note for note in merged.notes)


@pytest.mark.parametrize("to", ["coco", "labelme", "voc", "yolo", "masks", "coco-panoptic"])
def test_equal_stems_in_any_case_are_kept_apart_with_their_labels(run, tmp_path, to):
    sources = [
        labelme(tmp_path / day / "set", [shape(day)], name, picture(i))
        for i, (day, name) in enumerate((("mon", "road"), ("tue", "ROAD"), ("wed", "road")))
    ]
    run("merge", *sources, tmp_path / "out", "--to", to)
    merged = roaddata.load(tmp_path / "out")
    assert [frame.stem for frame in merged.frames] == ["road", "set2_ROAD", "set3_road"]
    for source, scene in zip(sources, merged, strict=True):
        original = roaddata.load(source)[0]
        assert (objects(scene), scene.photo.data) == (objects(original), original.photo.data)


def test_two_videos_with_the_same_frame_names_stay_two_videos(tmp_path):
    for folder, count in (("north", 1), ("south", 2)):
        for i in range(count):
            labelme(tmp_path / folder, [shape()], f"frame_{i}")
    names = [
        frame.stem for frame in roaddata.merge([tmp_path / "north", tmp_path / "south"]).frames
    ]
    assert names == ["frame_0", "south_frame_0", "south_frame_1"]


def test_semantic_maps_are_renumbered_into_one_legend(run, tmp_path):
    first = cityscapes(tmp_path / "a", np.where(TEN, 26000, 7), "train")
    second = voc(tmp_path / "b", [voc_object("car")], TEN * 7, TEN)  # 7 is car here, road there
    run("merge", first, second, tmp_path / "out")
    maps = [
        s.semantic.indices(["background", "road", "car"]) for s in roaddata.load(tmp_path / "out")
    ]
    assert (maps == np.where(TEN, 2, np.reshape([1, 0], (2, 1, 1)))).all()


def test_stuff_in_one_source_and_objects_in_another_is_an_error(run, tmp_path):
    first = panoptic(tmp_path / "a", TEN * 1, [{"id": 1, "category_id": 9}])
    second = labelme(tmp_path / "b", [shape("sky")])
    assert "'sky' is stuff in" in run.error("merge", first, second, tmp_path / "out")


def test_which_names_are_ships():
    yes = (
        "boat, Ships, cargo_ship, OreCarrier, fishing boat, warship, sailboat, 船, 货船, 军舰, 油轮"
    )
    no = "car, airship, space ship, gravy boat, boat trailer, carrier, 飞船, 船员, 车轮"
    assert [name for name in f"{yes}, {no}".split(", ") if is_ship(name)] == yes.split(", ")


@pytest.fixture
def harbour(tmp_path):
    """A COCO set with splits, and ten labelme photos without."""
    records = [
        annotation(),
        annotation(id=2, category_id=2),
        annotation(id=3, image_id=2, category_id=2),
    ]
    coco(tmp_path / "coco", records, (1, 2), ("boat", "person"), "val", seed=100)
    coco(tmp_path / "coco", [annotation()], (1,), ("boat", "person"), "train", seed=200)
    for i in range(10):
        labelme(
            tmp_path / "own",
            [shape("渔船" if i % 2 else "Tanker")],
            f"sea {'abcdefghij'[i]}",
            picture(i),
        )
    return "convert", "ships", tmp_path / "coco", tmp_path / "own", tmp_path / "out"


def test_ships_are_one_class_with_given_splits_kept_and_others_80_20(run, harbour):
    summary = run.json(*harbour, "--licence", "own=CC BY 4.0")
    assert (summary["classes"], summary["splits"]) == ({"ship": 12}, {"train": 9, "val": 3})
    assert (summary["frames_in"], summary["objects_in"], summary["dropped"]) == (
        13,
        14,
        {"not a ship": 2},
    )
    origins = [
        (f.source.split("/")[0], f.licence, f.split) for f in roaddata.load(harbour[-1]).frames
    ]
    assert [o for o in origins if o[0] == "coco"] == [
        ("coco", "not stated", s) for s in ("train", "val")
    ]
    assert {licence for source, licence, _ in origins if source == "own"} == {"CC BY 4.0"}


@pytest.mark.parametrize(
    ("options", "classes", "frames"),
    [
        (["--keep-types"], {"boat": 2, "Tanker": 5, "渔船": 5}, 12),
        (["--keep-empty"], {"ship": 12}, 13),
        (["--classes", "person,tanker"], {"ship": 7}, 7),
    ],
)
def test_ship_options(run, harbour, options, classes, frames):
    summary = run.json(*harbour, *options)
    assert (summary["classes"], summary["frames"]) == (classes, frames)


def test_a_source_that_we_converted_still_has_no_splits(run, harbour, tmp_path):
    run("convert", "labelme", tmp_path / "own", tmp_path / "converted")
    assert run.json(*harbour[:2], tmp_path / "converted", harbour[-1])["splits"] == {
        "train": 8,
        "val": 2,
    }


def test_duplicates_go_but_the_held_out_copy_and_a_changed_view_stay(run, tmp_path):
    sea = picture(7, (240, 320))
    passing = sea.copy()
    passing[100:108, 200:216] ^= 128
    smaller = np.array(Image.fromarray(sea).resize((240, 180)))
    photos = {
        "train/copy": sea,
        "train/smaller": smaller,
        "train/passing": passing,
        "val/held": sea,
    }
    for name, pixels in photos.items():
        labelme(tmp_path / "in", [shape("ship")], name, pixels)
    summary = run.json("convert", "ships", tmp_path / "in", tmp_path / "out")
    assert summary["dropped"] == {"a ship in a duplicate photo": 2}
    kept = [(frame.split, frame.stem) for frame in roaddata.load(tmp_path / "out").frames]
    assert kept == [("train", "passing"), ("val", "held")]


def test_ships_lists_bad_files_and_says_when_there_are_no_ships(run, harbour, tmp_path):
    assert "choose with --classes from: car" in run.error(
        *harbour[:2], coco(tmp_path / "cars", []), harbour[-1]
    )
    put(tmp_path / "own/sea a.jpg", b"not a photo")
    assert "sea a.jpg: not an image" in run.error(*harbour)
    assert run.json(*harbour, "--skip-bad")["objects"] == 11


def test_the_real_ship_set(real, run, tmp_path):
    sources = [real / name for name in ("voc", "coco", "ssdd")]
    summary = run.json("convert", "ships", *sources, tmp_path / "out", "--workers", 1)
    assert (summary["classes"], summary["dropped"]["a ship in a duplicate photo"]) == (
        {"ship": 1234},
        4,
    )
    frames = {frame.source: frame for frame in roaddata.load(tmp_path / "out").frames}
    assert frames["ssdd/000001.jpg"].split == "val"
    assert "ssdd/000093.jpg" not in frames
    assert all(
        f.licence != "not stated" for name, f in frames.items() if not name.startswith("ssdd")
    )


def test_ships_never_splits_an_augmented_set(tmp_path):
    for i in range(5):
        labelme(tmp_path, [shape("boat")], f"{i}x", picture(i))
    with pytest.raises(roaddata.RoadDataError, match="is augmented"):
        roaddata.ships([replace(roaddata.load(tmp_path), augmented=True)])
