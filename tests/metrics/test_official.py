"""PQ, mIoU and the Cityscapes AP against cityscapesscripts, and each form of prediction files."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import roaddata
from benchmarks import official_scores as official
from benchmarks.official_scores import largest_gap
from roaddata.core.classes import CITYSCAPES


def _write_truth(folder, maps):
    (folder / "gtFine/val/town").mkdir(parents=True)
    for i, ids in enumerate(maps):
        base = folder / f"gtFine/val/town/town_000000_{i:06}_gtFine"
        labels = np.where(ids >= 1000, ids // 1000, ids).astype(np.uint8)
        Image.fromarray(ids).save(f"{base}_instanceIds.png")
        Image.fromarray(labels).save(f"{base}_labelIds.png")


def _patchwork(seed):
    """Rectangles of stuff, void, crowds, caravans and objects, many near the 100-pixel limit."""
    rng = np.random.default_rng(seed)
    ids = np.full((64, 96), 7, np.uint16)
    for number in range(40 * (seed > 0)):  # the first frame has no object
        value = rng.choice([0, 4, 11, 21, 24, 26, 29, 24000, 24000, 26000, 26000, 29000, 33000])
        (y, x), (height, width) = rng.integers(-5, ids.shape).clip(0), rng.integers(5, 24, 2)
        ids[y : y + height, x : x + width] = value + number * (value >= 1000)
    return ids


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("official")
    _write_truth(root / "truth", map(_patchwork, range(12)))
    official.write_predictions(root / "truth", root / "found", duplicates=3)
    return root / "truth", root / "found"


@pytest.fixture
def own(made, tmp_path):
    """A copy of the predictions that a test may spoil."""
    return made[0], shutil.copytree(made[1], tmp_path / "found")


@pytest.fixture(scope="module", params=["made", "real"])
def case(request, tmp_path_factory):
    if request.param == "made":
        return request.getfixturevalue("made")
    root = tmp_path_factory.mktemp("real")
    for path in official.truth_files(request.getfixturevalue("real") / "cityscapes")[:2]:
        (root / "truth/gtFine/val/city").mkdir(parents=True, exist_ok=True)
        for file in (path, str(path).replace("_instanceIds", "_labelIds")):
            shutil.copy(file, root / "truth/gtFine/val/city")
    official.write_predictions(root / "truth", root / "found")
    return root / "truth", root / "found"


def test_miou_equals_the_official_script(case):
    truth, found = case
    expected = official.official_miou(truth, found)
    assert 5 < expected["miou"] < 95
    assert largest_gap(roaddata.evaluate(found / "semantic", truth, workers=1), expected) < 1e-9


def test_pq_equals_the_official_script(case):
    truth, found = case
    official.write_panoptic_truth(truth, found)
    expected = official.official_pq(truth, found)
    assert 5 < expected["pq"] < 95
    for data in (truth, found / "cityscapes_panoptic_val.json"):
        scores = roaddata.evaluate(found / "panoptic.json", data, workers=1)
        assert largest_gap(scores, expected) < 1e-9


def test_ap_equals_the_official_script(case):
    truth, found = case
    expected = official.official_ap(truth, found)
    assert 5 < expected["mask_ap"] < 95
    lists = roaddata.evaluate(found / "lists", truth, workers=1)
    results = roaddata.evaluate(found / "results.json", truth, protocol="cityscapes", workers=1)
    assert largest_gap(lists, expected) < 1e-9
    assert largest_gap(results, expected) < 1e-9
    assert (lists["protocol"], lists["box_ap"]) == ("cityscapes", None)


def test_each_score_is_named_in_the_output(made, run):
    truth, found = made
    titles = "COCO AP", "Cityscapes AP", "Detection", "Panoptic quality", "mIoU"
    for name, expected in {
        "results.json": ["COCO AP", "Detection"],
        "lists": ["Cityscapes AP", "Detection"],
        "panoptic.json": ["Panoptic quality"],
        "semantic": ["mIoU"],
    }.items():
        text = run("eval", found / name, truth).stdout
        assert [title for title in titles if title in text] == expected


def test_lists_and_results_agree_under_coco_ap(made):
    truth, found = made
    lists = roaddata.evaluate(found / "lists", truth, protocol="coco")
    results = roaddata.evaluate(found / "results.json", truth)
    assert lists["mask_ap"] == results["mask_ap"] > 0
    assert list(results["per_class"]) == ["person", "rider", "car", "truck", "bus"]
    assert any("id 33" in note for note in results["notes"])


def test_train_ids_are_never_taken_for_label_ids(own, run):
    truth, found = own
    expected = run.json("eval", found / "semantic", truth)["miou"]
    train_ids = np.array([label.trainId for label in CITYSCAPES], np.uint8)
    for path in (found / "semantic").iterdir():
        Image.fromarray(train_ids[np.asarray(Image.open(path))]).save(path)
    for classes in ("all", "road,car"):
        assert "--values" in run.error("eval", found / "semantic", truth, "--classes", classes)
    assert run.json("eval", found / "semantic", truth, "--values", "index")["miou"] == expected


def test_every_bad_label_image_is_listed(own, run):
    truth, found = own
    files = sorted((found / "semantic").iterdir())
    files[1].unlink()
    Image.new("L", (5, 5)).save(files[2])
    files[3].write_bytes(files[3].read_bytes()[:80])
    shutil.copy(files[4], files[4].with_name(files[4].name.replace("_pred", "_other")))
    Image.new("RGB", (96, 64), (1, 2, 3)).save(files[5])
    message = run.error("eval", found / "semantic", truth)
    for part in ("5 bad", "no prediction for town/town_000000_000001", "5x5", "2 pred", "colours"):
        assert part in message
    assert files[3].name in message


def test_a_folder_for_other_frames_is_one_error(made, run, tmp_path):
    Image.new("L", (96, 64)).save(tmp_path / "other.png")
    assert "holds no prediction for the val split" in run.error("eval", tmp_path, made[0])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mask.png 26", "line 1: expected"),
        ("../panoptic.json 26 0.5", "is outside"),
        ("missing.png 26 0.5", "missing.png"),
        ("mask.png 99 0.5", "not a Cityscapes label id"),
        ("mask.png 26 nan", "score is nan"),
    ],
)
def test_bad_lists(own, run, line, cause):
    truth, found = own
    next((found / "lists").glob("*.txt")).write_text(line)
    assert cause in run.error("eval", found / "lists", truth)


def test_lists_saved_on_windows(own):
    truth, found = own
    expected = roaddata.evaluate(found / "lists", truth)
    for path in (found / "lists").glob("*.txt"):
        path.write_text(path.read_text().replace("/", "\\") + "\n", "utf-8-sig", newline="\r\n")
    for i, path in enumerate(sorted((found / "lists/masks").iterdir())[:40]):
        Image.open(path).convert(("1", "RGB", "P", "RGBA")[i % 4]).save(path)
    assert roaddata.evaluate(found / "lists", truth) == expected


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda own: own[1]["segments_info"].pop(), "the PNG but not in"),
        (
            lambda own: own[1]["segments_info"].append({"id": 5, "category_id": 7}),
            "but not in the PNG",
        ),
        (lambda own: own[1]["segments_info"][0].update(category_id=2), "has id 2"),
        (lambda own: own.pop(), "no prediction for town/town_000000_000011"),
    ],
)
def test_bad_panoptic_files(own, run, spoil, cause):
    truth, found = own
    file = json.loads((found / "panoptic.json").read_bytes())
    spoil(file["annotations"])
    (found / "panoptic.json").write_text(json.dumps(file))
    assert cause in run.error("eval", found / "panoptic.json", truth)


def test_true_areas_are_recounted(own):
    truth, found = own
    official.write_panoptic_truth(truth, found)
    index = found / "cityscapes_panoptic_val.json"
    expected, file = (
        roaddata.evaluate(found / "panoptic.json", index),
        json.loads(index.read_bytes()),
    )
    for annotation in file["annotations"]:
        for segment in annotation["segments_info"]:
            segment["area"] *= 2
    index.write_text(json.dumps(file))
    assert roaddata.evaluate(found / "panoptic.json", index)["pq"] == expected["pq"]


def test_workers_change_nothing(made, monkeypatch):
    truth, found = made
    monkeypatch.setattr("roaddata.core.parallel._WORTH_A_POOL_SECONDS", 0)
    for name in ("results.json", "lists", "panoptic.json", "semantic"):
        one, two = (roaddata.evaluate(found / name, truth, workers=n) for n in (1, 2))
        assert one == two
