"""COCO AP against cocoapi's published scores and pycocotools, and pycocotools' traps."""

import contextlib
import copy
import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import roaddata
from roaddata import Mask, RoadDataError

SIZE = 200, 300
KEYS = "ap ap50 ap75 ap_small ap_medium ap_large ar1 ar10 ar ar_small ar_medium ar_large".split()  # noqa: SIM905


def shape(x, y, width, height, image=1, category=1, **more):
    mask = Mask.from_array(np.ones((height, width)), SIZE, (x, y))
    where = {"image_id": image, "category_id": category, "bbox": list(mask.box)}
    return where | {"segmentation": mask.rle, "area": mask.area, "iscrowd": 0} | more


def truth_of(objects, images=1):
    return {
        "info": {},
        "images": [
            {"id": i + 1, "file_name": f"{i}.jpg", "height": SIZE[0], "width": SIZE[1]}
            for i in range(images)
        ],
        "categories": [{"id": i, "name": name} for i, name in ((1, "a"), (5, "b"), (9, "c"))],
        "annotations": [{"id": i + 1} | own for i, own in enumerate(objects)],
    }


@pytest.fixture
def score(tmp_path):
    def score(truth, results, **options):
        truth = truth if isinstance(truth, dict) else truth_of(truth)
        (tmp_path / "truth.json").write_text(json.dumps(truth))
        (tmp_path / "results.json").write_text(json.dumps(results))
        return roaddata.evaluate(tmp_path / "results.json", tmp_path / "truth.json", **options)

    return score


def pycocotools_scores(truth, results, kind):
    other = "bbox" if kind == "mask" else "segmentation"
    with contextlib.redirect_stdout(io.StringIO()):
        expected = COCO()
        expected.dataset = copy.deepcopy(truth)
        expected.createIndex()
        found = expected.loadRes([{k: v for k, v in r.items() if k != other} for r in results])
        evaluation = COCOeval(expected, found, "segm" if kind == "mask" else "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return {f"{kind}_{key}": 100 * value for key, value in zip(KEYS, evaluation.stats, strict=True)}


@pytest.mark.parametrize(("kind", "file", "start"), [("mask", "segm", 0), ("box", "bbox", 12)])
def test_the_24_published_scores(real, run, kind, file, start):
    folder = real / "answer-keys/cocoapi"
    published = re.findall(r"\] = (0\.\d+)", (folder / "val2014_fake_eval_res.txt").read_text())
    results = folder / f"instances_val2014_fake{file}100_results.json"
    scores = run.json("eval", results, folder / "instances_val2014_100.json")
    assert [f"{scores[f'{kind}_{key}'] / 100:.3f}" for key in KEYS] == published[start : start + 12]


@pytest.mark.parametrize("seed", range(4))
def test_equals_pycocotools_with_crowds_and_ties(score, seed):
    rng, objects, results = np.random.default_rng(seed), [], []
    for _ in range(150):
        box = np.array([*rng.integers(8, 150, 2), *rng.integers(10, rng.choice([30, 160]), 2)])
        where = int(rng.integers(1, 7)), int(rng.choice([1, 5]))
        objects.append(shape(*box, *where, iscrowd=int(rng.random() < 0.08)))
        for _ in range(rng.integers(4)):
            result = shape(*box + rng.integers(-4, 5, 4), *where, score=round(rng.random(), 1))
            result["bbox"][2] *= rng.uniform(0.9, 1.3)  # a detector's box is not its mask's
            results.append(result)
    truth = truth_of(objects, images=7)
    scores = score(truth, results)
    for kind in ("mask", "box"):
        expected = pycocotools_scores(truth, results, kind)
        assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert scores["per_class"]["c"]["mask_ap"] is None


def test_empty_results_score_zero(score):
    scores = score([shape(0, 0, 9, 9)], [])
    assert (scores["mask_ap"], scores["box_ap"], scores["detection_rate"]) == (0, 0, 0)
    assert scores["mask_ap_large"] is scores["detection_precision"] is None


@pytest.mark.parametrize("ids", [(0, 1), (7, 7), ("x", "y")])
def test_annotation_ids_do_not_matter(score, ids):
    objects = [shape(20 * i, 0, 9, 9, id=own, score=1) for i, own in enumerate(ids)]
    assert score(objects, objects)["mask_ap"] == pytest.approx(100)


def test_more_than_100_objects_in_a_frame(score):
    objects = [shape(i % 15 * 10, i // 15 * 10, 8, 8, score=1) for i in range(150)]
    capped = score(objects, objects)
    assert capped["mask_ar"] == pytest.approx(100 * 100 / 150)
    assert "a frame has 150 objects of one class; --max-detections is only 100" in capped["notes"]
    whole = score(objects, objects, max_detections=300)
    assert (whole["mask_ap"], whole["notes"]) == (pytest.approx(100), {})
    assert score(objects, objects, max_detections=3)["mask_ar"] == pytest.approx(2)


def test_ties_go_by_image_id_and_then_input_order(score):
    right, wrong = shape(0, 0, 9, 9, score=0.5), shape(50, 50, 9, 9, score=0.5)
    assert score([right], [right, wrong])["mask_ap"] == pytest.approx(100)
    assert score([right], [wrong, right])["mask_ap"] == pytest.approx(50)
    truth = truth_of([right], images=2)
    truth["images"].reverse()
    assert score(truth, [wrong | {"image_id": 2}, right])["mask_ap"] == pytest.approx(100)


def test_unknown_images_are_an_error_and_unknown_categories_a_note(score):
    one = shape(0, 0, 9, 9, score=1)
    with pytest.raises(RoadDataError, match=r"results.json: result 1: no image .* has id 4"):
        score([one], [one, one | {"image_id": 4}])
    scores = score([one], [one | {"category_id": 2}, one | {"category_id": "1", "image_id": "1"}])
    assert scores["mask_ap"] == pytest.approx(100)
    assert [("id 2" in note, count) for note, count in scores["notes"].items()] == [(True, 1)]


def test_a_box_does_not_set_the_size_band_of_its_mask(score):
    false = shape(50, 50, 9, 9, score=0.9, bbox=[0, 0, 200, 200])
    scores = score([shape(0, 0, 9, 9)], [false, shape(0, 0, 9, 9, score=0.5)])
    assert (scores["mask_ap_small"], scores["box_ap_small"]) == pytest.approx((50, 100))


def test_only_iscrowd_excuses(score):
    one, inside = shape(0, 0, 9, 9, score=0.5), shape(60, 60, 9, 9, score=0.9)
    crowd = score([one, shape(50, 50, 99, 99, iscrowd=1)], [one, inside])
    assert (crowd["mask_ap"], crowd["detection_precision"]) == pytest.approx((100, 100))
    assert score([one, shape(50, 50, 99, 99, ignore=1)], [one, inside])["mask_ap"] < 30


def test_every_form_of_mask(score):
    one = shape(10, 20, 30, 40, score=1)
    counts = Mask(SIZE, one["segmentation"]["counts"]).run_lengths().tolist()
    for form in ([[10, 20, 40, 20, 40, 60, 10, 60]], {"size": SIZE, "counts": counts}):
        result = {"image_id": 1, "category_id": 1, "score": 1, "segmentation": form}
        scores = score([one], [result])
        assert [scores[k] for k in ("mask_ap", "box_ap", "detection_rate")] == pytest.approx(
            [100] * 3
        )


def test_boxes_alone_have_no_mask_ap(score):
    result = {"image_id": 1, "category_id": 1, "score": 1, "bbox": [0, 0, 9, 9]}
    scores = score([shape(0, 0, 9, 9)], [result])
    assert (scores["mask_ap"], scores["box_ap"]) == (None, pytest.approx(100))
    with pytest.raises(RoadDataError, match="scores masks"):
        score([shape(0, 0, 9, 9)], [result], protocol="cityscapes")


def _rle(*counts):
    return {
        "size": SIZE,
        "counts": coco_mask.frPyObjects({"size": SIZE, "counts": counts}, *SIZE)["counts"].decode(),
    }


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"segmentation": _rle(5, 5, 100)}, "result 1: RLE runs cover 110 pixels"),
        ({"segmentation": _rle(5, 5, 60_000)}, "result 1: RLE runs cover 60,010 pixels"),
        ({"segmentation": _rle(5, 2**32 - 5, 60_000)}, "result 1: RLE runs cover"),
        ({"segmentation": {"size": SIZE, "counts": [5, 5]}}, "result 1: RLE runs cover 10 pixels"),
        ({"segmentation": {"size": SIZE, "counts": "é!~"}}, "result 1: RLE counts are not"),
        ({"segmentation": {"size": SIZE, "counts": ""}}, "result 1: RLE counts are not"),
        ({"segmentation": _rle(60_000) | {"size": [300, 200]}}, "result 1: RLE size"),
        ({"bbox": [5, 5, -2, 3]}, "result 1: bbox"),
        ({"bbox": [5, 5, 2]}, r"\[1\].bbox"),
        ({"score": None}, r"\[1\].score"),
        ({"score": float("nan")}, "malformed"),
        ({"score": "nan"}, "score"),
    ],
)
def test_bad_results_name_the_file_and_the_record(score, change, cause):
    one = shape(0, 0, 9, 9, score=1)
    with pytest.raises(RoadDataError, match=f"results.json: .*{cause}"):
        score([one], [one, one | change])


def test_the_detection_rate_is_one_to_one_and_confident(score):
    objects = [shape(30 * i, 0, 20, 20) for i in range(4)] + [shape(0, 50, 20, 20, category=5)]
    results = [
        shape(0, 0, 20, 20, score=0.9),
        shape(1, 0, 20, 20, score=0.8),  # a duplicate
        shape(30, 0, 20, 10, score=0.5),  # just enough of both
        shape(60, 0, 20, 20, score=0.49),
        shape(90, 0, 20, 9, score=0.9),  # too little overlap
        shape(0, 50, 20, 20, score=0.9),  # the wrong class
    ]
    scores = score(objects, results)
    assert (scores["detection_rate"], scores["detection_precision"]) == pytest.approx((40, 40))
    assert scores["per_class"]["a"]["detection_rate"] == 50


def test_scoring_files_does_not_import_torch(score, tmp_path):
    score([shape(0, 0, 9, 9)], [])
    code = (
        "import sys, roaddata; roaddata.evaluate(*sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    files = tmp_path / "results.json", tmp_path / "truth.json"
    subprocess.run([sys.executable, "-c", code, *files], check=True)
