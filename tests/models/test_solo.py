import math

import numpy as np
import pytest
import torch

from roaddata import models
from roaddata.models.attention import CategoryAttention, ChannelGate, JointAttention
from roaddata.models.solo_grid import matrix_nms
from roaddata.training.pixels import paste_mask
from roaddata.training.predictor import instances
from tests.models.scenes import batch_of, block, disc, iou, parameters, reference_ap, scene_of
from tests.tiny import tiny_model

GRIDS = (40, 36, 24, 16, 12)


def test_parameter_counts_are_the_references():
    def count(name, classes, **settings):
        return parameters(models.build(name, classes, weights="none", **settings))

    base = models.build("solov2", 5, weights="none")
    assert parameters(base) == 46_247_237
    assert parameters(base.pyramid) == 3_344_384
    assert parameters(base.mask_levels) + parameters(base.mask_out) == 1_659_392
    assert count("solov2", 80) == 46_592_912
    assert count("solo-attention", 5) == 46_247_237 + 32_840
    assert count("soloa", 5) == 46_247_237 + 459_648
    assert count("solov2", 5, backbone="resnet101") == 46_247_237 + 18_992_128
    light = {"backbone": "resnet18", "tower_width": 256, "tower_depth": 2, "kernel_width": 128}
    assert count("solov2", 80, **light) == 18_271_760


def test_the_truth_comes_back_through_the_decoder():
    size = (420, 650)  # padded to 448 by 672
    masks = [disc(size, 90, 320, 60), block(size, 200, 20, 420, 130), disc(size, 530, 290, 100)]
    scene = scene_of(size, masks, ["car", "bus", "car"])
    model = tiny_model("solov2", ("car", "bus"), grids=GRIDS)
    targets = batch_of(model, scene).targets[0]
    owners = model.grid.assign(targets.boxes_xyxy, targets.masks)
    kernels = (owners[:, None] == torch.arange(3)).float()
    logits = torch.where(kernels @ torch.eye(2)[targets.labels] > 0, 10.0, -10.0)
    found = model.decode(logits, kernels, 20 * (targets.masks / 255 - 0.5), 100)
    ap, ap50 = reference_ap(scene, instances(found, model.classes, np.ones(2), size), "segm")
    assert ap50 == pytest.approx(100)
    assert ap > 95


@pytest.mark.parametrize(("side", "least"), [(48, 0.94), (24, 0.88), (12, 0.75)])
def test_discs_survive_the_round_trip_through_stride_4(side, least):
    model, rng, size, ious = tiny_model("solov2"), np.random.default_rng(0), (96, 96), []
    for x, y in rng.uniform(30, 66, (20, 2)):
        mask = disc(size, x, y, side / 2)
        small = batch_of(model, scene_of(size, [mask])).targets[0].masks[0] / 255
        ious.append(iou(paste_mask(small.numpy(), np.array([0, 0, 96, 96]), size).array(), mask))
    assert np.mean(ious) >= least


def test_matrix_nms_decays_a_duplicate_of_the_same_class_only():
    masks = torch.tensor([[1.0, 1, 0, 0], [1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1]])
    factors = matrix_nms(masks, torch.tensor([0, 0, 1, 0]))
    assert factors.tolist() == pytest.approx([1, math.exp(-2), 1, 1])


def positives(mask):
    """The (column, row) of the positive cells on each level."""
    model = tiny_model("solov2", grids=GRIDS)
    targets = batch_of(model, scene_of(mask.shape, [mask])).targets[0]
    levels = model.grid.assign(targets.boxes_xyxy, targets.masks).split([s * s for s in GRIDS])
    return [
        (own.view(s, s).T == 0).nonzero().tolist() for own, s in zip(levels, GRIDS, strict=True)
    ]


def test_an_object_goes_to_the_levels_that_hold_the_root_of_its_area():
    found = positives(block((640, 640), 100, 300, 200, 400))
    assert [bool(cells) for cells in found] == [False, True, True, False, False]


def test_cells_lie_round_the_centre_of_mass():
    size = (320, 640)
    letter = block(size, 100, 100, 110, 190) | block(size, 100, 180, 190, 190)
    ys, xs = np.nonzero(letter)
    centre = [int((xs.mean() + 0.5) / 640 * 40), int((ys.mean() + 0.5) / 320 * 40)]
    assert centre in positives(letter)[0]
    assert [145 * 40 // 640, 145 * 40 // 320] not in positives(letter)[0]  # the box's centre


def test_scores_start_at_a_hundredth_and_the_loss_near_one():
    model = tiny_model("solov2", grids=GRIDS)
    batch = batch_of(model, scene_of((128, 192), [disc((128, 192), 60, 60, 30)]))
    assert model(batch.images).logits.sigmoid().mean().item() == pytest.approx(0.01, rel=0.25)
    assert 0.3 < model.loss(batch)["category"] < 3


@pytest.mark.parametrize(("residual", "factor"), [(True, 2.25), (False, 0.25)])
def test_joint_attention_multiplies_by_both_gates(residual, factor):
    module, x = JointAttention(32, "joint", residual), torch.randn(2, 32, 5, 7)
    for parameter in module.parameters():
        torch.nn.init.zeros_(parameter)
    torch.testing.assert_close(module(x), factor * x)


def test_the_channel_gate_ignores_where_pixels_are():
    gate, x = ChannelGate(32), torch.randn(2, 32, 5, 7)
    torch.testing.assert_close(gate(x.flatten(2)[..., torch.randperm(35)].view(x.shape)), gate(x))


@pytest.mark.parametrize("fusion", ["add", "multiply"])
def test_soloa_starts_as_its_baseline(fusion):
    images = torch.randint(256, (1, 3, 64, 96), dtype=torch.uint8)
    torch.testing.assert_close(
        tiny_model("soloa", fusion=fusion)(images), tiny_model("solov2")(images)
    )


def test_category_attention_is_a_softmax_that_follows_its_cells():
    module, x, order = CategoryAttention(16, 8), torch.randn(1, 16, 4, 4), torch.randperm(16)
    torch.nn.init.normal_(module.project.weight)
    torch.testing.assert_close(module.weights(x).sum(2), torch.ones(1, 16))
    shuffled = module(x.flatten(2)[..., order].view(x.shape))
    torch.testing.assert_close(shuffled.flatten(2), module(x).flatten(2)[..., order])


@pytest.mark.parametrize(("name", "reached"), [("soloa", True), ("solov2", False)])
def test_dice_reaches_the_category_tower_only_through_soloa(name, reached):
    model = tiny_model(name)
    if model.attention:
        torch.nn.init.normal_(model.attention.project.weight)
    batch = batch_of(model, scene_of((64, 96), [disc((64, 96), 40, 30, 15)]))
    model.loss(batch)["dice"].backward()
    gradient = model.category_tower[0][0].weight.grad
    assert (gradient is not None and bool(gradient.any())) == reached


def test_the_locality_prior_is_its_formula():
    model = tiny_model("solov2", locality=True, typical=(20, 48, 96, 192, 320))
    cell = torch.tensor([12 * 3 + 5])  # row 3 and column 5 of the first grid, of 12
    kernel = torch.tensor([[0.0] * 16 + [0.5, -3, 1, -2]])
    logits = model.mask_logits(kernel, cell, torch.zeros(16, 24, 48))[0]
    ys, xs = (np.indices((24, 48)) + 0.5) * 4
    dx = (xs - (5.5 * 192 / 12 + 1 * 20 / 4)) / (20 * math.exp(0.5))
    dy = (ys - (3.5 * 96 / 12 - 2 * 20 / 4)) / (20 * math.exp(-2))
    np.testing.assert_allclose(logits, -2 * np.minimum(30, dx**2 + dy**2), atol=1e-3)
