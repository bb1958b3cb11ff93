"""The contract that the trainer relies on."""

import pytest
import torch

from roaddata.models import MODELS
from roaddata.training.device import autocast, choose_precision
from tests.models.scenes import batch_of, block, disc, scene_of
from tests.tiny import tiny_model

SIZE = (96, 128)
CARS = [disc(SIZE, 40, 50, 20), block(SIZE, 80, 30, 120, 80)]
CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
)
DETECTORS = ["solov2", "centermask", "maskrcnn", "upsnet"]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("content", ["objects", "nothing", "one crowd"])
def test_losses_are_finite_and_reach_every_weight(name, content):
    model = tiny_model(name)
    masks = {"objects": CARS, "nothing": [], "one crowd": [block(SIZE, 0, 0, 128, 96)]}[content]
    scene = scene_of(SIZE, masks, crowd=content == "one crowd")
    losses = model.loss(batch_of(model, scene, scene))
    assert {(loss.dtype, loss.shape) for loss in losses.values()} == {(torch.float32, ())}
    sum(losses.values()).backward()
    learnt = {n: p.grad for n, p in model.named_parameters() if p.requires_grad}
    assert [n for n, gradient in learnt.items() if gradient is None or gradient.isnan().any()] == []


@pytest.mark.parametrize("name", DETECTORS)
def test_a_crowd_is_not_trained_as_background(name):
    model, everything = tiny_model(name), block(SIZE, 0, 0, 128, 96)
    empty, crowd = (scene_of(SIZE, masks, crowd=True) for masks in ([], [everything]))
    assert model.loss(batch_of(model, empty))["category"] > 0
    assert model.loss(batch_of(model, crowd))["category"] == 0


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_mixed_precision_is_close_to_float32(name, device):
    device = torch.device(device)
    dtype = torch.bfloat16 if device.type == "cpu" else choose_precision(device)
    model = tiny_model(name).to(device)
    batch = batch_of(model, scene_of(SIZE, CARS), scene_of((64, 64))).apply(lambda t: t.to(device))
    totals = []
    for precision in (torch.float32, dtype):
        torch.manual_seed(0)
        with autocast(device, precision):
            totals.append(sum(model.loss(batch).values()))
    totals[1].backward()
    assert totals[1].item() == pytest.approx(totals[0].item(), rel=0.15)
    with torch.no_grad(), autocast(device, dtype):
        prediction = model.for_inference().predict(batch.images, batch.sizes_hw, 5)[0]
    kinds = set()
    prediction.apply(lambda tensor: kinds.add(tensor.dtype))
    assert kinds <= {torch.float32, torch.int64}


def test_anchors_keep_their_places_in_16_bits():
    model = tiny_model("maskrcnn")
    levels = [torch.zeros(1, 16, 16 >> i, 512 >> i, dtype=torch.bfloat16) for i in range(5)]
    images = type("Images", (), {"tensors": torch.empty(0, 64, 2048), "image_sizes": [(64, 2048)]})
    anchors = model.heads.rpn.anchor_generator(images, levels)[0]
    assert anchors[3 * 511 + 1].tolist() == [2044 - 16, -16, 2044 + 16, 16]
