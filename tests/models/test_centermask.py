import numpy as np
import pytest
import torch
from torchvision import ops

from roaddata import Instance, models
from roaddata.models import fcos
from roaddata.models.boxes import mask_targets, mostly_ignored
from roaddata.models.centermask import roi_levels
from roaddata.training.pixels import paste_mask
from tests.models.scenes import batch_of, block, disc, iou, parameters, reference_ap, scene_of
from tests.tiny import tiny_model


def test_parameter_counts_are_the_references():
    base = models.build("centermask", 4, weights="none")
    assert parameters(base) == 51_008_360
    assert parameters(base.scoring) == 16_262_404
    assert parameters(models.build("centermask", 80, weights="none")) == 51_280_972


def test_dilation_changes_two_convolutions_and_no_stride():
    model = models.build("debrismask", 4, weights="none")
    assert parameters(model) == 51_008_360
    body = model.backbone.body
    dilated = [name for name, m in body.named_modules() if getattr(m, "dilation", 0) == (3, 3)]
    assert dilated == ["layer4.1.conv2", "layer4.2.conv2"]
    assert model.backbone(torch.zeros(2, 3, 64, 96))[-1].shape[2:] == (2, 3)


@pytest.mark.parametrize("center_sampling", [True, False])
def test_the_truth_comes_back_through_the_decoder(center_sampling):
    size = (420, 650)
    corners = [(11, 13, 29, 32), (200, 20, 420, 131), (60, 250, 133, 400), (440, 150, 640, 410)]
    scene = scene_of(size, [block(size, *c) for c in corners], ["car", "bus", "car", "car"])
    model = tiny_model("centermask", ("car", "bus"))
    batch = batch_of(model, scene)
    dense, targets = model(batch.images)[1], batch.targets[0]
    assert dense.places[:2].tolist() == [[4, 4, 8], [12, 4, 8]]
    owners, distances = fcos.assign(dense.places, targets.boxes_xyxy, center_sampling)
    logits = torch.where(torch.eye(2)[targets.labels[owners]] * (owners >= 0)[:, None] > 0, 9.0, -9)
    oracle = dense._replace(logits=logits[None], distances=distances[None])
    boxes, scores, labels = fcos.decode(oracle, 0, size, 0.05, 100)
    xywh = ops.box_convert(boxes, "xyxy", "xywh").tolist()
    found = [
        Instance(model.classes[label], None, box, 1, score=score)
        for box, score, label in zip(xywh, scores.tolist(), labels, strict=True)
    ]
    assert reference_ap(scene, found, "bbox")[0] == pytest.approx(100)


def test_box_losses_equal_torchvisions():
    first, second = torch.rand(2, 50, 4, generator=torch.manual_seed(0)) * 9 + 0.1
    signs = torch.tensor([-1, -1, 1, 1])
    for kind, reference in [
        ("diou", ops.distance_box_iou_loss),
        ("giou", ops.generalized_box_iou_loss),
    ]:
        expected = reference(first * signs, second * signs)
        torch.testing.assert_close(fcos.box_loss(first, second, kind), expected)
    # (0, 0, 2, 2) and (1, 1, 3, 3), seen from (1.5, 1.5)
    pair = torch.tensor([[1.5, 1.5, 0.5, 0.5], [0.5, 0.5, 1.5, 1.5]])
    assert fcos.box_loss(*pair, "diou").item() == pytest.approx(0.9683, abs=1e-4)
    assert fcos.box_loss(*pair, "iou").item() == pytest.approx(-np.log((1 + 1) / (7 + 1)))


@pytest.mark.parametrize("kind", ["iou", "giou", "diou"])
def test_box_losses_are_finite_for_an_empty_prediction(kind):
    nothing = torch.zeros(4, requires_grad=True)
    loss = fcos.box_loss(nothing, torch.ones(4), kind)
    loss.backward()
    assert loss.isfinite()
    assert nothing.grad.isfinite().all()


def test_a_mask_cut_by_a_shifted_proposal_pastes_back():
    size = (160, 224)
    mask = disc(size, 100, 70, 30) | block(size, 100, 60, 170, 80)
    targets = batch_of(tiny_model("centermask"), scene_of(size, [mask])).targets[0]
    proposal = torch.tensor([[55.5, 36, 173, 121.3]])
    cut = mask_targets(targets, torch.tensor([0]), proposal, 28)[0]
    assert iou(paste_mask(cut.numpy(), proposal[0].numpy(), size).array(), mask) > 0.96


def test_roi_levels_follow_the_share_of_the_frame():
    widths = [1000, 501, 499, 251, 249, 3]
    boxes = torch.tensor([[0.0, 0, width, 100] for width in widths])
    assert roi_levels(boxes, (100, 1000), 3).tolist() == [5, 5, 4, 4, 3, 3]


def test_true_boxes_train_the_mask_head_from_the_first_step():
    model = tiny_model("centermask")
    assert model.loss(batch_of(model, scene_of((64, 96), [disc((64, 96), 40, 30, 9)])))["mask"] > 0


def test_a_box_is_ignored_when_over_half_is_crowd():
    ignore = torch.zeros(10, 20, dtype=torch.uint8)
    ignore[:, 10:] = 255
    boxes = torch.tensor([[0.0, 0, 40, 40], [28, 0, 48, 8], [32, 0, 52, 8], [60, -9, 999, 99]])
    assert mostly_ignored(ignore, boxes).tolist() == [False, False, True, True]
