from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import roaddata
from tests.converters.files import block, dataset_of, key, objects, put, scene_of, voc, voc_object

A, B = block(10, 10, 20, 20), block(30, 30, 40, 40)
BOAT, PERSON = 4, 15
AT_B = (31, 31, 40, 40)


def test_255_is_void_and_masks_do_not_grow_into_it(tmp_path):
    rim = block(8, 8, 22, 22) & ~A
    dataset = roaddata.load(
        voc(tmp_path / "in", [voc_object()], A * BOAT + rim * 255, A + rim * 255)
    )
    scene = dataset[0]
    assert objects(scene) == [key("boat", A)]
    assert (scene.void.array() == rim).all()
    assert dataset.semantic_classes[:2] == ("background", "aeroplane")
    assert (scene.semantic.indices(dataset.semantic_classes) == A * BOAT + rim * 255).all()
    roaddata.save(dataset, tmp_path / "out", "voc")
    for name in ("SegmentationClass/a.png", "SegmentationObject/a.png"):
        before, after = (Image.open(tmp_path / folder / name) for folder in ("in", "out"))
        assert (np.array(before) == np.array(after)).all()
        assert after.getpalette()[3 * 15 : 3 * 16] + after.getpalette()[-3:] == [
            192,
            128,
            128,
            224,
            224,
            192,
        ]


@pytest.mark.parametrize("ids", [A + 2 * B, 2 * A + B, A + 7 * B], ids=["k-th", "swapped", "gap"])
def test_xml_fields_go_to_the_mask_that_agrees_in_class_and_place(tmp_path, ids):
    entries = [voc_object(extra="<difficult>1</difficult>"), voc_object(box=AT_B)]
    scene = roaddata.load(voc(tmp_path, entries, (A | B) * BOAT, ids))[0]
    found = {o.box_xywh: (o.attributes, o.crowd) for o in scene.objects}
    assert found == {(10, 10, 10, 10): ({"difficult": 1}, False), (30, 30, 10, 10): (None, False)}


def test_an_object_without_a_mask_stays_a_box_and_shifts_nothing(tmp_path):
    entries = [voc_object("cat"), voc_object("person", AT_B, "<truncated>1</truncated>")]
    person, cat = roaddata.load(voc(tmp_path, entries, B * PERSON, B * 2))[0].objects
    assert (person.label, person.area, person.attributes) == ("person", 100, {"truncated": 1})
    assert (cat.label, cat.shape) == ("cat", None)


def test_the_class_is_the_class_map_s_majority(tmp_path):
    classes = A * BOAT
    classes[10, 10:14] = PERSON
    assert objects(roaddata.load(voc(tmp_path, None, classes, A))[0]) == [key("boat", A)]


def test_parts_have_their_own_names_and_empty_tags_are_absent(tmp_path):
    part = voc_object("hand", (1, 1, 3, 3)).replace("object", "part")
    (found,) = roaddata.load(voc(tmp_path, [voc_object("person", extra=part + "<difficult/>")]))[
        0
    ].objects
    assert (found.label, found.box_xywh, found.attributes) == ("person", (10, 10, 10, 10), None)


@pytest.mark.parametrize(
    ("corners", "box"),
    [
        ((1, 1, 1, 1), (0, 0, 1, 1)),
        ((0, 0, 70, 50), (0, 0, 64, 48)),
        ((2.5, 3, 9.0, 9), (1.5, 2, 7.5, 7)),
    ],
)
def test_boxes_count_from_1_include_both_ends_and_are_clipped(tmp_path, corners, box):
    dataset = roaddata.load(voc(tmp_path, [voc_object("kayak", corners)]))
    assert (dataset.classes, dataset[0].semantic) == (("kayak",), None)
    assert [(o.shape, o.box_xywh) for o in dataset[0].objects] == [(None, box)]


@pytest.mark.parametrize("form", ["grey", "grey as RGB", "colours"])
def test_maps_may_be_grey_or_exact_colours(tmp_path, form):
    voc(tmp_path, [voc_object()])
    for kind, value, colour in (("Class", BOAT, (0, 0, 128)), ("Object", 1, (128, 0, 0))):
        pixels = {"grey": A * value, "grey as RGB": A[..., None] * [value] * np.ones(3)}
        pixels = pixels.get(form, A[..., None] * colour).astype(np.uint8)
        put(tmp_path / f"Segmentation{kind}/a.png", pixels)
    assert objects(roaddata.load(tmp_path)[0]) == [key("boat", A)]


def test_class_maps_alone_are_semantic_only(run, tmp_path):
    summary = run.json("convert", "voc", voc(tmp_path / "in", None, A * BOAT), tmp_path / "out")
    assert (summary["format"], summary["classes"], len(summary["semantic_classes"])) == (
        "masks",
        {},
        21,
    )


def test_a_value_without_a_name_is_an_error(run, tmp_path):
    source = voc(tmp_path / "in", None, A * 147)
    assert "value 147 has no name" in run.error("convert", "voc", source, tmp_path / "out")


def test_lists_give_the_splits_in_the_official_folder(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    for name in "abc":
        voc(root, [voc_object()], name=name)
    put(root / "ImageSets/Main/train.txt", "a\nb\n")
    put(root / "ImageSets/Segmentation/val.txt", "b\n")
    dataset = roaddata.load(tmp_path)
    assert {f.name: f.split for f in dataset.frames} == {
        "a.jpg": "train",
        "b.jpg": "val",
        "c.jpg": "train",
    }
    assert dataset.notes == {"frames in no split, taken as train": 1}


def test_xml_beside_the_photos_as_labelimg_saves_it(tmp_path):
    for path in list(voc(tmp_path / "in", [voc_object()]).glob("*/*")):
        put(tmp_path / "flat/valid" / path.name, path.read_bytes())
    dataset = roaddata.load(tmp_path / "flat")
    assert (dataset.format, dataset.splits, len(dataset[0].objects)) == ("voc", ("val",), 1)


def test_the_xml_and_the_png_are_written_in_one_order_and_crowds_become_void(tmp_path):
    crowd = block(50, 0, 60, 5)
    scene = scene_of(("a<b & c", B), ("car", crowd, True), ("car", A))
    summary = roaddata.save(dataset_of(scene, classes=("car", "a<b & c")), tmp_path / "out", "voc")
    root = ElementTree.parse(tmp_path / "out/Annotations/0.xml")
    found = [(o.findtext("name"), [c.text for c in o.find("bndbox")]) for o in root.iter("object")]
    assert found == [("a<b & c", ["31", "31", "40", "40"]), ("car", ["11", "11", "20", "20"])]
    ids = np.array(Image.open(tmp_path / "out/SegmentationObject/0.png"))
    assert (ids == B + 2 * A + 255 * crowd).all()
    assert sum(summary.dropped.values()) == 1


def test_more_than_254_objects_are_refused(tmp_path):
    dots = [("car", block(i % 64, i // 64, i % 64 + 1, i // 64 + 1)) for i in range(255)]
    with pytest.raises(roaddata.RoadDataError, match="254 masks a frame, not 255"):
        roaddata.save(dataset_of(scene_of(*dots)), tmp_path / "out", "voc")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (voc_object(box=(1, 2, "3,5", 4)), "object 1: <bndbox/xmax> should be a number, not '3,5'"),
        (voc_object(""), "object 1: it has no <name>"),
        ("<object>", "mismatched tag"),
    ],
)
def test_wrong_xml_is_named(run, tmp_path, entry, message):
    error = run.error("convert", "voc", voc(tmp_path / "in", [entry]), tmp_path / "out")
    assert f"a.xml: {message}" in error
