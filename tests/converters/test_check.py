import pytest

import roaddata
from tests.converters.files import annotation, block, coco, labelme, picture, put, rle, shape

OTHER = {"id": 2, "segmentation": [[30, 30, 40, 30, 40, 40]], "bbox": [30, 30, 10, 10]}


def kinds(report):
    return {finding["kind"]: (finding["level"], finding["count"]) for finding in report["findings"]}


def test_a_sound_set_passes_with_counts_per_class_size_and_split(run, tmp_path):
    large = annotation(**OTHER, area=33**2)
    coco(tmp_path, [annotation(), large], (1, 2))
    coco(tmp_path, [annotation(area=97**2), annotation(**OTHER, iscrowd=1)], split="val", seed=9)
    report = run.json("check", tmp_path)
    assert (report["ok"], report["findings"]) == (True, [])
    assert report["splits"] == {
        "train": {"frames": 2, "unlabelled": 0, "objects": 2, "crowds": 0},
        "val": {"frames": 1, "unlabelled": 0, "objects": 1, "crowds": 1},
    }
    assert report["classes"] == {"car": {"train": 2, "val": 1}}
    assert report["sizes"] == {"car": {"small": 1, "medium": 1, "large": 1}}
    assert "car          2    1      1       1      1" in run("check", tmp_path).stdout


@pytest.mark.parametrize(
    ("second", "classes", "kind", "level"),
    [
        ({"id": 1}, ["car"], "repeated_id", "error"),
        ({"segmentation": rle(block(0, 0, 0, 0))}, ["car"], "empty_object", "error"),
        ({"segmentation": [[70, 0, 90, 0, 90, 20]]}, ["car"], "empty_object", "error"),
        ({"segmentation": [], "bbox": [5, 5, 0, 0]}, ["car"], "empty_object", "error"),
        ({"segmentation": rle(block(10, 10, 20, 20))}, ["car"], "duplicate_object", "error"),
        ({"category_id": 2}, ["car", "Car "], "same_class", "error"),
        ({"image_id": 5}, ["car"], "bad_file", "error"),
        ({"segmentation": [[50, 0, 90, 0, 50, 20]]}, ["car"], "out_of_frame", "warning"),
        ({"segmentation": []}, ["car"], "box_only", "warning"),
        ({"category_id": 2}, ["stone", "stnoe"], "similar_class", "warning"),
    ],
)
def test_each_fault_is_found_alone(run, tmp_path, second, classes, kind, level):
    coco(tmp_path, [annotation(), annotation(**OTHER | second)], classes=classes)
    assert kinds(run.json("check", tmp_path, exit_code=int(level == "error"))) == {kind: (level, 1)}


def test_every_bad_photo_is_listed(run, tmp_path):
    photos = coco(tmp_path, [annotation()], range(1, 6)) / "images/train"
    (photos / "2.jpg").unlink()
    put(photos / "3.jpg", b"text")
    put(photos / "4.jpg", picture(size=(24, 32)))
    put(photos / "5.jpg", (photos / "5.jpg").read_bytes()[:-300])
    text = run("check", tmp_path, exit_code=1).stdout
    for line in (
        "2.jpg: No such",
        "3.jpg: not an image",
        "4.jpg: the image is 32x24",
        "5.jpg: the JPEG",
    ):
        assert line in text


def test_a_set_that_cannot_be_opened_still_gives_a_report(tmp_path):
    report = roaddata.check(coco(tmp_path, [annotation()], (1, 1)))
    assert not report.ok
    assert "image id 1 is used more than once" in report.findings[0].examples[0]


@pytest.mark.parametrize(
    ("records", "kind"), [([annotation(iscrowd=1)], "all_crowds"), ([], "no_objects")]
)
def test_a_set_with_nothing_to_train_on_fails(run, tmp_path, records, kind):
    assert kinds(run.json("check", coco(tmp_path, records), exit_code=1)) == {kind: ("error", 1)}


def test_leaks_and_missing_classes_are_warnings(run, tmp_path):
    labelme(tmp_path, [shape(), shape("box")], "train/a")
    labelme(tmp_path, [shape()], "val/copy")
    labelme(tmp_path, [shape()], "val/darker", picture() // 2)
    labelme(tmp_path, [shape()], "train/gate_f000001", picture(1))
    labelme(tmp_path, [shape()], "val/gate_f000002", picture(2))
    assert {f["kind"]: f["examples"] for f in run.json("check", tmp_path)["findings"]} == {
        "missing_class": ["box is not in val"],
        "leak": ["val/copy.jpg is a copy of train/a.jpg", "val/darker.jpg looks like train/a.jpg"],
        "shared_video": ["gate_f* changes split at 1 of 1 steps"],
    }


def test_published_sets_pass_and_their_leaks_are_found(real):
    ssdd, camvid = (roaddata.check(real / name, workers=1) for name in ("ssdd", "camvid"))
    assert ssdd.ok
    assert camvid.ok
    assert "val/000001.jpg is a copy of train/000093.jpg" in ssdd.findings[0].examples
    assert [example[:6] for example in camvid.findings[0].examples] == ["0001TP", "0016E5"]
