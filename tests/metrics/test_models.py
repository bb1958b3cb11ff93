"""Scoring a predictor, and the datasets that its predictions are saved as."""

import json
import weakref
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import roaddata
from roaddata import Dataset, Frame, Instance, Mask, RoadDataError, Scene
from roaddata.core.classes import CLASS_SETS
from roaddata.core.images import LabelMap
from roaddata.metrics.figures import TITLES
from roaddata.metrics.panoptic import match_counts, pq_scores
from roaddata.metrics.semantic import confusion, iou_scores, overlap_counts
from roaddata.training.evaluation import score_model

ALL, THINGS = CLASS_SETS["all"], CLASS_SETS["things"]


@dataclass(frozen=True)
class Predicted(Scene):
    panoptic: Scene | None = None


class Oracle:
    """A predictor that knows the truth, and moves it `shift` pixels to the right."""

    max_detections = 100

    def __init__(self, dataset, classes, semantic_classes, shift=0):
        self.model = SimpleNamespace(classes=classes, semantic_classes=semantic_classes)
        self.truth = {scene.photo.path: scene for scene in dataset}
        self.shift, self.maps, self.most_maps = shift, [], 0

    def stream(self, photos):
        for photo in photos:
            self.most_maps = max(self.most_maps, sum(ref() is not None for ref in self.maps))
            yield self.predict(self.truth[photo.path])

    def predict(self, truth):
        classes, semantic = self.model.classes, None
        objects = [
            Instance.of(o.label, mask, score=0.3 + i % 7 / 10, attributes={"box_score": 1 - i / 50})
            for i, o in enumerate(truth.objects)
            if o.label in classes and not o.crowd
            for mask in [Mask.from_array(np.roll(o.shape.array(), self.shift, 1))]
        ]
        if names := self.model.semantic_classes:
            values = np.roll(truth.semantic.indices(names), self.shift, 1)
            semantic = LabelMap.from_array(values, dict(enumerate(names)))
            self.maps.append(weakref.ref(values))
        fused = Scene(truth.size_hw, objects, truth.photo, semantic) if classes and names else None
        return Predicted(truth.size_hw, objects, truth.photo, semantic, panoptic=fused)


@pytest.fixture(scope="module")
def val(street_folder):
    return roaddata.load(street_folder).split("val")


@pytest.mark.parametrize(
    ("classes", "semantic", "defined"),
    [
        (THINGS, (), {"mask_ap", "box_ap"}),
        ((), ALL, {"miou"}),
        (THINGS, ALL, {"mask_ap", "box_ap", "miou", "pq"}),
        (("car",), ("road", "person", "car"), {"mask_ap", "box_ap", "miou", "pq"}),
    ],
)
def test_the_truth_scores_100_in_what_the_model_predicts(val, classes, semantic, defined):
    scores = score_model(Oracle(val, classes, semantic), val)
    for key in ("mask_ap", "box_ap", "miou", "pq"):
        assert scores[key] == (pytest.approx(100) if key in defined else None)
    assert set(scores["per_class"]) == {*classes, *semantic}
    assert TITLES.keys() <= json.loads(json.dumps(scores, allow_nan=False)).keys()
    assert ("class 'sky' is not scored: it is not predicted" in scores["notes"]) == (
        len(semantic) == 3
    )


def test_predicted_maps_are_not_kept(street_folder):
    train = roaddata.load(street_folder).split("train")
    oracle = Oracle(train, THINGS, ALL)
    score_model(oracle, train)
    assert len(oracle.maps) == 8
    assert oracle.most_maps <= 2


def test_details(val):
    scores = score_model(Oracle(val, THINGS, ALL, shift=2), val, details=True)
    details = scores["details"]
    assert np.mean(details["precision_recall"]["car"]) == pytest.approx(
        scores["per_class"]["car"]["mask_ap50"], abs=0.01
    )
    pixels = sum((scene.semantic.indices(ALL) != 255).sum() for scene in val)
    assert np.sum(details["confusion"]["pixels"]) == pixels
    alone = replace(val, frames=val.frames[1:2])
    own = score_model(Oracle(val, THINGS, ALL, shift=2), alone)["pq"]
    assert details["frames"][1] == {"name": val.frames[1].name, "score": pytest.approx(own)}


def test_box_scores_rank_boxes_and_scores_rank_masks(val):
    class Doubtful(Oracle):
        def predict(self, truth):
            scene = super().predict(truth)
            corner = Mask.from_array(np.ones((9, 9)), truth.size_hw)
            false = Instance.of("car", corner, score=1.0, attributes={"box_score": 0.0})
            return replace(scene, objects=[false, *scene.objects])

    scores = score_model(Doubtful(val, ("car",), ()), val)
    assert scores["mask_ap"] < 95
    assert [scores[k] for k in ("box_ap", "detection_rate", "detection_precision")] == [100] * 3


@pytest.mark.parametrize(
    ("to", "keys"),
    [
        ("coco", ["mask_ap", "mask_ar", "box_ap", "box_ap_small", "detection_rate", "miou"]),
        ("coco-panoptic", ["pq", "sq", "rq_things"]),
        ("masks", ["miou"]),
    ],
)
def test_saved_predictions_score_as_the_predictor_does(val, street_folder, tmp_path, to, keys):
    oracle = Oracle(val, THINGS, ALL, shift=2)
    expected = score_model(oracle, val)
    frames = [
        Frame(frame.name.rpartition("/")[2], "train", partial(oracle.predict, frame.load()))
        for frame in reversed(val.frames)
    ]
    roaddata.save(
        Dataset(frames, THINGS, ALL, dict(enumerate(ALL))), tmp_path / "out", to, workers=1
    )
    for path in (tmp_path / "out", *(tmp_path / "out").glob("annotations/*.json")):
        scores = roaddata.evaluate(path, street_folder)
        for key in keys:
            assert 0 < scores[key] == pytest.approx(expected[key])
        assert scores[keys[0]] < 99


def test_objects_without_scores_get_no_ap(street_coco, street_folder):
    scores = roaddata.evaluate(street_coco, street_folder)
    assert (scores["mask_ap"], scores["miou"]) == (None, 100)
    assert "AP is left out: the objects have no scores" in scores["notes"]


def test_classes_are_matched_by_name_in_any_case(val):
    shouted = roaddata.load(val, rename={"car": "CAR"})
    assert score_model(Oracle(val, ("car",), ("road", "car")), shouted)["pq_things"] == 100
    with pytest.raises(RoadDataError, match="none of the classes boat"):
        score_model(Oracle(val, ("boat",), ()), val)


def test_truth_of_another_kind_is_refused(val):
    boxes_only = replace(val, semantic_classes=(), legend={})
    with pytest.raises(RoadDataError, match="no semantic maps"):
        score_model(Oracle(val, (), ALL), boxes_only)
    assert score_model(Oracle(val, THINGS, ALL), boxes_only)["pq"] is None


def test_unlabelled_frames_are_not_negatives(val):
    unlabelled = val.then(partial(replace, labelled=False, objects=()))
    mixed = replace(val, frames=[*val.frames[:3], unlabelled.frames[3]])
    scores = score_model(Oracle(val, THINGS, ()), mixed)
    assert (scores["frames"], scores["mask_ap"]) == (3, pytest.approx(100))
    with pytest.raises(RoadDataError, match="no ground truth"):
        score_model(Oracle(val, THINGS, ()), unlabelled)


def strip(text):
    """One row of pixels: r is road, digits are cars, C and D crowds of cars, a dot void."""
    cells = np.array([list(text)])
    objects = [
        Instance.of("car", Mask.from_array(cells == key), crowd=key in "CD")
        for key in sorted(set(text) - set("r."))
    ]
    values = np.select([cells == "r", cells == "."], [0, 255], 1).astype(np.uint8)
    return Scene(cells.shape, objects, semantic=LabelMap.from_array(values, {0: "road", 1: "car"}))


@pytest.mark.parametrize(
    ("truth", "predicted", "cars"),
    [
        ("1111rr", "11rrrr", [0, 0, 1, 1]),  # an IoU of one half is no match
        ("1111rr", "111rrr", [0.75, 1, 0, 0]),
        ("11....", "111111", [1, 1, 0, 0]),  # void leaves the union
        ("CCCrrr", "1111rr", [0, 0, 0, 0]),  # a crowd is neither matched nor missed
        ("CD.rrr", "11111r", [0, 0, 0, 0]),  # void and every crowd excuse together
        ("CC.rrr", "111111", [0, 0, 1, 0]),  # half is not enough
    ],
)
def test_pq_by_hand(truth, predicted, cars):
    assert (
        match_counts(strip(truth), strip(predicted), ("road", "car"), {"car"})[1].tolist() == cars
    )


def test_pq_is_null_without_things_and_later_objects_lie_on_top():
    counts = match_counts(strip("rrrr"), strip("rrr."), ("road", "car"), {"car"})
    scores = pq_scores(counts, ("road", "car"), {"car"})
    assert (scores["pq"], scores["pq_stuff"], scores["pq_things"]) == (75, 75, None)
    below = strip("1111").objects[0]
    truth = replace(strip("1122"), objects=[below, strip("1122").objects[1]])
    assert match_counts(truth, strip("1122"), ("car",), {"car"}).tolist() == [[2, 2, 0, 0]]


def test_miou_by_hand():
    classes = "road", "car", "absent"
    pixels = confusion(strip("rrrr11..").semantic, strip("rr.111r1").semantic, classes)
    assert pixels.tolist() == [[2, 1, 0, 1], [0, 2, 0, 0], [0, 0, 0, 0]]
    scores = iou_scores(overlap_counts(pixels), classes)
    assert scores["miou"] == pytest.approx(100 * (2 / 4 + 2 / 3) / 2)
    assert scores["per_class"]["absent"] == {"iou": None}
