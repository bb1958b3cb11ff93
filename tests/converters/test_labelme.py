import json
import os
import subprocess

import numpy as np
import pytest
from PIL import Image

import roaddata
from tests.converters.files import (
    SQUARE,
    b64,
    block,
    drawn,
    encoded,
    key,
    labelme,
    objects,
    picture,
    put,
    read,
    shape,
)

TEN = block(10, 10, 20, 20)
FAR = [[30, 30], [40, 30], [40, 40], [30, 40]]


@pytest.fixture
def scene(tmp_path):
    return lambda *shapes, **rest: roaddata.load(labelme(tmp_path, shapes, **rest))[0]


def early(label, points=SQUARE):
    return {"label": label, "points": points, "line_color": None, "fill_color": None}


def test_an_early_file_has_no_type_size_or_version(scene):
    found = scene(early("stone"), version=..., imageHeight=..., imageWidth=...)
    assert (found.size_hw, objects(found)) == ((48, 64), [key("stone", TEN)])


def test_embedded_pixels_come_first_and_are_written_unchanged(run, tmp_path):
    data = encoded(picture(5))
    source = labelme(tmp_path / "in", [shape()], imageData=b64(data), imagePath="a.json")
    run("convert", "labelme", source, tmp_path / "out")
    assert (tmp_path / "out/images/train/a.png").read_bytes() == data


@pytest.mark.parametrize(
    ("named", "place"),
    [
        ("..\\photos\\b.jpg", "photos/b.jpg"),
        ("../photos/b.jpg", "photos/b.jpg"),
        ("D:\\old\\路面 1.jpg", "labels/路面 1.jpg"),
        ("b.jpg", "labels/B.JPG"),
        ("renamed since.jpg", "labels/a.png"),
    ],
)
def test_the_photo_is_found_by_path_then_name_then_stem(tmp_path, named, place):
    (labelme(tmp_path / "labels", [shape()], imagePath=named) / "a.jpg").unlink()
    photo = put(tmp_path / place, picture(3))
    for path in (tmp_path, tmp_path / "labels", tmp_path / "labels/a.json"):
        assert roaddata.load(path)[0].photo.path == photo


def test_points_are_on_the_upright_photo_which_is_exported(run, tmp_path):
    source = labelme(tmp_path / "in", [shape()])
    put(source / "a.jpg", encoded(np.rot90(picture()), "jpeg", orientation=6))
    run("convert", "labelme", source, tmp_path / "out")
    written = Image.open(tmp_path / "out/images/train/a.png")
    assert np.abs(np.array(written) - picture().astype(int)).mean() < 15
    assert not written.getexif()


def test_a_size_that_fits_only_the_unturned_photo_is_an_error(run, tmp_path):
    source = labelme(tmp_path / "in", [shape()])
    put(source / "a.jpg", encoded(picture(), "jpeg", orientation=6))
    assert "48x64 (after its EXIF rotation" in run.error(
        "convert", "labelme", source, tmp_path / "o"
    )


def test_labelme_before_3_7_showed_photos_unturned(tmp_path):
    labelme(tmp_path, [early("stone")], version="3.5.0", lineColor=[0, 255, 0, 128])
    put(tmp_path / "a.jpg", encoded(picture(), "jpeg", orientation=6))
    assert np.abs(roaddata.load(tmp_path)[0].pixels - picture().astype(int)).mean() < 15


def test_gbk_is_an_error_that_names_the_option_and_we_write_utf_8(run, tmp_path):
    path = labelme(tmp_path / "in", [shape("纸箱")]) / "a.json"
    path.write_bytes(path.read_text("utf-8").encode("gbk"))
    arguments = "convert", "labelme", path.parent, tmp_path / "out", "--to", "labelme"
    assert all(word in run.error(*arguments) for word in ("a.json", "--encoding"))
    assert "not a known" in run.error(*arguments, "--encoding", "gkb")
    assert run.json(*arguments, "--encoding", "gbk")["classes"] == {"纸箱": 1}
    written = (tmp_path / "out/train/a.json").read_bytes()
    assert written.startswith(b"{")
    assert "纸箱".encode() in written


def test_an_object_is_a_label_and_a_group_and_0_is_a_group(scene):
    found = scene(
        shape(group_id=0),
        shape("box", group_id=0),
        shape(points=FAR, group_id=0),
        shape(),
        shape(),
    )
    both = drawn(SQUARE, FAR)
    assert objects(found) == [key("stone", both), key("box", TEN), *[key("stone", TEN)] * 2]
    assert found.objects[0].shape.parts == [np.ravel(SQUARE).tolist(), np.ravel(FAR).tolist()]


def test_before_version_4_a_number_names_an_instance(scene):
    labels = ["car-1", "car-2", "traffic-light", "class_1"]
    found = scene(*map(early, labels), early("car-1", FAR), version="3.16.2")
    assert [(o.label, o.area) for o in found.objects] == [
        ("car", 200),
        *((label, 100) for label in ("car", "traffic-light", "class_1")),
    ]


@pytest.mark.parametrize("version", ["4.0.0", "2.4.0"], ids=["labelme 4", "X-AnyLabeling"])
def test_later_a_number_is_part_of_the_name(scene, version):
    assert scene(shape("boeing-747"), version=version).objects[0].label == "boeing-747"


def test_ignore_and_background_paint_over_earlier_shapes(tmp_path):
    shapes = [
        shape(),
        shape("box", FAR),
        shape("__ignore__", [[15, 0], [30, 30]], "rectangle"),
        shape("_background_", FAR),
        shape("cloth", [[25, 0], [30, 5]], "rectangle"),
    ]
    dataset = roaddata.load(labelme(tmp_path, shapes))
    found, cloth = dataset[0], block(25, 0, 30, 5)
    assert dataset.classes == ("box", "cloth", "stone")
    assert objects(found) == [key("stone", block(10, 10, 15, 20)), key("cloth", cloth)]
    assert (found.void.array() == block(15, 0, 30, 30) & ~cloth).all()
    assert found.dropped == {"hidden under a later _background_ shape": 1}


@pytest.mark.parametrize("points", [[[10, 10], [20, 20]], [[20, 10], [10, 20]], SQUARE[::-1]])
def test_rectangles_have_two_corners_in_any_order_or_four(scene, points):
    assert objects(scene(shape(points=points, kind="rectangle"))) == [key("stone", TEN)]


def test_a_circle_is_its_centre_and_a_rim_point(scene):
    (mask,) = scene(shape(points=[[30, 24], [39, 36]], kind="circle")).masks()
    ys, xs = np.mgrid[:48, :64] + 0.5
    distance = np.hypot(xs - 30, ys - 24)
    assert mask.array()[distance < 14.8].all()
    assert not mask.array()[distance > 15.2].any()


@pytest.mark.parametrize("kind", ["oriented_rectangle", "rotation", "quadrilateral"])
def test_turned_rectangles_are_polygons(scene, kind):
    diamond = [[20, 5], [35, 20], [20, 35], [5, 20]]
    found = scene(shape(points=diamond, kind=kind, direction=0.785))
    assert objects(found) == [key("stone", drawn(diamond))]


@pytest.mark.parametrize(
    ("corners", "x", "y"),
    [([[5, 6], [8, 8]], 5, 6), ([[4.6, 6.4], [8.9, 8.4]], 5, 6), ([[62, -1], [65, 1]], 62, -1)],
)
@pytest.mark.parametrize("inside", [1, 255])
def test_a_mask_patch_is_placed_at_its_rounded_corner_and_clipped(scene, corners, x, y, inside):
    patch = np.array([[1, 0, 1, 1], [1, 1, 0, 1], [0, 1, 1, 1]], np.uint8)
    canvas = np.zeros((68, 84), bool)
    canvas[10 + y : 13 + y, 10 + x : 14 + x] = patch
    found = scene(shape(points=corners, kind="mask", mask=b64(encoded(patch * np.uint8(inside)))))
    assert objects(found) == [key("stone", canvas[10:58, 10:74])]


def test_shapes_without_area_are_counted_and_make_no_class(run, tmp_path):
    kinds = ("point", "points", "line", "linestrip", "cuboid")
    shapes = [shape(), shape(points=SQUARE[:2]), *(shape(kind, kind=kind) for kind in kinds)]
    summary = run.json("convert", "labelme", labelme(tmp_path / "in", shapes), tmp_path / "out")
    assert (summary["objects_in"], summary["classes"]) == (7, {"stone": 1})
    assert list(summary["dropped"].values()) == [1] * 6


def test_clipping_extra_keys_and_unrelated_files(run, tmp_path):
    outside = [[50, -8], [80, 20], [40, 30]]
    extra = {"flags": {"wet": True}, "description": "by the kerb", "depth": 3, "score": 0.5}
    source = labelme(tmp_path / "in", [shape(points=outside, **extra)], camera="north")
    put(source / "settings.json", {"theme": "dark"})
    put(source / "list.json", [1, 2])
    put(source / "not yet labelled.jpg", picture())
    summary = run.json("convert", "labelme", source, tmp_path / "out")
    (record,) = read(tmp_path / "out/annotations/instances_train.json")["annotations"]
    points = np.reshape(np.concatenate(record["segmentation"]), (-1, 2))
    assert ((points >= 0) & (points <= (64, 48))).all()
    assert (drawn(*record["segmentation"]) == drawn(outside)).all()
    assert record["attributes"] | {"score": record["score"]} == extra
    for word in ("settings.json", "list.json", "photos left out", "clipped"):
        assert any(word in note for note in summary["notes"])


def test_overlapping_shapes_stay_whole_in_coco_and_the_later_wins_in_maps(tmp_path):
    shapes = [shape(), shape("box", [[15, 10], [25, 20]], "rectangle")]
    dataset = roaddata.load(labelme(tmp_path / "in", shapes))
    for to, areas in (("coco", [100, 100]), ("masks", [50, 100])):
        roaddata.save(dataset, tmp_path / to, to)
        assert [o.area for o in roaddata.load(tmp_path / to)[0].objects] == areas


def test_vertices_are_copied_and_measured_by_coco_s_rule(run, tmp_path):
    ring = [[10.25, 9.5], [30.75, 12.125], [18.5, 33.0]]
    run("convert", "labelme", labelme(tmp_path / "in", [shape(points=ring)]), tmp_path / "out")
    (record,) = read(tmp_path / "out/annotations/instances_train.json")["annotations"]
    assert (record["segmentation"], record["area"]) == (
        [np.ravel(ring).tolist()],
        drawn(ring).sum(),
    )


def test_debris_ids_are_fixed_and_case_and_spaces_make_no_class(run, tmp_path):
    labelme(tmp_path / "in", [shape("Dust "), shape("cone")], "monday/a")
    labelme(tmp_path / "in", [shape(" dust"), shape("BOX")], "tuesday/a")
    summary = run.json(
        "convert", "labelme", tmp_path / "in", tmp_path / "out", "--classes", "debris"
    )
    file = read(tmp_path / "out/annotations/instances_train.json")
    assert [c["name"] for c in file["categories"]] == ["stone", "box", "cloth", "dust"]
    assert [a["category_id"] for a in file["annotations"]] == [4, 4, 2]
    assert [i["file_name"] for i in file["images"]] == ["monday/a.jpg", "tuesday/a.jpg"]
    assert summary["dropped"] == {"class 'cone' is not chosen": 1}


def test_a_mistyped_class_is_an_error_that_suggests_the_fix(run, tmp_path):
    source = labelme(tmp_path / "in", [shape("stnoe"), shape("石头")])
    arguments = "convert", "labelme", source, tmp_path / "out", "--classes", "debris"
    assert '--rename "stnoe=stone"' in run.error(*arguments)
    summary = run.json(*arguments, "--rename", "st*=stone", "--rename", "石头=stone")
    assert summary["classes"]["stone"] == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"imagePath": ..., "image_path": "a.jpg"}, "not a labelme file: it has no `imagePath`"),
        ({"shapes": [shape(kind="star")]}, "shape 1 (stone): unknown shape_type 'star'"),
        (
            {"shapes": [shape(points=[[1, 2, 3]] * 3)]},
            "shape 1 (stone): Expected `array` of length",
        ),
        ({"shapes": [shape(points=None)]}, "shape 1 (stone)"),
        ({"shapes": [shape(" ")]}, "its label is empty"),
        ({"shapes": [shape(kind="mask", mask=b64(b"text"))]}, "not an image file"),
        ({"shapes": [shape(points=[[0, 0], [1e9, 1e9]], kind="circle")]}, "not within"),
        ({"shapes": [{"points": SQUARE}]}, "label"),
        ({"imageData": b64(b"text")}, "not an image file"),
        ({"imageWidth": 10**9}, "image size"),
    ],
)
def test_a_wrong_file_is_named_with_its_cause(run, tmp_path, changes, message):
    source = labelme(tmp_path / "in", **{"shapes": [shape()]} | changes)
    error = run.error("convert", "labelme", source, tmp_path / "out")
    assert "a.json" in error
    assert message in error


def test_exports_and_settings_beside_the_files_do_not_hide_them(tmp_path):
    source = labelme(tmp_path / "labels", [shape()])
    put(source / "a.xml", "<annotation/>")
    put(source / "labels.txt", "stone")
    put(source / "tool.yaml", "names: [stone]")
    assert roaddata.load(source).format == "labelme"


def test_a_missing_photo_is_an_error(run, tmp_path):
    (labelme(tmp_path / "in", [shape()]) / "a.jpg").unlink()
    assert "'a.jpg' is neither" in run.error("convert", "labelme", tmp_path / "in", tmp_path / "o")


def test_written_files_have_what_labelme_requires(run, street_coco, tmp_path):
    run("convert", "coco", street_coco, tmp_path / "out", "--to", "labelme")
    path = next((tmp_path / "out/train").rglob("*.json"))
    file = read(path)
    assert Image.open(path.parent / file["imagePath"]).size == (
        file["imageWidth"],
        file["imageHeight"],
    )
    assert (file["imageData"], type(file["imageHeight"])) == (None, int)
    assert {(s["shape_type"], len(s["points"])) for s in file["shapes"]} == {("mask", 2)}


LOADER = """
import json, sys
from labelme._label_file import read_label_file
found = []
for path in sys.argv[1:]:
    shapes = read_label_file(filename=path).shapes
    found.append([[s["label"], 0 if s["mask"] is None else int(s["mask"].sum())] for s in shapes])
print(json.dumps(found))
"""


@pytest.mark.skipif(
    not os.environ.get("LABELME_PYTHON"), reason="no Python with labelme 7 is named"
)
def test_labelme_s_own_loader_opens_what_we_write(run, street_coco, tmp_path):
    extra = {"flags": {"wet": True}, "description": "é", "score": 0.5, "attributes": {"flags": 1}}
    box = shape(points=SQUARE[::2], kind="rectangle", flags={"box_only": True})
    source = labelme(tmp_path / "in", [shape("__ignore__", FAR), shape("石头", **extra), box])
    run("convert", "labelme", source, tmp_path / "c", "--to", "labelme")
    run("convert", "coco", street_coco, tmp_path / "b", "--to", "labelme", "--masks", "polygons")
    run("convert", "coco", street_coco, tmp_path / "a", "--to", "labelme")
    paths = sorted(tmp_path.glob("[abc]/train/**/*.json"))
    done = subprocess.run([os.environ["LABELME_PYTHON"], "-c", LOADER, *paths], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    found = json.loads(done.stdout)
    scenes = roaddata.load(street_coco).split("train")
    assert found[:8] == [[[o.label, o.area] for o in scene.objects] for scene in scenes]
    assert [label for label, _ in found[-1]] == ["__ignore__", "石头", "stone"]


def test_numbers_in_the_labels_of_a_script_are_part_of_the_class(tmp_path):
    shapes = [{"label": name, "points": shape()["points"]} for name in ("speed-30", "speed-50")]
    assert roaddata.load(labelme(tmp_path, shapes, version=...)).classes == ("speed-30", "speed-50")


def test_folders_of_no_split_are_counted(tmp_path):
    for name in ("train/a", "holdout/b", "spare/c"):
        labelme(tmp_path, [shape()], name)
    dataset = roaddata.load(tmp_path)
    assert dataset.splits == ("train", "test")
    assert dataset.notes == {"frames in no split, taken as train": 1}
