"""Predictions made by disturbing Cityscapes' truth, and the official scripts' scores for them.

The tests use both as their independent answer, and `benchmarks.scores` as its peer.
"""

import contextlib
import io
import json
from pathlib import Path
from unittest import mock

import numpy as np
from cityscapesscripts.helpers.labels import id2label
from PIL import Image

from roaddata.core.png import label_png
from roaddata.core.runs import Mask, masks_of

THINGS = [i for i, label in id2label.items() if label.hasInstances and not label.ignoreInEval]
STUFF = [i for i, label in id2label.items() if not label.hasInstances and not label.ignoreInEval]


def truth_files(data: Path) -> list[Path]:
    return sorted(data.glob("gtFine/val/*/*_instanceIds.png"))


def disturb(ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shift the map, relabel or lose some segments, and predict things on crowds and void."""
    reach = max(len(ids) // 256, 1)
    moved = np.roll(ids, rng.integers(-reach, reach + 1, 2), (0, 1))
    table = np.zeros(2**16, np.uint16)
    for number, value in enumerate(np.flatnonzero(np.bincount(moved.ravel()))):
        label = value // 1000 if value >= 1000 else value
        if rng.random() < 0.12 or id2label[label].ignoreInEval:
            label = rng.choice([0, *THINGS, *STUFF[:4]])
        table[value] = label * 1000 + number if label in THINGS else label
    moved = table[moved]
    for number in (998, 999):
        y, x = rng.integers(ids.shape)
        moved[y : y + len(ids) // 8, x : x + len(ids) // 8] = rng.choice(THINGS) * 1000 + number
    return moved


def write_predictions(data: Path, out: Path, duplicates: int = 1) -> None:
    """The same predictions as semantic/, lists/, panoptic.json and results.json."""
    for folder in ("semantic", "lists/masks", "panoptic"):
        (out / folder).mkdir(parents=True)
    annotations, results = [], []
    for seed, path in enumerate(truth_files(data)):
        name, rng = path.name.removesuffix("_gtFine_instanceIds.png"), np.random.default_rng(seed)
        ids = disturb(np.asarray(Image.open(path)), rng)
        labels = np.where(ids >= 1000, ids // 1000, ids).astype(np.uint8)
        (out / f"semantic/{name}_pred.png").write_bytes(label_png(labels))
        colours = np.dstack((ids & 255, ids >> 8, ids * 0)).astype(np.uint8)
        (out / f"panoptic/{name}.png").write_bytes(label_png(colours))
        segments, lines = [], []
        for value, mask in masks_of(ids).items():
            label = value // 1000 if value >= 1000 else value
            segments.append({"id": value, "category_id": label})
            if label not in THINGS:
                continue
            patch, (rows, columns) = mask.patch()
            for copy in range(1 + rng.binomial(duplicates, 0.3)):
                x, y = (columns.start, rows.start) + copy * rng.integers(-2, 3, 2)
                own, score = Mask.from_array(patch, ids.shape, (x, y)), round(rng.random(), 2)
                file = f"masks/{name}_{len(lines)}.png"
                (out / "lists" / file).write_bytes(label_png(own.array() * np.uint8(255)))
                lines.append(f"{file} {label} {score}\n")
                found = {"image_id": name, "category_id": label, "score": score}
                results.append(found | {"segmentation": own.rle})
        (out / f"lists/{name}_pred.txt").write_text("".join(lines), "utf-8")
        annotations.append(
            {"image_id": name, "file_name": f"{name}.png", "segments_info": segments}
        )
    (out / "panoptic.json").write_text(json.dumps({"annotations": annotations}), "utf-8")
    (out / "results.json").write_text(json.dumps(results), "utf-8")


@contextlib.contextmanager
def _patched():
    """The scripts print as they go, and call np.in1d, which NumPy has removed."""
    in1d = mock.patch.object(np, "in1d", lambda a, b: np.isin(np.ravel(a), b), create=True)
    with in1d, contextlib.redirect_stdout(io.StringIO()):
        yield


def _scaled(value):
    return None if np.isnan(value) else 100 * float(value)


def _named(data: Path, folder: Path, suffix: str) -> list[str]:
    names = (p.name.removesuffix("_gtFine_instanceIds.png") for p in truth_files(data))
    return [str(folder / f"{name}{suffix}") for name in names]


def official_ap(data: Path, out: Path) -> dict:
    from cityscapesscripts.evaluation import evalInstanceLevelSemanticLabeling as script

    script.args.predictionPath, script.args.JSONOutput = str(out / "lists"), False
    script.args.gtInstancesFile = str(out / "no-cache.json")
    with _patched(), mock.patch.object(script, "writeDict2JSON"):
        lists, truth = _named(data, out / "lists", "_pred.txt"), list(map(str, truth_files(data)))
        found = script.evaluateImgLists(lists, truth, script.args)["averages"]
    per_class = {
        name: {"mask_ap": _scaled(own["ap"]), "mask_ap50": _scaled(own["ap50%"])}
        for name, own in found["classes"].items()
    }
    overall = {"mask_ap": _scaled(found["allAp"]), "mask_ap50": _scaled(found["allAp50%"])}
    return overall | {"per_class": per_class}


def official_miou(data: Path, out: Path) -> dict:
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as script

    script.args.evalInstLevelScore, script.args.quiet = False, True
    truth = [str(path).replace("_instanceIds", "_labelIds") for path in truth_files(data)]
    with _patched(), mock.patch.object(script, "writeJSONFile"):
        maps = _named(data, out / "semantic", "_pred.png")
        found = script.evaluateImgLists(maps, truth, script.args)
    names = [id2label[number].name for number in STUFF + THINGS]
    per_class = {name: {"iou": _scaled(found["classScores"][name])} for name in names}
    return {"miou": _scaled(found["averageScoreClasses"]), "per_class": per_class}


def write_panoptic_truth(data: Path, out: Path) -> None:
    from cityscapesscripts.preparation.createPanopticImgs import convert2panoptic

    with _patched():
        convert2panoptic(str(data / "gtFine"), str(out), setNames=["val"])


def official_pq(data: Path, out: Path) -> dict:
    """After `write_panoptic_truth`."""
    from cityscapesscripts.evaluation import evalPanopticSemanticLabeling as script

    truth = json.loads((out / "cityscapes_panoptic_val.json").read_bytes())
    predicted = json.loads((out / "panoptic.json").read_bytes())
    pairs = list(zip(truth["annotations"], predicted["annotations"], strict=True))
    categories = {category["id"]: category for category in truth["categories"]}
    with _patched():
        folders = out / "cityscapes_panoptic_val", out / "panoptic"
        counts = script.pq_compute_single_core(0, pairs, *folders, categories)
    found, keys = script.average_pq(counts, categories), ("pq", "sq", "rq")
    parts = {"": "All", "_things": "Things", "_stuff": "Stuff"}
    per_class = {
        categories[number]["name"]: {key: _scaled(own[key]) for key in keys}
        for number, own in found["per_class"].items()
        if counts[number].tp + counts[number].fp + counts[number].fn
    }
    overall = {key + end: _scaled(found[part][key]) for end, part in parts.items() for key in keys}
    return overall | {"per_class": per_class}


def largest_gap(ours: dict, theirs: dict) -> float:
    """Over every score that `theirs` has. Infinite if one is defined on one side only."""
    gaps = [0.0]
    for key, value in theirs.items():
        if isinstance(value, dict):
            gaps.append(largest_gap(ours[key], value))
        elif value is None or ours[key] is None:
            gaps.append(0.0 if value is ours[key] else np.inf)
        else:
            gaps.append(abs(ours[key] - value))
    return max(gaps)
