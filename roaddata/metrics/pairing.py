"""Which frame and which class a prediction is about."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NoReturn

from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError
from roaddata.core.runs import Size
from roaddata.metrics.tally import Guess

Reader = Callable[[Size], Guess]  # of one frame's prediction, given the frame's size
_SUFFIX = re.compile(r"(?<=.)_[^\W\d_][^_]*$")  # such as _gtFine or _pred, but not _2


@dataclass(frozen=True)
class Predictions:
    """What some files predict for one split, and which kinds of score they allow."""

    classes: tuple[str, ...] = ()  # of objects
    semantic_classes: tuple[str, ...] = ()
    instance: bool = False
    semantic: bool = False
    panoptic: bool = False
    readers: Sequence[Reader] = ()  # one for each frame
    notes: Counter[str] = field(default_factory=Counter)


def frames_by_name(frames: Sequence[Frame]) -> dict[str, int]:
    """Positions, by each way of naming a frame that fits no other."""
    names = [
        (key, i)
        for i, frame in enumerate(frames)
        for stem in [frame.stem.replace("\\", "/")]
        for last in [stem.rpartition("/")[2]]
        for key in {frame.name, stem, last, last.removesuffix("_leftImg8bit")}
    ]
    uses = Counter(key for key, _ in names)
    return {key: i for key, i in names if uses[key] == 1}


def frames_by_id(frames: Sequence[Frame]) -> dict[int | str, int]:
    """Positions, by the dataset's own image id or else by place from 1; also by name."""
    positions: dict[int | str, int] = dict(frames_by_name(frames).items())
    for i, frame in enumerate(frames):
        own = i + 1 if frame.id is None else frame.id
        positions[own] = positions[str(own)] = i
        if isinstance(own, str) and own.isdecimal():
            positions.setdefault(int(own), i)
    return positions


def classes_by_id(dataset: Dataset, unnumbered: Mapping[int, str]) -> dict[int | str, str]:
    """Names by the split's own category ids, if it has any. Ids may come as text."""
    own = dataset.category_ids.get(dataset.splits[0]) or unnumbered
    return {key: name for number, name in own.items() for key in (number, str(number))}


def pair_by_name[T](named: Sequence[tuple[str, T]], dataset: Dataset) -> dict[int, list[T]]:
    """For each frame, the items whose file names fit it best.

    A name may have more folders in front than the frame's, and more words behind.
    """
    positions, split = frames_by_name(dataset.frames), dataset.splits[0]
    fits: dict[int, dict[tuple[int, bool], list[T]]] = {}
    for name, item in named:
        path = PurePosixPath(name.replace("\\", "/"))
        for cut, key in _shortened(path):
            if key in positions:
                rank = cut, split not in path.parts
                fits.setdefault(positions[key], {}).setdefault(rank, []).append(item)
                break
    return {position: ranked[min(ranked)] for position, ranked in fits.items()}


def _shortened(path: PurePosixPath) -> Iterator[tuple[int, str]]:
    stem, cut, more = path.stem, 0, 1
    while more:
        for start in range(len(path.parts)):
            yield cut, "/".join((*path.parts[start:-1], stem))
        (stem, more), cut = _SUFFIX.subn("", stem), cut + 1


def readers_of[T](
    path: Path,
    paired: Mapping[int, Sequence[T]],
    dataset: Dataset,
    read: Callable[[T, Size], Guess],
) -> list[Reader]:
    """A reader for each frame. That of a frame without exactly one item reports the fault."""
    if not paired:
        raise RoadDataError(
            f"{path} holds no prediction for the {dataset.splits[0]} split of {dataset.name}, "
            f"whose frames have names such as {dataset.frames[0].name}"
        )
    readers: list[Reader] = []
    for i, frame in enumerate(dataset.frames):
        if len(own := paired.get(i, ())) == 1:
            readers.append(partial(read, own[0]))
        else:
            cause = f"there are {len(own)} predictions" if own else "there is no prediction"
            readers.append(partial(_refuse, path, f"{cause} for {frame.name}"))
    return readers


def _refuse(path: Path, cause: str, size_hw: Size) -> NoReturn:
    raise BadFile(path, cause)
