import pickle
import re

import pytest
import torch
from torchvision.models import detection

import roaddata
from roaddata import RoadDataError, models
from roaddata.training import checkpoint
from roaddata.training.transfer import read_donor, transfer
from tests.tiny import TINY, tiny_model

SIZE = (128, 256)


def theirs(build, path, rename=lambda key: key):
    """torchvision's detector at random weights, saved; and its results on one photo."""
    torch.manual_seed(0)
    network = build(weights_backbone=None, min_size=SIZE[0], max_size=SIZE[1])
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.normal_(module.weight, std=module.weight[0].numel() ** -0.5)
    torch.save({rename(key): value for key, value in network.state_dict().items()}, path)
    return network.eval(), torch.randint(256, (1, 3, *SIZE), dtype=torch.uint8)


def as_published(key):
    key = re.sub(r"(_blocks\.\d|rpn\.head\.conv)(\.0)+\.", r"\1.", key)
    return re.sub(r"mask_head\.(\d)\.0", lambda m: f"mask_head.mask_fcn{int(m[1]) + 1}", key)


@torch.no_grad()
def test_torchvisions_fcos_gives_its_outputs(tmp_path):
    network, images = theirs(detection.fcos_resnet50_fpn, tmp_path / "fcos.pth")
    model = models.build("centermask", ["Boat", "stone", "person"], weights="none").eval()
    afresh = transfer(read_donor(tmp_path / "fcos.pth"), model)
    assert afresh["new_classes"] == ["stone"]
    assert {name.partition(".")[0] for name in afresh["new_layers"]} == {"mask_head", "scoring"}

    batch = network.transform(images / 255)[0]
    levels = list(network.backbone(batch.tensors).values())
    expected, anchors = network.head(levels), network.anchor_generator(batch, levels)[0]
    dense = model(images)[1]
    close = {"atol": 2e-3, "rtol": 1e-3}
    torch.testing.assert_close(
        dense.logits[..., [0, 2]], expected["cls_logits"][..., [9, 1]], **close
    )
    torch.testing.assert_close(dense.centreness, expected["bbox_ctrness"][..., 0], **close)
    boxes = network.box_coder.decode(expected["bbox_regression"][0], anchors)
    torch.testing.assert_close(
        models.fcos.to_boxes(dense.places, dense.distances[0]), boxes, atol=0.05, rtol=0
    )


@torch.no_grad()
def test_torchvisions_mask_rcnn_gives_its_outputs(tmp_path):
    def build(**options):
        return detection.maskrcnn_resnet50_fpn(
            **options, rpn_pre_nms_top_n_test=20, box_score_thresh=0, box_detections_per_img=5
        )

    network, images = theirs(build, tmp_path / "rcnn.pth", as_published)
    network.rpn._post_nms_top_n["testing"] = 20
    network.transform.postprocess = lambda results, *_: results  # keeps the 28x28 masks
    donor = read_donor(tmp_path / "rcnn.pth")
    names = [
        name if name != "N/A" else f"unused {i}"
        for i, name in enumerate(donor.class_layers["heads.roi_heads.box_predictor.cls_score"])
    ]
    donor.class_layers.update(models.MODELS["maskrcnn"][0].class_layers(names[1:], ()))
    model = models.build("maskrcnn", names[1:], weights="none", proposals=20, score_threshold=0)
    assert transfer(donor, model) == {"new_layers": [], "new_classes": []}
    found, expected = model.eval().predict(images, [SIZE], 5)[0].objects, network(images / 255)[0]
    assert (found.labels + 1).tolist() == expected["labels"].tolist()
    assert len(found.labels) == 5
    torch.testing.assert_close(found.extents_xyxy, expected["boxes"], atol=0.01, rtol=0)
    torch.testing.assert_close(found.scores, expected["scores"], atol=1e-4, rtol=0)
    torch.testing.assert_close(found.masks, expected["masks"][:, 0], atol=1e-3, rtol=0)


def test_a_run_with_other_classes_keeps_all_that_fits(trained, street_folder, tmp_path):
    data = roaddata.load(street_folder, classes="bicycle,car")
    changes = {"short_side": 64, "long_side": 128, "learning_rate": 1e-12, "validations": 0}
    summary = roaddata.train("soloa", data, tmp_path, init=trained("soloa"), steps=1, **changes)
    assert summary["preset"] == "light"
    assert (summary["init"]["new_layers"], summary["init"]["new_classes"]) == ([], ["bicycle"])
    before, after = (checkpoint.load_model(run)[1] for run in (trained("soloa"), tmp_path))
    torch.testing.assert_close(after.category_out.weight[1], before.category_out.weight[2])
    torch.testing.assert_close(after.kernel_out.weight, before.kernel_out.weight)
    with pytest.raises(RoadDataError, match="other weights"):
        roaddata.train(
            "soloa",
            data,
            tmp_path,
            preset="light",
            steps=1,
            **TINY["soloa"] | changes | {"precision": "auto"},
        )
    with pytest.raises(RoadDataError, match="holds the input"):
        roaddata.train("soloa", data, tmp_path, init=tmp_path, steps=1, overwrite=True)


def test_another_model_takes_the_backbone_and_names_the_rest(trained):
    donor, model = read_donor(trained("soloa")), tiny_model("debrismask")
    new = transfer(donor, model)["new_layers"]
    assert {name.partition(".")[0] for name in new} == {"detector", "mask_head", "scoring"}
    name = "pyramid.outputs.p4.weight"
    torch.testing.assert_close(model.state_dict()[name], donor.tensors[name])
    for unlike in (tiny_model("soloa", backbone="resnet18"), tiny_model("dualpath")):
        with pytest.raises(RoadDataError, match="another backbone"):
            transfer(donor, unlike)


def test_a_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "trap.pth").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(RoadDataError, match="plain tensors"):
        read_donor(tmp_path / "trap.pth")
    assert not (tmp_path / "ran").exists()
