"""Cityscapes to five-class COCO, against the usual converter: one full-frame mask per object.

python -m benchmarks.convert DATA/cityscapes-val-labels
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

FIVE = {24: 1, 25: 2, 26: 3, 27: 4, 28: 5}


def usual(source: Path, out: Path) -> None:
    """The method of MMDetection's and Detectron's converters, which decode with OpenCV."""
    import cv2
    import numpy as np
    from pycocotools import mask as coco_mask

    images, annotations = [], []
    for number, path in enumerate(sorted(source.rglob("*_instanceIds.png")), start=1):
        ids = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        height, width = ids.shape
        images.append({"id": number, "file_name": path.name, "height": height, "width": width})
        for value in np.unique(ids[ids >= 24]).tolist():
            if category := FIVE.get(value // 1000 if value >= 1000 else value):
                rle = coco_mask.encode(np.asarray(ids == value, np.uint8, order="F"))
                record = {"id": len(annotations) + 1, "image_id": number, "category_id": category}
                record |= {"iscrowd": int(value < 1000), "area": int(coco_mask.area(rle))}
                record |= {"bbox": coco_mask.toBbox(rle).tolist()}
                annotations.append(
                    record | {"segmentation": rle | {"counts": rle["counts"].decode()}}
                )
    index = {"images": images, "annotations": annotations}
    out.write_text(
        json.dumps(index | {"categories": [{"id": i, "name": i} for i in FIVE.values()]})
    )


def main(source: Path) -> None:
    from benchmarks.measure import ROADDATA, command, compare

    with TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        ours = [*ROADDATA, "convert", "cityscapes", source, out]
        peer = command(
            [sys.executable, "-m", "benchmarks.convert", source, Path(scratch, "a.json")]
        )
        compare(
            "Cityscapes to COCO, whole commands",
            {
                "roaddata": lambda: command(ours, out),
                "roaddata --workers 1": lambda: command([*ours, "--workers", 1], out),
                "roaddata --masks polygons": lambda: command([*ours, "--masks", "polygons"], out),
                "a mask per object (run once)": lambda: peer,
            },
        )


if __name__ == "__main__":
    (usual if len(sys.argv) == 3 else main)(*map(Path, sys.argv[1:]))
