"""COCO instances, and COCO panoptic."""

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import roaddata
from tests.converters.files import (
    SIZE,
    annotation,
    block,
    coco,
    dataset_of,
    key,
    objects,
    picture,
    put,
    read,
    rle,
    scene_of,
)

TEN = block(10, 10, 20, 20)


@pytest.fixture
def convert(run, tmp_path):
    """Converts a COCO file of these annotations, and gives the written file and the summary."""

    def convert(annotations, *options, **rest):
        source = coco(tmp_path / "in", annotations, **rest)
        summary = run.json("convert", "coco", source, tmp_path / "out", *options)
        return read(tmp_path / "out/annotations/instances_train.json"), summary

    return convert


@pytest.mark.parametrize("ids", [(0, 1), (5, 5), ("a", "b"), (..., ...)])
def test_annotation_ids_are_issued_again_from_1(convert, ids):
    file, _ = convert([annotation(id=i) for i in ids])
    assert [a["id"] for a in file["annotations"]] == [1, 2]


def test_frames_with_many_and_few_objects_keep_their_own(tmp_path):
    counts = [1, 200, 0, 2, 150, 1]
    scenes = [
        scene_of(*(("car", block(i % 40, n, i % 40 + 2, n + 2)) for i in range(count)))
        for n, count in enumerate(counts)
    ]
    roaddata.save(dataset_of(*scenes), tmp_path / "out")
    index = COCO(tmp_path / "out/annotations/instances_train.json")
    tops = [[own["bbox"][1] for own in index.imgToAnns[number]] for number in index.imgs]
    assert tops == [[n] * count for n, count in enumerate(counts)]


def test_category_0_gaps_and_text_image_ids_keep_a_map_to_the_originals(convert):
    categories = [{"id": 7, "name": "bus"}, {"id": 0, "name": "car"}]
    records = [
        annotation(image_id="x", category_id=0),
        annotation(id=2, image_id="x", category_id=7),
    ]
    file, _ = convert(records, images=["x"], categories=categories)
    assert file["categories"] == [
        {"id": 1, "name": "car", "original_id": 0},
        {"id": 2, "name": "bus", "original_id": 7},
    ]
    assert (file["images"][0]["id"], file["images"][0]["original_id"]) == (1, "x")
    assert [a["category_id"] for a in file["annotations"]] == [1, 2]


@pytest.mark.parametrize(
    ("record", "rest", "message"),
    [
        ({}, {"images": (1, 1)}, "image id 1 is used more than once"),
        ({}, {"categories": [{"id": 1, "name": n} for n in "ab"]}, "category id 1 is used more"),
        ({}, {"classes": [" "]}, "a category's name is empty - at `$.categories[0]`"),
        ({"id": 9, "image_id": 4}, {}, "annotation 9: no image has id 4"),
        ({"id": 9, "category_id": 4}, {}, "annotation 9: no category has id 4"),
        ({"id": 9, "segmentation": rle(TEN[:40])}, {}, "annotation 9: RLE size [40, 64]"),
        ({"id": 9, "segmentation": {"size": SIZE, "counts": [5, 5]}}, {}, "9: RLE runs cover 10"),
        ({"id": 9, "segmentation": {"size": SIZE, "counts": "55"}}, {}, "9: RLE runs cover 10"),
        ({"id": 9, "segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, {}, "odd number"),
    ],
)
def test_a_wrong_record_is_named(run, tmp_path, record, rest, message):
    source = coco(tmp_path / "in", [annotation(**record), annotation(id=2)], **rest)
    error = run.error("convert", "coco", source, tmp_path / "out")
    assert message in error
    assert "instances_train.json" in error
    assert not (tmp_path / "out").exists()


def test_missing_fields_are_computed_and_info_is_written(convert):
    file, _ = convert([annotation(iscrowd=..., area=..., bbox=...)])
    assert file["annotations"] == [annotation()]
    assert {"info", "licenses"} <= file.keys()


def test_crowd_is_never_inferred_from_rle_or_parts(convert):
    parts = [[0, 0, 4, 0, 4, 4], [10, 10, 14, 10, 14, 14]]
    plain = {"size": SIZE, "counts": [0, 3, 48 * 64 - 3]}
    forms = [rle(TEN), plain, parts]
    file, _ = convert([annotation(id=i, segmentation=form) for i, form in enumerate(forms)])
    assert [a["iscrowd"] for a in file["annotations"]] == [0, 0, 0]
    assert [a["segmentation"] for a in file["annotations"]] == [
        rle(TEN),
        rle(block(0, 0, 1, 3)),
        parts,
    ]


@pytest.mark.parametrize(("options", "crowd"), [((), 1), (("--clear-crowds",), 0)])
def test_a_file_of_only_crowds_is_kept_with_a_warning_or_cleared(convert, options, crowd):
    file, summary = convert([annotation(iscrowd=1, segmentation=rle(TEN))], *options)
    assert file["annotations"][0]["iscrowd"] == crowd
    assert any("--clear-crowds" in note for note in summary["notes"])


def test_a_short_part_is_dropped_but_not_its_object(convert):
    file, summary = convert(
        [annotation(segmentation=[[1, 1, 2, 2], *annotation()["segmentation"]])]
    )
    assert file["annotations"] == [annotation()]
    assert summary["notes"] == {"polygon parts of under 3 points left out": 1}


@pytest.mark.parametrize("field", [[], None, ..., [[]]])
def test_no_segmentation_is_a_box(convert, field):
    assert convert([annotation(segmentation=field)])[0]["annotations"] == [
        annotation(segmentation=[])
    ]


def test_a_flat_list_is_one_polygon(convert):
    file, _ = convert([annotation(segmentation=annotation()["segmentation"][0])])
    assert file["annotations"] == [annotation()]


def test_masks_can_be_forced_to_rle(convert):
    assert convert([annotation()], "--masks", "rle")[0]["annotations"][0]["segmentation"] == rle(
        TEN
    )


def test_the_portable_form_is_polygons_with_plain_rle_for_crowds(convert, tmp_path):
    ring = TEN & ~block(13, 13, 16, 16)
    records = [annotation(id=1 + i, iscrowd=i, segmentation=rle(ring)) for i in (0, 1)]
    thing, crowd = convert(records, "--masks", "polygons")[0]["annotations"]
    assert isinstance(thing["segmentation"], list)
    assert isinstance(crowd["segmentation"]["counts"], list)
    oracle = COCO(tmp_path / "out/annotations/instances_train.json")
    assert all((oracle.annToMask(record) == ring).all() for record in (thing, crowd))


@pytest.mark.parametrize(
    ("index", "photos", "split"),
    [
        ("annotations/instances_val2017.json", "val2017", "val"),
        ("annotations/instances_val2017.json", "images/val2017", "val"),
        ("valid/_annotations.coco.json", "valid", "val"),
        ("annotations/instances_default.json", "images", "train"),
        ("labels.json", "data", "train"),
        ("test.json", "", "test"),
    ],
)
def test_the_usual_layouts(tmp_path, index, photos, split):
    file = read(coco(tmp_path / "clean", [annotation()]) / "annotations/instances_train.json")
    photo = put(tmp_path / "in" / photos / "1.jpg", picture())
    for path in (put(tmp_path / "in" / index, file), tmp_path / "in"):
        dataset = roaddata.load(path)
        assert (dataset.format, dataset.splits, dataset[0].photo.path) == ("coco", (split,), photo)


def panoptic(folder, ids, segments):
    colours = np.stack([ids % 256, ids // 256 % 256, ids // 65536], axis=-1).astype(np.uint8)
    put(folder / "annotations/panoptic_val2017/a.png", colours)
    put(folder / "val2017/a.jpg", picture())
    file = {
        "images": [{"id": 3, "file_name": "a.jpg", "height": 48, "width": 64}],
        "categories": [
            {"id": 0, "name": "car", "isthing": 1},
            {"id": 9, "name": "sky", "isthing": 0},
        ],
        "annotations": [{"image_id": 3, "file_name": "a.png", "segments_info": segments}],
    }
    put(folder / "annotations/panoptic_val2017.json", file)
    return folder


def written_ids(path):
    return np.array(Image.open(path)).astype(int) @ [1, 256, 65536]


def test_panoptic_ids_are_rgb_category_0_is_legal_and_areas_are_recounted(tmp_path):
    sky = block(0, 0, 64, 5)
    segments = [{"id": 3937500, "category_id": 0, "area": 50}, {"id": 1, "category_id": 9}]
    dataset = roaddata.load(panoptic(tmp_path, TEN * 3937500 + sky, segments))
    scene = dataset[0]
    assert (dataset.format, dataset.classes) == ("coco-panoptic", ("car",))
    assert objects(scene) == [key("car", TEN)]
    assert scene.objects[0].area == 100
    assert list(scene.notes.values()) == [1]
    assert (scene.semantic.indices(["car", "sky"]) == np.select([TEN, sky], [0, 1], 255)).all()
    assert scene.photo.path.name == "a.jpg"


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ([], "segment 5 is in the PNG but not"),
        ([5, 6], "segment 6 is in segments_info but not"),
        ([5, 0], "segment 0 is in segments_info but not in the PNG, where 0 is void"),
        ([5, 5], "segment 5 is listed twice"),
    ],
)
def test_panoptic_png_and_json_must_agree(run, tmp_path, listed, message):
    source = panoptic(tmp_path / "in", TEN * 5, [{"id": i, "category_id": 0} for i in listed])
    assert message in run.error("convert", "coco-panoptic", source, tmp_path / "out")


def test_panoptic_paints_later_objects_on_top_and_measures_again(tmp_path):
    hidden, top = block(16, 12, 18, 14), block(15, 10, 25, 20)
    scene = scene_of(("car", hidden), ("car", TEN), ("person", top))
    summary = roaddata.save(dataset_of(scene), tmp_path / "out", "coco-panoptic")
    (record,) = read(tmp_path / "out/annotations/panoptic_train.json")["annotations"]
    found = [(s["category_id"], s["area"], s["bbox"]) for s in record["segments_info"]]
    assert found == [(1, 50, [10, 10, 5, 10]), (2, 100, [15, 10, 10, 10])]
    ids = written_ids(tmp_path / "out/annotations/panoptic_train/0.png")
    assert ((ids == record["segments_info"][0]["id"]) == (TEN & ~top)).all()
    assert summary.dropped == {"no visible pixel": 1}


def test_panoptic_stuff_in_pieces_is_one_segment(run, tmp_path):
    segments = [{"id": i, "category_id": 9, "iscrowd": 1} for i in (1, 2)]
    source = panoptic(tmp_path / "in", TEN + 2 * block(30, 30, 40, 40), segments)
    run("convert", "coco-panoptic", source, tmp_path / "out", "--to", "coco-panoptic")
    (record,) = read(tmp_path / "out/annotations/panoptic_val.json")["annotations"]
    assert [(s["area"], s["iscrowd"]) for s in record["segments_info"]] == [(200, 0)]


def test_panoptic_ids_stay_apart_past_1000_objects_and_with_two_crowds(tmp_path):
    dots = [block(i % 64, i // 64, i % 64 + 1, i // 64 + 1) for i in range(1200)]
    found = [("car", dot, i < 2) for i, dot in enumerate(dots[:1100])]
    scene = scene_of(*found, *(("person", dot) for dot in dots[1100:]))
    roaddata.save(dataset_of(scene), tmp_path / "out", "coco-panoptic")
    assert sorted(objects(roaddata.load(tmp_path / "out")[0])) == sorted(objects(scene))
