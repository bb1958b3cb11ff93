import pytest
import safetensors.torch
import timm
import torch
from torchvision.transforms.functional import normalize

from roaddata import RoadDataError
from roaddata.models.backbone import Backbone


@pytest.fixture
def plain():
    """timm's own network, with batch norms that do something."""
    torch.manual_seed(0)
    network = timm.create_model("resnet18").eval()
    for name, tensor in network.state_dict().items():
        if tensor.ndim == 1 and "fc" not in name:
            tensor.uniform_(0.5, 1.0)
    return network


@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
def test_weights_from_a_file_give_timms_maps(plain, tmp_path, suffix):
    path = tmp_path / f"weights{suffix}"
    (torch.save if suffix == ".pth" else safetensors.torch.save_file)(plain.state_dict(), path)
    backbone = Backbone("resnet18", str(path))
    backbone.load_pretrained()
    images = torch.randint(256, (1, 3, 128, 160), dtype=torch.uint8)
    x = normalize(images / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    expected = plain.forward_intermediates(x, indices=4, intermediates_only=True)
    torch.testing.assert_close(backbone(images), expected, rtol=1e-4, atol=1e-3)


def test_a_pretrained_backbone_keeps_its_statistics_and_early_layers():
    backbone = Backbone("resnet18", "imagenet").train()
    before = {name: tensor.clone() for name, tensor in backbone.state_dict().items()}
    backbone(torch.randint(256, (2, 3, 64, 64)))
    torch.testing.assert_close(backbone.state_dict(), before)
    learnt = [name for name, p in backbone.body.named_parameters() if p.requires_grad]
    assert {name.partition(".")[0] for name in learnt} == {"layer2", "layer3", "layer4"}
    assert not [name for name in learnt if "bn" in name or "downsample.1" in name]


def test_weights_that_cannot_be_had_are_an_error(plain, tmp_path):
    (tmp_path / "text.pth").write_text("not weights")
    torch.save(plain.state_dict(), tmp_path / "small.pth")
    for name, weights, cause in [
        ("resnet18", tmp_path / "absent.pth", "no such file"),
        ("resnet18", tmp_path / "text.pth", "not weights for resnet18"),
        ("resnet34", tmp_path / "small.pth", "it lacks layer1.2"),
        ("resnet200", "imagenet", "cannot be had"),  # timm has none for it
        ("resnet-eighteen", "none", "cannot be used"),
    ]:
        with pytest.raises(RoadDataError, match=cause):
            Backbone(name, str(weights)).load_pretrained()
