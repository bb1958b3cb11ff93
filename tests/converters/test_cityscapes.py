"""The Cityscapes layout, and CamVid."""

import shutil

import numpy as np
import pytest
from cityscapesscripts.preparation.createPanopticImgs import convert2panoptic
from cityscapesscripts.preparation.json2instanceImg import Annotation, createInstanceImage
from PIL import Image

import roaddata
from tests.converters.files import (
    SIZE,
    block,
    cityscapes,
    contents,
    dataset_of,
    key,
    objects,
    picture,
    put,
    read,
    scene_of,
)


def street():
    ids = np.full(SIZE, 7, np.uint16)
    ids[:8] = 23
    for i, value in enumerate((26000, 26001, 26, 24000, 29000, 33000, 18)):
        ids[10:20, 8 * i : 8 * i + 6] = value
    ids[40, 60] = 26001  # a speck of a car that is hidden but for this
    return ids


def test_objects_crowds_and_pieces(tmp_path):
    ids = street()
    scene = roaddata.load(cityscapes(tmp_path, ids), classes="five")[0]
    cars = [key("car", ids == 26, True), key("car", ids == 26000), key("car", ids == 26001)]
    assert sorted(objects(scene)) == sorted([*cars, key("person", ids == 24000)])


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ((), {"person": 1, "car": 2}),
        (("--to", "coco-panoptic"), {"person": 1, "car": 2, "bicycle": 1}),
        (("--classes", "caravan,car"), {"caravan": 1, "car": 2}),
        (("--rename", "bicycle=rider"), {"person": 1, "rider": 1, "car": 2}),
    ],
)
def test_five_classes_by_default_and_caravans_only_when_asked(run, tmp_path, options, kept):
    source = cityscapes(tmp_path / "in", street())
    summary = run.json("convert", "cityscapes", source, tmp_path / "out", *options)
    assert {name: count for name, count in summary["classes"].items() if count} == kept
    assert summary["objects"] + summary["crowds"] + sum(summary["dropped"].values()) == 6


def test_the_test_split_is_unlabelled_and_not_empty(run, tmp_path):
    source = cityscapes(tmp_path / "in", np.full(SIZE, 3), "test")
    run("convert", "cityscapes", source, tmp_path / "out")
    assert [p.name for p in (tmp_path / "out/annotations").iterdir()] == ["image_info_test.json"]
    assert not roaddata.load(tmp_path / "out")[0].labelled


def test_the_map_alone_can_be_loaded(tmp_path):
    (frame,) = roaddata.load(cityscapes(tmp_path, street()), rename={"road": "lane"}).frames
    whole, quick = frame.load(), frame.load(objects=False)
    assert (quick.objects, quick.semantic.legend) == ([], whole.semantic.legend)
    assert (quick.semantic.values == whole.semantic.values).all()


def test_written_polygons_redraw_as_the_map(tmp_path):
    ids = street()
    ids[40, 60] = 7
    source = cityscapes(tmp_path / "in", ids)
    roaddata.save(roaddata.load(source, classes="five"), tmp_path / "out", "cityscapes")
    official = Annotation()
    official.fromJsonFile(next((tmp_path / "out").rglob("*_polygons.json")))
    redrawn = np.array(createInstanceImage(official, "ids"))
    written = np.array(Image.open(next((tmp_path / "out").rglob("*_instanceIds.png"))))
    assert (
        np.where(redrawn > 999, redrawn // 1000, redrawn)
        == np.where(written > 999, written // 1000, written)
    ).all()
    assert len(np.unique(redrawn)) == len(np.unique(written))


def test_train_ids_are_never_guessed_at(run, tmp_path):
    put(tmp_path / "in/gtFine/val/ulm/ulm_0_0_gtFine_labelTrainIds.png", np.full(SIZE, 7, "u1"))
    assert "no instanceIds.png" in run.error(
        "convert", "cityscapes", tmp_path / "in", tmp_path / "o"
    )


def test_coarse_labels_and_their_extra_split(tmp_path):
    cityscapes(cityscapes(tmp_path, street()), street(), "train_extra", kind="gtCoarse")
    assert roaddata.load(tmp_path).splits == ("val",)
    assert roaddata.load(tmp_path, coarse=True).splits == ("train_extra",)


def test_polygons_are_painted_as_the_official_script_does(tmp_path):
    labels = ["road", "car", "cargroup", "polegroup", "license plate", "car", "person"]
    rings = np.random.default_rng(0).integers(0, 60, (len(labels), 4, 2)).tolist()
    items = [{"label": label, "polygon": ring} for label, ring in zip(labels, rings, strict=True)]
    items[-1]["deleted"] = 1
    file = {"imgHeight": 48, "imgWidth": 64, "objects": items}
    path = put(tmp_path / "gtFine/val/ulm/ulm_0_0_gtFine_polygons.json", file)
    official = Annotation()
    official.fromJsonFile(path)
    ids = np.array(createInstanceImage(official, "ids"))
    scene = roaddata.load(tmp_path)[0]
    assert objects(scene) == [key("car", ids == v, v == 26) for v in (26, 26000, 26001)]
    assert ((scene.semantic.values == 18) == (ids == 18)).all()
    assert (ids == 18).any()


def test_the_writer_refuses_more_than_1000_of_a_class(tmp_path):
    dots = [("car", block(i % 64, i // 64, i % 64 + 1, i // 64 + 1)) for i in range(1001)]
    with pytest.raises(roaddata.RoadDataError, match="1000 objects of a class, and car has more"):
        roaddata.save(dataset_of(scene_of(*dots)), tmp_path / "out", "cityscapes")


def test_cityscapes_to_cityscapes_changes_nothing(run, street_folder, tmp_path):
    run("convert", "cityscapes", street_folder, tmp_path / "out", "--to", "cityscapes")
    before, after = contents(street_folder), contents(tmp_path / "out")
    assert before.keys() == after.keys()
    assert [name for name in before if before[name] != after[name]] == ["roaddata.json"]


def segments(index):
    """For each frame, everything about each segment but its number."""
    found = {}
    for record in read(index)["annotations"]:
        ids = np.array(Image.open(index.with_suffix("") / record["file_name"])) @ [1, 256, 65536]
        assert set(np.flatnonzero(np.bincount(ids.ravel()))) - {0} == {
            s["id"] for s in record["segments_info"]
        }
        name = "_".join(record["file_name"].rpartition("/")[2].split("_")[:3])
        found[name] = sorted(
            (*key(s["category_id"], ids == s["id"], s["iscrowd"]), s["area"], s["bbox"])
            for s in record["segments_info"]
        )
    return found


@pytest.mark.parametrize("data", ["made", "real"])
def test_panoptic_equals_the_official_export_and_reads_it(request, run, tmp_path, data):
    source = tmp_path / "in"
    if data == "real":
        for kind in ("gtFine", "leftImg8bit"):
            shutil.copytree(
                request.getfixturevalue("real") / f"cityscapes/{kind}/val", source / kind / "val"
            )
    else:
        shutil.copytree(request.getfixturevalue("street_folder"), source)
        cityscapes(source, street())
    run("convert", "cityscapes", source, tmp_path / "out", "--to", "coco-panoptic")
    convert2panoptic(str(source / "gtFine"), setNames=["val"])
    theirs = source / "gtFine/cityscapes_panoptic_val.json"
    ours = tmp_path / "out/annotations/panoptic_val.json"
    assert segments(ours) == segments(theirs)
    wanted = [{k: c[k] for k in ("id", "name", "isthing")} for c in read(theirs)["categories"]]
    assert read(ours)["categories"] == wanted
    # The official file has text for image ids, and names photos that do not exist.
    for a, b in zip(roaddata.load(theirs), roaddata.load(ours), strict=True):
        assert objects(a) == objects(b)
        assert a.photo.data == b.photo.data


def test_camvid_index_form(run, tmp_path):
    values = (np.arange(48 * 64) % 12).reshape(SIZE).astype(np.uint8)
    for split, name in (("train", "0001TP_006690"), ("val", "0016E5_07959")):
        put(tmp_path / f"in/{split}/{name}.png", picture())
        put(tmp_path / f"in/{split}annot/{name}.png", values)
        line = f"/SegNet/CamVid/{split}/{name}.png /SegNet/CamVid/{split}annot/{name}.png\n"
        put(tmp_path / f"in/{split}.txt", line)
    summary = run.json("convert", "camvid", tmp_path / "in", tmp_path / "out")
    assert (summary["format"], summary["splits"]) == ("masks", {"train": 1, "val": 1})
    for dataset in map(roaddata.load, (tmp_path / "in", tmp_path / "out")):
        names = dataset.semantic_classes
        assert (dataset.classes, len(names), names[0], names[10]) == ((), 11, "sky", "bicyclist")
        assert (dataset[1].semantic.indices(names) == np.where(values == 11, 255, values)).all()
        assert (dataset[1].pixels == picture()).all()


def coloured(folder, labels="LabeledApproved_full", photos="701_StillsRaw_full"):
    colours = np.zeros((*SIZE, 3), np.uint8)
    colours[:10], colours[10:20], colours[20:30] = (128, 128, 128), (64, 192, 0), (64, 0, 128)
    colours[20:30, 30:34] = 0  # void between two cars
    colours[40, :3] = 128, 128, 127
    put(folder / labels / "Seq05VD_f02610_L.png", colours)
    put(folder / photos / "Seq05VD_f02610.png", picture())
    return folder


@pytest.mark.parametrize(
    ("legend", "text", "folders"),
    [
        (
            "label_colors.txt",
            "64 0 128\tCar\n128 128 128\t\tSky\n0 0 0\t\tVoid\n64 192 0\tWall\n",
            (),
        ),
        (
            "class_dict.csv",
            "name,r,g,b\r\nCar,64, 0, 128\r\nSky,128,128,128\r\nVoid,0,0,0\r\nWall,64,192,0\r\n",
            ("val_labels", "val"),
        ),
        ("README", "no legend", ()),
    ],
)
def test_camvid_colour_form_groups_classes_and_voids_strange_colours(
    tmp_path, legend, text, folders
):
    put(coloured(tmp_path, *folders) / legend, text)
    dataset = roaddata.load(tmp_path)
    scene = dataset[0]
    assert dataset.splits == (("val",) if folders else ("train",))
    assert scene.semantic.indices(dataset.semantic_classes)[::10, 0].tolist() == [0, 1, 8, 255, 255]
    assert scene.notes == {"pixels made void, as their colour is not in the legend": 3}
    assert roaddata.load(tmp_path, ungrouped=True)[0].semantic.indices(["Wall"])[10, 0] == 0


def test_camvid_has_objects_only_when_asked(run, tmp_path):
    source = coloured(tmp_path / "in")
    assert "--components" in run.error("convert", "camvid", source, tmp_path / "o", "--to", "yolo")
    cars = [key("car", block(0, 20, 30, 30)), key("car", block(34, 20, 64, 30))]
    assert objects(roaddata.load(source, components="car")[0]) == cars
