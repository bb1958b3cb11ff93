import json
import statistics

import cv2
import numpy as np
import onnxruntime
import pytest

import roaddata
from roaddata.training import checkpoint
from roaddata.training.pixels import paste_mask
from tests.models.scenes import iou


@pytest.mark.parametrize("model", ["soloa", "debrismask", "dualpath"])
def test_onnx_runtime_gives_the_predictors_results_at_any_size(
    run, trained, street_folder, tmp_path, model
):
    run("export", trained(model), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    predictor, photo = roaddata.Predictor(trained(model)), roaddata.load(street_folder)[0].pixels
    compared = 0
    for pixels in (
        photo,
        cv2.resize(photo, (171, 133)),
        photo[:, 150:310].copy(),
        photo[:40, :40] * 0,
    ):
        expected, outputs = predictor(pixels), session.run(None, {"photo": pixels})
        if model == "dualpath":
            assert classes == list(expected.semantic.legend.values())
            assert (outputs[0] == expected.semantic.values).mean() > 0.98
            compared += 1
            continue
        labels, _, masks, extents = outputs
        found = [
            paste_mask(*pair, pixels.shape[:2]).array() for pair in zip(masks, extents, strict=True)
        ]
        pairs = [(mask, classes[i]) for mask, i in zip(found, labels, strict=True)]
        best = [
            max(
                iou(mask, instance.shape.array()) * (name == instance.label) for mask, name in pairs
            )
            for instance in expected.objects[:5]
        ]
        if best:  # not all: the two resize with other rounding, which can turn a tie in NMS
            assert statistics.median(best) > 0.9
            compared += 1
    assert compared >= 2


@pytest.mark.parametrize("model", ["soloa", "debrismask"])
def test_an_export_may_find_nothing(trained, tmp_path, model):
    at, tensors = checkpoint.load(trained(model) / "weights.safetensors")
    at.plan.settings["score_threshold"] = 1.0
    checkpoint.save(tmp_path / "strict.safetensors", at, tensors)
    roaddata.export(tmp_path / "strict.safetensors", tmp_path / "strict.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "strict.onnx")
    outputs = session.run(None, {"photo": np.zeros((50, 70, 3), np.uint8)})
    assert list(map(len, outputs)) == [0] * 4


def test_export_refuses_what_it_cannot_do(run, trained, tmp_path):
    assert "these can: solov2" in run.error("export", trained("maskrcnn"), tmp_path / "a.onnx")
    (tmp_path / "mine.onnx").write_text("mine")
    assert "exists" in run.error("export", trained("soloa"), tmp_path / "mine.onnx", "--overwrite")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
