"""Any source to any target, other people's readers, and files as people save them again."""

import itertools
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from cityscapesscripts.evaluation.instances2dict import instances2dict
from pycocotools.coco import COCO
from scipy import ndimage

import roaddata
from roaddata.converters.formats import TARGETS
from tests.converters import files
from tests.converters.files import block, dataset_of, key, objects, put, read, scene_of

CROWDLESS = ("voc", "yolo")


def ragged(seed):
    """Objects with holes, specks and several parts, some at the frame's edge, and one crowd."""
    rng = np.random.default_rng(seed)
    size = tuple(rng.integers(20, 70, 2).tolist())
    ids = ndimage.gaussian_filter(rng.random((6, *size)), (0, 3, 3)).argmax(axis=0)
    specks = rng.random(size) < 0.04
    ids[specks] = rng.integers(0, 6, specks.sum())
    labels = rng.choice(["car", "person"], 6).tolist()
    found = [(labels[i], ids == i, i == 5) for i in range(1, 6) if (ids == i).any()]
    return scene_of(*found, seed=seed, size=size)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(TARGETS, repeat=2)))
def test_ragged_masks_pass_through_every_pair_of_formats(tmp_path, first, second):
    start = 10 * list(itertools.product(TARGETS, repeat=2)).index((first, second))
    scenes = [*map(ragged, range(start, start + 4)), scene_of()]
    dataset = dataset_of(*scenes)
    for step, to in enumerate((first, second)):
        summary = roaddata.save(dataset, tmp_path / str(step), to, workers=1)
        assert summary.objects_in == summary.objects + summary.crowds + sum(
            summary.dropped.values()
        )
        dataset = roaddata.load(tmp_path / str(step), workers=1)
        assert dataset.format == to
    crowds = not {first, second} & {*CROWDLESS}
    for before, after in zip(scenes, dataset, strict=True):
        assert sorted(objects(after)) == sorted(o for o in objects(before) if crowds or not o[2])
        assert (after.pixels == before.pixels).all()


@pytest.mark.parametrize("to", [to for to in TARGETS if to != "cityscapes"])
def test_classes_splits_names_and_origins_survive(tmp_path, to):
    classes = ("zebra crossing", "未用", "Pédale")
    dataset = dataset_of(*[scene_of(("Pédale", block(1, 1, 5, 5)))] * 3, classes=classes)
    frames = [
        replace(frame, name=f"路 é.{i}.png", split=split, source=f"camera {i}", licence="CC0")
        for i, (frame, split) in enumerate(
            zip(dataset.frames, ("train", "val", "night"), strict=True)
        )
    ]
    roaddata.save(replace(dataset, frames=frames), tmp_path / "out", to)
    back = roaddata.load(tmp_path / "out")
    assert back.classes == classes
    assert [(f.stem, f.split, f.source, f.licence) for f in back.frames] == [
        (f.stem, f.split, f.source, f.licence) for f in frames
    ]


@pytest.mark.parametrize("to", TARGETS)
def test_a_frame_without_ground_truth_never_becomes_an_empty_one(tmp_path, to):
    dataset = dataset_of(scene_of(("car", block(1, 1, 5, 5))), scene_of(labelled=False))
    roaddata.save(dataset, tmp_path / "out", to)
    assert [len(s.objects) for s in roaddata.load(tmp_path / "out") if s.labelled] == [1]


@pytest.mark.parametrize("to", TARGETS)
def test_boxes_are_kept_or_reported(run, tmp_path, to):
    source = files.coco(tmp_path / "in", [files.annotation(segmentation=[])])
    summary = run.json("convert", "coco", source, tmp_path / "out", "--to", to)
    if to in ("coco", "labelme", "voc", "yolo"):
        (found,) = roaddata.load(tmp_path / "out")[0].objects
        assert (found.shape, found.box_xywh) == (None, pytest.approx((10, 10, 10, 10), abs=1e-3))
    else:
        assert summary["dropped"] == {"a box without a mask": 1}


def test_torchvision_reads_our_coco_and_voc(run, street_folder, tmp_path):
    from torchvision import datasets

    truth = roaddata.load(street_folder, classes="five").split("val")
    root = tmp_path / "VOCdevkit/VOC2012"
    run("convert", "cityscapes", street_folder, root, "--to", "voc", "--classes", "five")
    run("convert", "cityscapes", street_folder, tmp_path / "coco")
    index = tmp_path / "coco/annotations/instances_val.json"
    coco = datasets.wrap_dataset_for_transforms_v2(
        datasets.CocoDetection(tmp_path / "coco/images/val", index), target_keys=["masks", "labels"]
    )
    segmentation = datasets.VOCSegmentation(tmp_path, image_set="val")
    detection = datasets.VOCDetection(tmp_path, image_set="val")
    assert len(coco) == len(segmentation) == len(detection) == len(truth) == 4
    for i, scene in enumerate(truth):
        photo, target = coco[i]
        assert (np.array(photo) == scene.pixels).all()
        assert (target["masks"].numpy() == [mask.array() for mask in scene.masks()]).all()
        assert [truth.classes[n - 1] for n in target["labels"]] == [o.label for o in scene.objects]
        photo, classes = segmentation[i]
        assert (np.array(photo) == scene.pixels).all()
        assert ((np.array(classes) == 3) == (scene.semantic.values == 26)).all()
        names = [entry["name"] for entry in detection[i][1]["annotation"]["object"]]
        assert names == [o.label for o in scene.objects if not o.crowd]


def test_cityscapesscripts_reads_our_cityscapes(tmp_path):
    scene = ragged(0)
    roaddata.save(dataset_of(scene), tmp_path / "out", "cityscapes")
    (path,) = (tmp_path / "out/gtFine").glob("train/*/*_gtFine_instanceIds.png")
    (theirs,) = instances2dict([str(path)]).values()
    found = [(n, i["pixelCount"], i["instID"] < 1000) for n in ("car", "person") for i in theirs[n]]
    assert sorted(found) == sorted((o.label, o.area, o.crowd) for o in scene.objects)


def reordered(value):
    if isinstance(value, dict):
        return {name: reordered(value[name]) for name in reversed(value)}
    return [reordered(item) for item in value] if isinstance(value, list) else value


def as_floats(text, suffix):
    if suffix == ".json":
        return json.dumps(json.loads(text, parse_int=float))
    return re.sub(r"(?m)(^|>)(\d+)(?=[ <])", r"\1\2.0", text)


RESAVINGS = {
    "BOM": lambda text, _: "\ufeff" + text,
    "CRLF": lambda text, _: text.replace("\n", "\r\n"),
    "blank lines": lambda text, _: "\n" + text.replace("\n", "\n\n") + "\n  \n",
    "BOM and blank line": lambda text, _: "\ufeff\n" + text,
    "trailing spaces": lambda text, _: text.replace("\n", " \n"),
    "numbers as 1.0": as_floats,
    "key order": lambda text, end: (
        json.dumps(reordered(json.loads(text))) if end == ".json" else text
    ),
    "upper-case extensions": lambda text, _: text,
}


@pytest.mark.parametrize("change", RESAVINGS)
@pytest.mark.parametrize("format", ["labelme", "coco", "voc", "yolo"])
def test_ordinary_resavings_give_the_same_result(tmp_path, format, change):
    scenes = [ragged(1), scene_of(("person", block(3, 3, 9, 9)))]
    roaddata.save(dataset_of(*scenes), tmp_path / "clean", format, masks="polygons", images="copy")
    (tmp_path / "clean/roaddata.json").unlink()
    folder = shutil.copytree(tmp_path / "clean", tmp_path / "données d'été [1]")
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        if path.suffix in (".json", ".xml", ".txt", ".yaml"):
            text = path.read_text("utf-8")
            text = '<?xml version="1.0" encoding="utf-8"?>\n' * (path.suffix == ".xml") + text
            put(path, RESAVINGS[change](text, path.suffix))
        if change == "upper-case extensions":
            path.rename(path.with_suffix(path.suffix.upper()))
    clean, resaved = roaddata.load(tmp_path / "clean"), roaddata.load(folder)
    assert (resaved.format, resaved.classes, resaved.splits) == (
        format,
        clean.classes,
        clean.splits,
    )
    assert [objects(scene) for scene in resaved] == [objects(scene) for scene in clean]
    assert [scene.photo.data for scene in resaved] == [scene.photo.data for scene in clean]


@pytest.mark.parametrize(
    ("path", "format", "frames", "count"),
    [
        ("cityscapes", "cityscapes", 18, 340),
        ("camvid", "camvid", 701, 0),
        ("camvid-colour", "camvid", 3, 0),
        ("ssdd", "coco", 542, 1215),
        ("potholes", "yolo", 180, 511),
        ("coco", "coco", 50, 382),
        ("voc", "voc", 44, 115),
        ("answer-keys/cocoapi", "coco", 100, 839),
        ("answer-keys/panopticapi/sample_data", "coco-panoptic", 2, 43),
        ("labelme/wkentaro-instance-v4", "labelme", 3, 12),
        ("labelme/wkentaro-instance-v4/data_dataset_coco", "coco", 3, 12),
        ("labelme/wkentaro-instance-v4/data_dataset_voc", "voc", 3, 12),
    ],
)
def test_real_datasets_lose_no_object(real, tmp_path, path, format, frames, count):
    dataset = replace(roaddata.load(real / path, workers=1), classes_chosen=True)
    summary = roaddata.save(dataset, tmp_path / "out", workers=1)
    assert (dataset.format, summary.frames, summary.dropped) == (format, frames, {})
    assert sum(len(scene.objects) for scene in roaddata.load(tmp_path / "out")) == count


def test_real_labelme_files_lose_no_shape_that_has_an_area(real, run, tmp_path):
    arguments = "convert", "labelme", real / "labelme", tmp_path / "out"
    error = run.error(*arguments)
    assert "1 bad file" in error
    assert "ship1_copy.json: not a labelme file" in error
    summary, wanted = run.json(*arguments, "--skip-bad"), 0
    for path in (real / "labelme").rglob("*.json"):
        shapes = read(path).get("shapes", []) * (path.stem != "ship1_copy")
        wanted += len(
            {
                (
                    s["label"],
                    i
                    if s.get("group_id") is None and "-" not in s["label"]
                    else str(s.get("group_id")),
                )
                for i, s in enumerate(shapes)
                if s.get("shape_type") not in ("point", "line", "linestrip")
                and s["label"] != "__ignore__"
            }
        )
    assert summary["objects"] == wanted == 104
    assert all("has no area" in cause for cause in summary["dropped"])


def test_real_panoptic_equals_its_detection_form(real):
    folder = real / "answer-keys/panopticapi/sample_data"
    dataset, oracle = roaddata.load(folder), COCO(folder / "panoptic_coco_detection_format.json")
    for frame in dataset.frames:
        records = [(oracle.cats[a["category_id"]], a) for a in oracle.imgToAnns[frame.id]]
        things = [
            key(c["name"], oracle.annToMask(a), bool(a["iscrowd"]))
            for c, a in records
            if c["name"] in dataset.classes
        ]
        assert sorted(objects(frame.load())) == sorted(things)


def test_real_camvid_colours_group_into_segnet_s_classes(real):
    index = {frame.stem: frame for frame in roaddata.load(real / "camvid").frames}
    dataset = roaddata.load(real / "camvid-colour")
    for frame in dataset.frames:
        ours, theirs = (
            f.load().semantic.indices(dataset.semantic_classes) for f in (frame, index[frame.stem])
        )
        assert (ours[1::2, 1::2] == theirs).mean() > 0.97


@pytest.mark.parametrize("to", ["labelme", "yolo", "voc", "coco-panoptic", "masks"])
def test_real_cityscapes_objects_come_back_pixel_for_pixel(real, tmp_path, to):
    dataset = roaddata.load(real / "cityscapes", classes="all")
    roaddata.save(dataset, tmp_path / "out", to, workers=1)
    before, after = (
        [sorted(o for o in objects(s) if not (o[2] and to in CROWDLESS)) for s in own if s.labelled]
        for own in (dataset, roaddata.load(tmp_path / "out"))
    )
    assert sorted(after) == sorted(before)
    assert sum(not crowd for scene in after for *_, crowd in scene) == 330
