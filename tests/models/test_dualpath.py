import pytest
import torch
import torch.nn.functional as F

from roaddata import models
from roaddata.models.dualpath import semantic_losses
from roaddata.models.dualpath_blocks import Illumination, MGConv, StripAttention, six_copies
from tests.models.scenes import parameters
from tests.tiny import tiny_model


@pytest.mark.parametrize(("multiscale", "count"), [(True, 3_398_515), (False, 3_414_067)])
def test_parameter_counts(multiscale, count):
    model = models.build("dualpath", 19, multiscale=multiscale)
    assert parameters(model.auxiliary) == 133_113
    assert parameters(model) - 133_113 == count
    assert parameters(Illumination()) == 24


@pytest.mark.parametrize("stride", [1, 2])
def test_mgconv_is_three_grouped_convolutions(stride):
    module, x = MGConv(4, stride, multiscale=True), torch.randn(1, 4, 9, 11)
    expected = [
        F.conv2d(part, kernels, None, stride, padding, groups=part.shape[1])
        for part, kernels, padding in zip(
            x.split([1, 2, 1], dim=1), module.kernels, [(0, 1), 1, (1, 0)], strict=True
        )
    ]
    torch.testing.assert_close(module(six_copies(x)), torch.cat(expected, dim=1))


def test_each_channel_reaches_six_outputs():
    inputs = torch.eye(8)[..., None, None].expand(8, 8, 3, 3)
    reached = MGConv(8, 1, multiscale=True)(six_copies(inputs))[..., 1, 1] != 0
    assert reached.sum(1).tolist() == [6] * 8
    assert reached.sum(0).tolist() == [1] * 48


def test_the_losses_match_a_hand_worked_case_and_skip_void():
    chances = torch.tensor([[0.8, 0.4, 0.1, 0.3], [0.1, 0.5, 0.6, 0.3], [0.1, 0.1, 0.3, 0.4]])
    logits, labels = chances.log()[None, :, None], torch.tensor([[[0, 0, 1, 255]]]).byte()
    entropy, miou = semantic_losses(logits, labels)
    assert entropy.item() == pytest.approx(-torch.tensor([0.8, 0.4, 0.6]).log().mean().item())
    assert miou.item() == pytest.approx(1 - (1.2 / 2.1 + 0.6 / 1.6) / 2)  # class 2 is absent
    logits[..., 3] = torch.tensor([9.0, -9, 0])[:, None]
    assert semantic_losses(logits, labels) == (entropy, miou)
    assert semantic_losses(logits, torch.full_like(labels, 255)) == (0, 0)
    assert (
        max(semantic_losses(30 * torch.eye(3)[None, :, None], torch.arange(3)[None, None])) < 1e-6
    )


@pytest.mark.parametrize("level", [0, 100, 255])
def test_illumination_is_finite_on_flat_photos(level):
    flat = torch.full((1, 3, 32, 32), level, dtype=torch.uint8)
    assert Illumination()(flat, [(32, 32)]).abs().max() < 0.1


def test_illumination_is_its_formula_whatever_the_padding():
    module, photo = Illumination(), torch.randint(256, (1, 3, 20, 30), dtype=torch.uint8)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    x = (photo / 255).clamp(min=1e-4)
    y = x ** x.mean((2, 3), keepdim=True)
    deviation, mean = torch.std_mean(y, (2, 3), correction=0, keepdim=True)
    gain = (1 + module.contrast(deviation)) / (deviation + 1e-5)
    found = module(F.pad(photo, (0, 2, 0, 12), value=255), [(20, 30)])[..., :20, :30]
    torch.testing.assert_close(
        found, gain * (y - mean) + module.brightness(mean), atol=1e-4, rtol=0
    )


def test_strips_gate_rows_and_columns():
    module, x = StripAttention(4, strips=True), torch.randn(1, 4, 6, 9)
    rows = module.rows(F.adaptive_avg_pool2d(x, (6, 1)))
    columns = module.columns(F.adaptive_avg_pool2d(x, (1, 9)))
    whole = module.whole(F.adaptive_avg_pool2d(x, 1))
    assert (rows.shape[1:], module.rows.kernel_size) == ((4, 6, 1), (3, 1))
    torch.testing.assert_close(module(x), x * sum(g.sigmoid() for g in (rows, columns, whole)))


def test_folding_changes_no_result_at_a_size_that_32_does_not_divide():
    model, images = tiny_model("dualpath"), torch.randint(256, (2, 3, 720, 960), dtype=torch.uint8)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(parameter, 0.2, 0.6)
    model(images[..., :64, :64], [(64, 64)] * 2)  # moves the statistics
    folded = model.for_inference()
    assert not [module for module in folded.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    assert model.training
    logits = folded(images[:1], [(720, 960)])[0]
    assert logits.shape == (1, 3, 90, 120)
    torch.testing.assert_close(
        logits, model.eval()(images[:1], [(720, 960)])[0], atol=1e-3, rtol=1e-4
    )
