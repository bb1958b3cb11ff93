"""Other tools doing the jobs of `commands`, which runs this with the Python that has them.

python -m benchmarks.peers JOB PEER FOLDER OUT

It prints the call's CPU seconds, without imports. Each peer is a function that imports what it
needs and returns the call.
"""

import os
import resource
import shutil
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from benchmarks.measure import least_cpu

INDEX = "coco/annotations/instances_train.json"
MOST_BYTES, MOST_SECONDS = 8 * 2**30, 30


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


def datumaro(to_voc, folder, out):
    from datumaro import Dataset

    def run():
        if to_voc:
            data = Dataset.import_from(str(folder / "coco"), "coco_instances")
            data.transform("polygons_to_masks")
            data.export(str(out), "voc_segmentation", save_media=True, label_map="source")
        else:
            data = Dataset.import_from(str(folder / "voc"), "voc_segmentation")
            data.export(str(out), "coco_instances", save_media=True)

    return run


def mask_per_object(folder, out):
    from benchmarks.convert import usual

    return partial(usual, folder / "cityscapes", out / "instances.json")


def scipy(folder, out):
    from benchmarks.spectra import scipy_script

    return partial(scipy_script, folder / "cityscapes", out / "spectra")


PEERS = {
    "convert --to labelme": {"supervision": partial(supervision, "coco", "labelme")},
    "convert --to voc": {"Datumaro": partial(datumaro, True)},
    "convert voc": {"Datumaro": partial(datumaro, False)},
    "convert --to yolo": {
        "Ultralytics": ultralytics,
        "supervision": partial(supervision, "coco", "yolo"),
    },
    "convert labelme": {
        "labelme2coco": labelme2coco,
        "supervision": partial(supervision, "labelme", "coco"),
    },
    "convert yolo": {"supervision": partial(supervision, "yolo", "coco")},
    "convert cityscapes": {"a mask per object": mask_per_object},
    "spectra": {"SciPy": scipy},
} | {job: {"hotcoco": partial(hotcoco, job)} for job in ("merge", "split", "check", "eval")}


def main(job, name, folder, out):
    os.environ["OMP_NUM_THREADS"] = "1"
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))

    def empty():
        shutil.rmtree(out, ignore_errors=True)
        Path(out).mkdir()

    with redirect_stdout(sys.stderr):
        seconds = least_cpu(PEERS[job][name](Path(folder), Path(out)), empty)
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
