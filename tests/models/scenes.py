"""Hand-made scenes, as batches, and predictions as scores."""

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from roaddata import Instance, Mask, Scene
from roaddata.augment.geometry import View
from roaddata.core.images import LabelMap, Photo
from roaddata.models import Batch
from roaddata.training.loader import padded_size, stack_photos
from roaddata.training.targets import TargetMaker


def disc(size_hw, x, y, radius):
    ys, xs = np.indices(size_hw) + 0.5
    return (xs - x) ** 2 + (ys - y) ** 2 <= radius**2


def block(size_hw, x0, y0, x1, y1):
    inside = np.zeros(size_hw, bool)
    inside[y0:y1, x0:x1] = True
    return inside


def scene_of(size_hw, masks=(), labels=None, crowd=False, seed=0):
    """Noise, with sky above road and these objects in front. They are cars unless labelled."""
    legend = dict(enumerate(["road", "car", "sky", "bus"]))
    labels = labels or ["car"] * len(masks)
    values = np.zeros(size_hw, np.uint8)
    values[: size_hw[0] // 4] = 2
    for mask, label in zip(masks, labels, strict=True):
        values[mask] = list(legend.values()).index(label)
    objects = [
        Instance.of(label, Mask.from_array(mask), crowd=crowd)
        for mask, label in zip(masks, labels, strict=True)
    ]
    pixels = np.random.default_rng(seed).integers(0, 256, (*size_hw, 3), np.uint8)
    return Scene(size_hw, objects, Photo.from_array(pixels), LabelMap.from_array(values, legend))


def batch_of(model, *scenes):
    canvas_hw = padded_size(np.max([scene.size_hw for scene in scenes], axis=0).tolist())
    make = TargetMaker(model.needs, model.classes, model.semantic_classes)
    targets = [
        make(s, View(s.size_hw, s.size_hw, (0, 0), s.size_hw, False), canvas_hw) for s in scenes
    ]
    images = stack_photos([scene.pixels for scene in scenes], canvas_hw)
    return Batch(images, [scene.size_hw for scene in scenes], targets)


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def reference_ap(scene, found, kind):
    """pycocotools' AP and AP50, from 0 to 100."""
    numbers = {"car": 1, "bus": 2}

    def record(o):
        shape = {"segmentation": o.shape.rle} if kind == "segm" else {"bbox": list(o.box_xywh)}
        return {"image_id": 1, "category_id": numbers[o.label], "score": o.score} | shape

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": 1, "height": scene.size_hw[0], "width": scene.size_hw[1]}],
        "categories": [{"id": number} for number in numbers.values()],
        "annotations": [
            record(o) | {"id": i, "area": o.area, "iscrowd": 0}
            for i, o in enumerate(scene.objects, start=1)
        ],
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(list(map(record, found))), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[0], 100 * evaluation.stats[1]
