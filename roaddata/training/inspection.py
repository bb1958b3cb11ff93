"""Opening every file of a split once, so that faults show now and not hours into a run."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError
from roaddata.core.runs import Size


class Look(NamedTuple):
    size_hw: Size
    objects: int  # that have a mask and are not crowds
    sparse: bool  # whether its objects are few and small
    checksum: int  # of the name, the photo and the labels


@dataclass(frozen=True)
class Inspected:
    dataset: Dataset  # the split's labelled frames
    looks: Sequence[Look]

    @property
    def fingerprint(self) -> str:
        sums = np.array([look.checksum for look in self.looks], "<u4")
        return f"{len(sums)}-{zlib.crc32(sums.tobytes()):08x}"

    def part(self, fraction: float, seed: int) -> "Inspected":
        """A random share of the frames. With one seed, a smaller share lies within a larger."""
        order = np.random.default_rng([seed, 3]).permutation(len(self.looks))
        kept = sorted(order[: max(round(fraction * len(order)), 1)].tolist())
        frames = [self.dataset.frames[i] for i in kept]
        return Inspected(replace(self.dataset, frames=frames), [self.looks[i] for i in kept])


def inspect(dataset: Dataset, workers: int | None, semantic: bool = False) -> Inspected:
    """Raises an error that lists every bad file. With `semantic`, each frame needs its map."""
    looks = dataset.map(partial(_look, semantic), workers=workers, title="checking")
    frames = [frame for frame, look in zip(dataset.frames, looks, strict=True) if look]
    if not frames:
        raise RoadDataError(f"the {dataset.splits[0]} split of {dataset.name} has no ground truth")
    return Inspected(replace(dataset, frames=frames), list(filter(None, looks)))


def _look(semantic: bool, frame: Frame) -> Look | None:
    scene = frame.load()
    if not scene.labelled:
        return None
    if scene.photo is None:
        raise BadFile(frame.name, "the frame has labels but no photo")
    if semantic and scene.semantic is None:
        raise BadFile(frame.name, "the frame has no semantic map")
    scene.photo.verify(scene.size_hw)
    masks = scene.masks()
    labels = [(o.label, o.crowd, m.counts) for o, m in zip(scene.objects, masks, strict=True)]
    checksum = zlib.crc32(msgspec.json.encode([frame.name, labels]), zlib.crc32(scene.photo.data))
    if scene.semantic:
        checksum = zlib.crc32(scene.semantic.values.tobytes(), checksum)
    objects = sum(bool(o.shape) and not o.crowd for o in scene.objects)
    shares = np.reshape([o.box_xywh[2:] for o in scene.objects], (-1, 2)) / scene.size_hw[::-1]
    sparse = (shares < 0.4).all() and shares.prod(axis=1).sum() < 1 / 16
    return Look(scene.size_hw, objects, bool(sparse), checksum)
