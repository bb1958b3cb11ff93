"""All of Cityscapes val, against one full-frame mask per object."""

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

FIVE = {24: 1, 25: 2, 26: 3, 27: 4, 28: 5}


def test_every_mask_is_what_pycocotools_gives_as_rle_and_as_polygons(real, run, tmp_path):
    source, written = real / "cityscapes-val-labels", []
    for form in ("rle", "polygons"):
        summary = run.json(
            "convert", "cityscapes", source, tmp_path / form, "--masks", form, "--workers", 1
        )
        assert (summary["frames"], summary["objects"]) == (500, 8782)
        assert summary["notes"] == {"frames without a photo: labels only": 500}
        written.append(COCO(tmp_path / form / "annotations/instances_val.json"))
    for image in written[0].imgs.values():
        name = image["file_name"].replace("leftImg8bit", "gtFine_instanceIds")
        ids = np.asfortranarray(Image.open(source / "gtFine/val" / name))
        wanted = []
        for value in np.flatnonzero(np.bincount(ids[ids >= 24])).tolist():
            if category := FIVE.get(value // 1000 or value):
                rle = coco_mask.encode((ids == value).view(np.uint8))
                box = coco_mask.toBbox(rle).tolist()
                wanted.append((category, value < 1000, rle["counts"], coco_mask.area(rle), box))
        for coco in written:
            found = [
                (
                    a["category_id"],
                    a["iscrowd"],
                    coco_mask.merge([coco.annToRLE(a)])["counts"],
                    a["area"],
                    a["bbox"],
                )
                for a in coco.imgToAnns[image["id"]]
            ]
            assert found == wanted, name
