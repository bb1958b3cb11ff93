"""Other tools doing the jobs of `commands`, which runs this with the Python that has them.

python -m benchmarks.peers JOB PEER FOLDER OUT

It prints the call's CPU seconds, without imports. Each peer is a function that imports what it
needs and returns the call.
"""

import json
import os
import resource
import shutil
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from benchmarks.measure import least_cpu

INDEX = "coco/annotations/instances_train.json"
MOST_BYTES = 8 * 2**30


def supervision(source, target, folder, out):
    from supervision import DetectionDataset as Data

    def read():
        if source == "labelme":
            return Data.from_labelme(*[str(folder / "labelme/train")] * 2, force_masks=True)
        if source == "yolo":
            paths = (folder / "yolo" / own for own in ("images/train", "labels/train", "data.yaml"))
            return Data.from_yolo(*map(str, paths), force_masks=True)
        paths = str(folder / "coco/images/train"), str(folder / INDEX)
        return Data.from_coco(*paths, force_masks=True, mask_rasterizer="pycocotools")

    if target == "labelme":
        return lambda: read().as_labelme(str(out), str(out))
    if target == "yolo":
        paths = [str(out / own) for own in ("images/train", "labels/train", "data.yaml")]
        return lambda: read().as_yolo(*paths)
    return lambda: read().as_coco(str(out / "images"), str(out / "instances.json"))


def ultralytics(folder, out):
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(folder)}
    from ultralytics.data.converter import convert_coco

    def convert():
        out.rmdir()  # or it would choose another name
        convert_coco(folder / "coco/annotations", out, use_segments=True, cls91to80=False)
        (out / "images/train").symlink_to(folder / "coco/images/train")
        (out / "classes.txt").write_text("person\ncar\nbus\n")

    return convert


def labelme2coco(folder, out):
    from labelme2coco import convert

    return partial(convert, str(folder / "labelme/train"), str(out))


def hotcoco(job, folder, out):
    from hotcoco import COCO, COCOeval

    def run():
        index = COCO(str(folder / INDEX))
        if job == "merge":
            COCO.merge([index, COCO(str(folder / INDEX))]).save(str(out / "instances.json"))
        elif job == "split":
            for name, part in zip(("train", "val"), index.split(), strict=True):
                part.save(str(out / f"instances_{name}.json"))
        elif job == "check":
            index.healthcheck()
        else:
            found = index.load_res(str(folder / "found.json"))
            for kind in ("segm", "bbox"):
                COCOeval(index, found, kind).run()

    return run


def datumaro(source, target, folder, out):
    from datumaro import Dataset

    def run():
        data = Dataset.import_from(str(folder / source.partition("_")[0]), source)
        if source == "coco_instances":
            data.transform("polygons_to_masks")
        if target == "coco_panoptic":  # it fails on ids past 255
            data.transform("reindex_annotations", reindex_each_item=True)
        options = {"label_map": "source"} if target == "voc_segmentation" else {}
        data.export(str(out), target, save_media=True, **options)

    return run


def pycocotools_to_masks(folder, out):
    """The usual script: each object decoded over the whole frame, and painted."""
    import numpy as np
    from PIL import Image
    from pycocotools.coco import COCO

    def run():
        index = COCO(folder / INDEX)
        for kind in ("images", "semantic", "instances"):
            (out / kind).mkdir()
        for number, image in index.imgs.items():
            size_hw, name = (image["height"], image["width"]), Path(image["file_name"])
            classes, ids = np.zeros(size_hw, np.uint8, "F"), np.zeros(size_hw, np.uint16, "F")
            for value, own in enumerate(index.imgToAnns[number], start=1):
                inside = index.annToMask(own).view(bool)
                np.copyto(classes, own["category_id"], where=inside)
                np.copyto(ids, value, where=inside)
            for kind, values in (("semantic", classes), ("instances", ids)):
                Image.fromarray(values).save(out / kind / f"{name.stem}.png", compress_level=1)
            (out / "images" / name).hardlink_to(folder / "coco/images/train" / name)

    return run


def pycocotools_from_masks(folder, out):
    """The usual script: each value compared with the whole map, and encoded."""
    import numpy as np
    from PIL import Image
    from pycocotools import mask

    def run():
        images, annotations = [], []
        for number, path in enumerate(sorted(folder.glob("masks/instances/*/*")), start=1):
            ids = np.asfortranarray(Image.open(path))
            classes = np.asfortranarray(Image.open(str(path).replace("/instances/", "/semantic/")))
            height, width = ids.shape
            images.append({"id": number, "file_name": path.name, "height": height, "width": width})
            for value in np.unique(ids[ids > 0]):
                rle = mask.encode((inside := ids == value).view(np.uint8))
                own = {"id": len(annotations) + 1, "image_id": number, "area": int(mask.area(rle))}
                own["category_id"] = int(classes.T.flat[inside.T.argmax()])
                own["bbox"] = mask.toBbox(rle).tolist()
                annotations.append(own | {"segmentation": rle | {"counts": rle["counts"].decode()}})
        categories = [{"id": i, "name": str(i)} for i in (1, 2, 3)]
        index = {"images": images, "annotations": annotations, "categories": categories}
        (out / "instances.json").write_text(json.dumps(index))

    return run


def mask_per_object(folder, out):
    from benchmarks.convert import usual

    return partial(usual, folder / "cityscapes", out / "instances.json")


def scipy(folder, out):
    from benchmarks.spectra import scipy_script

    return partial(scipy_script, folder / "cityscapes", out / "spectra")


PEERS = {
    "convert --to labelme": {"supervision": partial(supervision, "coco", "labelme")},
    "convert --to voc": {"Datumaro": partial(datumaro, "coco_instances", "voc_segmentation")},
    "convert --to masks": {"pycocotools": pycocotools_to_masks},
    "convert masks": {"pycocotools": pycocotools_from_masks},
    "convert --to cityscapes": {"Datumaro": partial(datumaro, "coco_instances", "cityscapes")},
    "convert --to coco-panoptic": {
        "Datumaro": partial(datumaro, "coco_instances", "coco_panoptic")
    },
    "convert voc": {"Datumaro": partial(datumaro, "voc_segmentation", "coco_instances")},
    "convert --to yolo": {
        "Ultralytics": ultralytics,
        "supervision": partial(supervision, "coco", "yolo"),
    },
    "convert labelme": {
        "labelme2coco": labelme2coco,
        "supervision": partial(supervision, "labelme", "coco"),
    },
    "convert yolo": {"supervision": partial(supervision, "yolo", "coco")},
    "convert cityscapes": {"a mask per object": mask_per_object},  # Datumaro reads no instances
    "spectra": {"SciPy": scipy},
} | {job: {"hotcoco": partial(hotcoco, job)} for job in ("merge", "split", "check", "eval")}


def main(job, name, folder, out):
    os.environ["OMP_NUM_THREADS"] = "1"
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))

    def empty():
        shutil.rmtree(out, ignore_errors=True)
        Path(out).mkdir()

    with redirect_stdout(sys.stderr):
        seconds = least_cpu(PEERS[job][name](Path(folder), Path(out)), empty)
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
