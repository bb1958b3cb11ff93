"""Reading anyone's COCO results file against a dataset."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile
from roaddata.core.runs import Box, Mask
from roaddata.core.segmentation import Segmentation, check_rle_size, parse_segmentation
from roaddata.core.text import read_json
from roaddata.metrics.ap import Result, Truth


class _Result(TypedDict):
    image_id: int | str
    category_id: int | str
    score: float
    bbox: NotRequired[Box]
    segmentation: NotRequired[Segmentation]


def frame_numbers(frames: Sequence[Frame]) -> dict[int | str, int]:
    """Positions from 1, by the dataset's own image id or, failing that, position or name."""
    names = [
        (key, i)
        for i, frame in enumerate(frames, start=1)
        for stem in [frame.stem.rpartition("/")[2]]
        for key in {frame.name, frame.stem, stem, stem.removesuffix("_leftImg8bit")}
    ]
    uses = Counter(key for key, _ in names)
    numbers: dict[int | str, int] = {key: i for key, i in names if uses[key] == 1}
    for i, frame in enumerate(frames, start=1):
        own = i if frame.id is None else frame.id
        numbers[own] = numbers[str(own)] = i
        if isinstance(own, str) and own.isdecimal():
            numbers.setdefault(int(own), i)
    return numbers


def class_numbers(dataset: Dataset, classes: Sequence[str]) -> dict[int | str, int]:
    """Positions in `classes` from 1, by the dataset's own category id or else by position."""
    own = dataset.category_ids.get(dataset.splits[0]) or dict(enumerate(classes, start=1))
    positions = {name: i for i, name in enumerate(classes, start=1)}
    numbers = {number: positions[name] for number, name in own.items() if name in positions}
    return numbers | {str(number): i for number, i in numbers.items()}


def read_results(
    path: Path, dataset: Dataset, truth: Sequence[Truth]
) -> tuple[list[Result], Counter[str]]:
    """The results for one split, renumbered for `coco_ap`, and a count of those left out."""
    frames, classes = frame_numbers(dataset.frames), class_numbers(dataset, dataset.classes)
    sizes = [list(frame.size_hw) for frame in truth]
    results, notes = [], Counter[str]()
    for position, result in enumerate(read_json(path, list[_Result])):
        try:
            if (image := frames.get(result["image_id"])) is None:
                split = dataset.splits[0]
                raise ValueError(f"no image in the {split} split has id {result['image_id']!r}")
            if (category := classes.get(result["category_id"])) is None:
                notes[f"results left out: no class has id {result['category_id']!r}"] += 1
                continue
            result["image_id"], result["category_id"] = image, category
            field = result.get("segmentation")
            if not (type(field) is dict and type(field["counts"]) is str and "size" in field):
                _compress(result, truth[image - 1])
            elif field["size"] != sizes[image - 1]:
                check_rle_size(field, truth[image - 1].size_hw)
        except (ValueError, TypeError, OverflowError) as error:
            raise BadFile(path, f"result {position}: {error}") from error
        results.append(result)
    if not any(all(key in result for result in results) for key in ("segmentation", "bbox")):
        raise BadFile(path, "every result must have a segmentation, or every result a bbox")
    return results, notes


def _compress(result: Result, frame: Truth) -> None:
    shape, _ = parse_segmentation(result.pop("segmentation", None), frame.size_hw)
    if shape:
        result["segmentation"] = (shape if isinstance(shape, Mask) else shape.rasterise()).rle
