"""labelme to COCO, Cityscapes to panoptic, a large merge, and the search for near-duplicates.

python -m benchmarks.formats DATA [--peers PYTHON] [--labelme-script labelme2coco.py]

PYTHON has labelme2coco installed, and what labelme's own script imports. That script is in
labelme's source archive, under examples/instance_segmentation.
"""

import argparse
import base64
import json
import os
import sys
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import msgspec
import numpy as np

import roaddata
from benchmarks.measure import ROADDATA, Cost, call, command, compare
from roaddata.converters import likeness
from roaddata.core.classes import CLASS_SETS
from roaddata.core.polygons import Polygons


def labelme_files(source: Path, folder: Path, count: int, embed: bool) -> Path:
    """Real frames at 1920x1080, their objects outlined about as coarsely as a person would."""
    folder.mkdir()
    dataset = roaddata.load(source, classes="things").split("train")
    samples = []
    for scene in islice(dataset, count):
        jpeg = cv2.imencode(".jpg", cv2.resize(scene.pixels[..., ::-1], (1920, 1080)))[1].tobytes()
        shapes = []
        for group, instance in enumerate(o for o in scene.objects if not o.crowd):
            mask = instance.mask(scene.size_hw).array().view(np.uint8)
            for ring in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
                points = cv2.approxPolyDP(ring, 1.5, True)[:, 0] * (1920 / 2048, 1080 / 1024)
                shape = {"label": instance.label, "points": points.tolist(), "group_id": group}
                shapes += [shape | {"shape_type": "polygon", "flags": {}}] * (len(points) > 2)
        file = {"version": "5.4.1", "flags": {}, "shapes": shapes, "imagePath": "@.jpg"}
        file |= {"imageData": base64.b64encode(jpeg).decode() if embed else None}
        samples.append(
            (jpeg, json.dumps(file | {"imageHeight": 1080, "imageWidth": 1920}, indent=2))
        )
    for number, (jpeg, text) in zip(range(count), cycle(samples)):
        (folder / f"{number:05}.jpg").write_bytes(jpeg)
        (folder / f"{number:05}.json").write_text(text.replace("@", f"{number:05}"))
    return folder


def labelme(args: argparse.Namespace, scratch: Path) -> None:
    out, labels = scratch / "out", scratch / "labels.txt"
    labels.write_text("\n".join(("__ignore__", "_background_", *CLASS_SETS["things"])))
    make = partial(labelme_files, args.data / "cityscapes")

    def ours(folder: Path) -> Cost:
        return command([*ROADDATA, "convert", "labelme", folder, out, "--workers", 1], out)

    if args.labelme_script:
        few = make(scratch / "few", args.frames // 5, embed=False)
        peer = command(
            [args.peers, args.labelme_script, few, out, "--labels", labels, "--noviz"], out
        )
        rivals = {"roaddata": partial(ours, few), "labelme's script (run once)": lambda: peer}
        compare(f"labelme to COCO, {args.frames // 5} files, whole commands, one core", rivals)
    for embed, count in ((False, args.frames), (True, args.frames // 5)):
        folder = make(scratch / f"many{embed}", count, embed)
        rivals = {"roaddata": partial(ours, folder)}
        if args.peers:
            code = "import labelme2coco, sys; labelme2coco.convert(*sys.argv[1:])"
            rivals["labelme2coco"] = partial(command, [args.peers, "-c", code, folder, out], out)
        compare(f"labelme to COCO, {count} files{' with embedded photos' * embed}", rivals, 2)


def panoptic(args: argparse.Namespace, scratch: Path) -> None:
    source, out, count = scratch / "cityscapes", scratch / "panoptic", args.frames // 20
    (source / "gtFine/val/city").mkdir(parents=True)
    for path in sorted((args.data / "cityscapes-val-labels").rglob("*.png"))[: 2 * count]:
        (source / "gtFine/val/city" / path.name).symlink_to(path.resolve())
    script = [sys.executable, "-m", "cityscapesscripts.preparation.createPanopticImgs"]
    script += ["--dataset-folder", source / "gtFine", "--output-folder", scratch]
    peer = command([*script, "--set-names", "val"])
    ours = [
        *ROADDATA,
        "convert",
        "cityscapes",
        source,
        out,
        "--to",
        "coco-panoptic",
        "--workers",
        1,
    ]
    compare(
        f"Cityscapes to panoptic, {count} frames, whole commands, one core",
        {"roaddata": lambda: command(ours, out), "cityscapesscripts (run once)": lambda: peer},
        2,
    )


def merge(args: argparse.Namespace, scratch: Path) -> None:
    """Two sources of real COCO annotations, ten a photo: one as polygons, and one as RLE."""
    real = json.loads((args.data / "coco/annotations/instances_val2017.json").read_bytes())
    sizes = {image["id"]: (image["height"], image["width"]) for image in real["images"]}
    pool = [
        a for a in real["annotations"] if sizes[a["image_id"]] == (480, 640) and not a["iscrowd"]
    ]
    shapes = [Polygons((480, 640), a["segmentation"]) for a in pool]
    as_rle = [a | {"segmentation": s.rasterise().rle} for a, s in zip(pool, shapes, strict=True)]
    photos = args.photos // 2
    for name, records in (("polygons", pool), ("rle", as_rle)):
        images = [
            {"id": i, "file_name": f"{i}.jpg", "height": 480, "width": 640} for i in range(photos)
        ]
        head = msgspec.json.encode({"images": images, "categories": real["categories"]})
        # Written piece by piece: a child's peak memory starts from that of this process.
        with (scratch / f"{name}.json").open("wb") as file:
            file.write(head[:-1] + b',"annotations":[')
            for i, record in zip(range(10 * photos), cycle(records)):
                own = record | {"id": i + 1, "image_id": i // 10}
                file.write(b"," * bool(i) + msgspec.json.encode(own))
            file.write(b"]}")
    sources, out = [scratch / "polygons.json", scratch / "rle.json"], scratch / "merged"
    rivals = {"roaddata": lambda: command([*ROADDATA, "merge", *sources, out], out)}
    compare(f"Merging {args.photos:,} photos' records with {10 * args.photos:,} objects", rivals, 1)


def duplicates(args: argparse.Namespace, scratch: Path) -> None:
    rng, length = np.random.default_rng(0), len(likeness.blank(0).signature)
    for title, spread in (("unrelated photos", 0), ("one fixed camera", 1)):
        rivals = {}
        for count in (args.photos // 10, args.photos):
            values = rng.normal(0, 2 if spread else 30, (count, length))
            values += spread * rng.normal(0, 30, length)
            rows = values.clip(-127, 127).astype(np.int8)
            prints = [likeness.Print(b"%d" % i, row.tobytes()) for i, row in enumerate(rows)]
            rivals[f"{count:,} photos"] = partial(call, partial(likeness.near_duplicates, prints))
        compare(f"Finding near-duplicates: {title}", rivals, 1)


def main() -> None:
    parts = {part.__name__: part for part in (labelme, panoptic, merge, duplicates)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", help="a Python that has labelme2coco")
    parser.add_argument("--labelme-script", help="labelme's own labelme2coco.py")
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
    for name in [args.only] if args.only else parts:
        with TemporaryDirectory() as scratch:
            parts[name](args, Path(scratch))


if __name__ == "__main__":
    main()
