import numpy as np
import pytest
import torch
import torch.nn.functional as F

from roaddata import models
from roaddata.core.classes import CLASS_SETS
from roaddata.models.boxes import mask_targets
from roaddata.models.upsnet import DeformableConv
from roaddata.training.pixels import winners
from tests.models.scenes import batch_of, block, disc, iou, parameters, scene_of
from tests.tiny import tiny_model

SIZE = (300, 500)
THINGS, CLASSES = ("bus", "car"), ("road", "car", "sky", "bus")


def test_parameter_counts():
    base, ours = (
        models.build(name, CLASS_SETS["things"], CLASS_SETS["all"], weights="none")
        for name in ("upsnet", "spectranet")
    )
    assert round(parameters(base) / 1e6, 1) == 44.5
    assert round(parameters(ours) / 1e6, 1) == 46.5
    assert parameters(ours.spectra_tower) + parameters(ours.spectra_out) == 1_623_814
    assert ours.heads.roi_heads.box_head.fc6.in_features == 262 * 7 * 7


def test_the_backbone_gets_the_photo_at_its_size_and_normalised_once():
    model, seen = tiny_model("spectranet"), []
    model.backbone.body.conv1[0].register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    batch = batch_of(model, scene_of((64, 96), [disc((64, 96), 40, 30, 15)]))
    model.loss(batch)
    expected = (batch.images[0, 0] / 255 - 0.485) / 0.229
    torch.testing.assert_close(seen[0][0, 0], expected)


def test_a_deformable_convolution_starts_plain_and_then_moves():
    module, x = DeformableConv(4, 6), torch.randn(1, 4, 8, 8)
    torch.testing.assert_close(module(x), module.conv(x).relu())
    module.offsets.bias.data[1::2] = 1  # every tap, one column to the right
    torch.testing.assert_close(module(x)[..., :-1], module.conv(x).relu()[..., 1:])


def oracle(masks, labels):
    """The model, a scene, and logits of plus and minus 10 that are its truth."""
    model, scene = tiny_model("upsnet", THINGS, CLASSES), scene_of(SIZE, masks, labels)
    targets = batch_of(model, scene).targets[0]
    shares = F.avg_pool2d((targets.semantic == torch.arange(4)[:, None, None]).float(), 4)
    patches = mask_targets(targets, torch.arange(len(masks)), targets.boxes_xyxy, 28)
    return model, scene, targets, 20 * shares - 10, 20 * patches - 10


def test_the_truth_comes_back_through_fusion():
    masks = [disc(SIZE, 90, 190, 70), block(SIZE, 201, 30, 330, 131), disc(SIZE, 400, 210, 75)]
    model, scene, targets, semantic, logits = oracle(masks, ["car", "bus", "car"])
    scores = torch.tensor([0.9, 0.8, 0.7])
    fused = model.fusion.decode(semantic, targets.boxes_xyxy, scores, targets.labels, logits, SIZE)
    assert [CLASSES[i] for i in fused.classes[:-1]] == ["road", "sky", "car", "bus", "car"]
    assert fused.scores.tolist() == pytest.approx([0, 0, 0.9, 0.8, 0.7, 0])
    ids = winners(fused.logits, np.array([320, 512]), SIZE)
    truth = [scene.semantic.values == 0, scene.semantic.values == 2, *masks]
    road, sky, car, bus, other = (iou(ids == i, mask) for i, mask in enumerate(truth))
    assert min(road, sky, car, bus, other) > 0.9
    assert np.mean([road, sky, bus, (car + other) / 2]) > 0.97  # PQ, as all are matched

    both = model.fusion(
        semantic, targets.boxes_xyxy[[2, 0]], targets.labels[[2, 0]], logits[[2, 0]]
    )
    wanted = model.fusion.wanted(targets.segments, torch.tensor([2, 0]), 3)
    assert (both.argmax(0) == wanted)[wanted >= 0].float().mean() > 0.99
    assert wanted[20, 60] == len(both) - 1  # the bus was not chosen, so it is unknown


def test_fusion_drops_doubtful_and_repeated_objects_and_those_on_stuff():
    masks = [disc(SIZE, 90, 190, 70), disc(SIZE, 400, 210, 75)]
    model, _, targets, semantic, logits = oracle(masks, None)
    car, other = targets.boxes_xyxy.tolist()
    boxes = torch.tensor([car, [60, 160, 120, 220], [200, 150, 260, 250], other])
    masks = torch.stack([logits[0], *[torch.full((28, 28), 30.0)] * 2, logits[1]])
    scores, labels = torch.tensor([0.9, 0.8, 0.7, 0.5]), torch.ones(4, dtype=torch.long)
    fused = model.fusion.decode(semantic, boxes, scores, labels, masks, SIZE)
    assert fused.classes.tolist() == [0, 2, 1, 0, 255]  # the third box lies on road
    assert fused.classes[fused.logits[:, 52, 100].argmax()] == 255  # the doubtful car


def test_the_fusion_loss_alone_reaches_both_heads_and_the_spectra():
    model = tiny_model("spectranet")
    batch = batch_of(model, scene_of((64, 96), [disc((64, 96), 40, 30, 15)]))
    model.loss(batch)["fusion"].backward()
    mask_out = model.heads.roi_heads.mask_predictor.mask_fcn_logits
    for layer in (model.semantic_out, mask_out, model.spectra_out, model.refiner[-1]):
        assert layer.weight.grad.any()


def test_the_agnostic_variant_sees_only_the_spectra_and_takes_classes_from_the_map():
    model = tiny_model("spectranet", THINGS, CLASSES, spectra_only=True).eval()
    torch.nn.init.zeros_(model.spectra_out.weight)
    images = torch.randint(256, (2, 3, 64, 96), dtype=torch.uint8)
    levels = model(images).levels
    torch.testing.assert_close(levels[0][0], levels[0][1])
    for name in THINGS:
        model.semantic_out.bias.data = 50.0 * torch.tensor([own == name for own in CLASSES])
        labels = model.predict(images, [(64, 96)] * 2, 10)[0].objects.labels
        assert {THINGS[label] for label in labels} == {name}


def test_unused_spectra_are_zero():
    spectra = tiny_model("spectranet", spectra="min")(torch.rand(2, 3, 64, 64) * 255).spectra
    assert spectra.abs().amax((0, 2, 3)).bool().tolist() == [False] * 2 + [True] * 4
