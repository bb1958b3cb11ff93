"""Reading anyone's COCO results file against a dataset."""

import math
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

from roaddata.core.dataset import Dataset
from roaddata.core.errors import BadFile
from roaddata.core.runs import Box, Mask, Size
from roaddata.core.segmentation import Segmentation, parse_segmentation
from roaddata.core.text import read_json
from roaddata.metrics.ap import Result
from roaddata.metrics.pairing import Predictions, classes_by_id, frames_by_id
from roaddata.metrics.tally import Guess


class _Result(TypedDict):
    image_id: int | str
    category_id: int | str
    score: float
    bbox: NotRequired[Box]
    segmentation: NotRequired[Segmentation]


def read_results(path: Path, dataset: Dataset, classes: tuple[str, ...]) -> Predictions:
    """The results of `classes` for one split. Their masks are checked frame by frame."""
    # Cityscapes' own ids for things start at 24, so they cannot be mistaken for places.
    label_ids = dataset.legend if dataset.format == "cityscapes" else {}
    unnumbered = dict(enumerate(classes, start=1)) | {
        number: name for number, name in label_ids.items() if name in dataset.classes
    }
    names, positions = classes_by_id(dataset, unnumbered), frames_by_id(dataset.frames)
    numbers = {key: classes.index(name) + 1 for key, name in names.items() if name in classes}
    frames: list[dict[int, Result]] = [{} for _ in dataset.frames]
    results, unknown = read_json(path, list[_Result]), Counter[int | str]()
    for place, result in enumerate(results):
        if (frame := positions.get(result["image_id"])) is None:
            cause = f"no image in the {dataset.splits[0]} split has id {result['image_id']!r}"
            raise BadFile(path, f"result {place}: {cause}")
        if number := numbers.get(result["category_id"]):
            result["category_id"], frames[frame][place] = number, result
        else:
            unknown[result["category_id"]] += 1
    if not any(all(result.get(key) for result in results) for key in ("segmentation", "bbox")):
        raise BadFile(path, "every result must have a segmentation, or every result a bbox")
    notes = Counter[str]()
    for key, count in unknown.items():
        notes[f"results left out: no scored class has id {key!r}; see --classes"] += count
    readers = [partial(_checked, path, own) for own in frames]
    return Predictions(classes, instance=True, readers=readers, notes=notes)


def _checked(path: Path, results: dict[int, Result], size_hw: Size) -> Guess:
    for place, result in results.items():
        try:
            if field := result.pop("segmentation", None):
                shape = parse_segmentation(field, size_hw)[0] or Mask.union([], size_hw)
                mask = shape if isinstance(shape, Mask) else shape.rasterise()
                result["segmentation"] = mask.rle
            if not math.isfinite(result["score"]):
                raise ValueError(f"the score is {result['score']}")
            if "bbox" in result and not min(result["bbox"][2:]) >= 0:
                raise ValueError("bbox is [x, y, width, height], and cannot have a negative side")
        except (ValueError, TypeError, OverflowError) as error:
            raise BadFile(path, f"result {place}: {error}") from error
    return Guess(list(results.values()))
