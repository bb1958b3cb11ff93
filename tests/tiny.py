"""Settings that make each model small enough to take a step in a blink, with no download."""

_RECIPE = {"short_side": 64, "long_side": 128, "batch_size": 2, "precision": "float32"}
_PYRAMID = _RECIPE | {"backbone": "test_resnet", "weights": "none", "pyramid_width": 16}
_SOLO = _PYRAMID | {
    "tower_width": 16,
    "tower_depth": 1,
    "mask_width": 16,
    "kernel_width": 16,
    "grids": (12, 8, 6, 4, 2),
}
_CENTERMASK = _PYRAMID | {"tower_depth": 1, "mask_width": 8, "mask_depth": 1, "scoring_width": 8}
_RCNN = _PYRAMID | {"proposals": 20, "rois": 16, "box_width": 16, "mask_width": 8, "mask_depth": 1}
_UPSNET = _RCNN | {"semantic_width": 8, "spectra_width": 8}

# For train(model, data, run, preset="light", **TINY[model]).
TINY = {
    "solov2": _SOLO,
    "soloa": _SOLO,
    "solo-attention": _SOLO,
    "centermask": _CENTERMASK,
    "debrismask": _CENTERMASK,
    "maskrcnn": _RCNN,
    "upsnet": _UPSNET,
    "spectranet": _UPSNET,
    "dualpath": _RECIPE | {"width": 4},
}


def tiny_model(name, classes=("car",), semantic_classes=("road", "car", "sky"), **changes):
    """The network alone, from a fixed seed."""
    import torch

    from roaddata import models

    torch.manual_seed(0)
    settings = {key: value for key, value in TINY[name].items() if key not in _RECIPE}
    return models.build(name, classes, semantic_classes, **settings | changes)
