"""`roaddata eval` against hotcoco and cityscapesscripts, on the same files.

python -m benchmarks.scores CITYSCAPES [--frames 20]

CITYSCAPES needs only gtFine/val. The predictions are made by disturbing its truth, and the
largest gap from each official score is printed with the times.
"""

import argparse
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import hotcoco
import numpy as np

import roaddata
from benchmarks import official_scores as official
from benchmarks.measure import ROADDATA, call, command, compare
from roaddata.core.runs import Mask

HOTCOCO_AP = """
import hotcoco, sys
truth = hotcoco.COCO(sys.argv[1])
found = truth.load_res(sys.argv[2])
for kind in sys.argv[3:]:
    hotcoco.COCOeval(truth, found, kind).run()
"""


def hotcoco_pq(truth: Path, found: Path) -> None:
    hotcoco.panoptic.PanopticEval(truth, found).evaluate()


def hotcoco_miou(out: Path) -> None:
    hotcoco.semantic.SemanticEval(34).update_folders(out / "labels", out / "semantic")


def ours(*arguments):
    return partial(command, [*ROADDATA, "eval", *arguments])


def python(code, *arguments):
    return partial(command, [sys.executable, "-c", code, *arguments])


def coco_files(data: Path, out: Path, frames: int = 500) -> tuple[Path, Path]:
    """The frames repeated up to `frames`, with five shifted or relabelled results an object."""
    roaddata.save(roaddata.load(data, classes="things"), out / "coco")
    file = json.loads((out / "coco/annotations/instances_val.json").read_bytes())
    rng, results, count = np.random.default_rng(0), [], len(file["images"])
    for own in file["annotations"]:
        size_hw = tuple(own["segmentation"]["size"])
        patch, (rows, columns) = Mask(size_hw, own["segmentation"]["counts"]).patch()
        for reach in (1, 3, 6, 12, 40):
            x, y = np.add((columns.start, rows.start), rng.integers(-reach, reach + 1, 2))
            label = own["category_id"] if rng.random() < 0.8 else int(rng.integers(1, 9))
            found = {"image_id": own["image_id"], "category_id": label, "score": rng.random()}
            results.append(found | {"segmentation": Mask.from_array(patch, size_hw, (x, y)).rle})

    def repeated(records, key):
        copies = (r | {key: r[key] + start} for start in range(0, frames, count) for r in records)
        return [record for record in copies if record[key] <= frames]

    file["images"] = [i | {"file_name": f"{i['id']}.png"} for i in repeated(file["images"], "id")]
    annotations = repeated(file["annotations"], "image_id")
    file["annotations"] = [own | {"id": i + 1} for i, own in enumerate(annotations)]
    (out / "truth.json").write_text(json.dumps(file), "utf-8")
    (out / "found.json").write_text(json.dumps(repeated(results, "image_id")), "utf-8")
    return out / "truth.json", out / "found.json"


def for_hotcoco(data: Path, out: Path) -> None:
    """It needs numbers as image ids, and label images under the names of the truth's."""
    for name in ("cityscapes_panoptic_val", "panoptic"):
        file = json.loads((out / f"{name}.json").read_bytes())
        for key, records in (("id", file.get("images", [])), ("image_id", file["annotations"])):
            for number, record in enumerate(records, start=1):
                record[key] = number
        (out / f"{name}_numbered.json").write_text(json.dumps(file), "utf-8")
        (out / f"{name}_numbered").symlink_to(out / name)
    (out / "labels").mkdir()
    for path in official.truth_files(data):
        name = path.name.replace("_gtFine_instanceIds", "_pred")
        shutil.copy(str(path).replace("_instanceIds", "_labelIds"), out / "labels" / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cityscapes", type=Path)
    parser.add_argument("--frames", type=int, default=20, help="500 is all of val.")
    arguments = parser.parse_args()
    files = official.truth_files(arguments.cityscapes)
    files = files[:: max(len(files) // arguments.frames, 1)][: arguments.frames]
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "truth"), Path(folder, "found")
        (data / "gtFine/val/all").mkdir(parents=True)
        for path in files:
            for file in (path, str(path).replace("_instanceIds", "_labelIds")):
                shutil.copy(file, data / "gtFine/val/all")
        official.write_predictions(data, out)
        official.write_panoptic_truth(data, out)
        for_hotcoco(data, out)
        pair = out / "cityscapes_panoptic_val_numbered.json", out / "panoptic_numbered.json"
        for title, name, script, peer in (
            ("PQ", "panoptic.json", official.official_pq, partial(hotcoco_pq, *pair)),
            ("mIoU", "semantic", official.official_miou, partial(hotcoco_miou, out)),
            ("Cityscapes AP", "lists", official.official_ap, None),
        ):
            # The script is slow, so it runs once: for its time, and for its scores.
            expected = []
            cost = call(lambda: expected.append(script(data, out)))  # noqa: B023
            evaluate = partial(roaddata.evaluate, out / name, data, workers=1)
            rivals = {"roaddata.evaluate, one process": partial(call, evaluate)}
            rivals |= {"roaddata eval, with start-up": ours(out / name, data)}
            rivals |= {"hotcoco": partial(call, peer)} if peer else {}
            compare(f"{title}, {len(files)} frames", rivals | {"cityscapesscripts": lambda: cost})  # noqa: B023
            gap = official.largest_gap(evaluate(), expected[0])
            print(f"largest gap from the script's scores: {gap:.1e} points")

        truth, found = coco_files(data, Path(folder))
        rivals = {
            "roaddata eval": ours(found, truth),
            "hotcoco": python(HOTCOCO_AP, truth, found, "segm", "bbox"),
        }
        count = len(json.loads(found.read_bytes()))
        compare(f"COCO mask and box AP, 500 frames, {count:,} results, whole commands", rivals)


if __name__ == "__main__":
    main()
