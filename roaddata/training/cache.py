"""Decoded frames in memory that the loader's processes share."""

import pickle
from dataclasses import replace
from itertools import accumulate, takewhile

from roaddata.core.dataset import Frame
from roaddata.core.errors import BadFile
from roaddata.core.images import LabelMap, Photo
from roaddata.core.parallel import parallel_map
from roaddata.core.scene import Scene
from roaddata.core.shared import SharedList
from roaddata.training.inspection import Inspected


class Scenes:
    """`scenes[i]` loads frame i. As many frames as fit into `gigabytes` are decoded only once.

    Every frame is drawn equally often, so no choice of them is better than the first ones.
    """

    def __init__(self, data: Inspected, gigabytes: float = 0, workers: int | None = None) -> None:
        self.frames = data.dataset.frames
        # Three bytes a pixel for the photo and one for the map; masks are runs, and small.
        needs = accumulate(4 * look.size_hw[0] * look.size_hw[1] + 2**16 for look in data.looks)
        totals = [0, *takewhile(lambda total: total <= gigabytes * 1e9, needs)]
        kept = self.frames[: len(totals) - 1]
        pickles = parallel_map(_decoded, kept, workers=workers, title="decoding")
        self.decoded = SharedList[Scene](map(_unless_bad, pickles), totals[-1])

    def __getitem__(self, index: int) -> Scene:
        return self.decoded[index] if index < len(self.decoded) else self.frames[index].load()


def _decoded(frame: Frame) -> bytes:
    scene = frame.load()
    semantic = scene.semantic and LabelMap.from_array(scene.semantic.values, scene.semantic.legend)
    photo = scene.photo and Photo(scene.photo.path, array=scene.pixels)  # pasting goes by the path
    return pickle.dumps(replace(scene, photo=photo, semantic=semantic), protocol=5)


def _unless_bad(outcome: bytes | BadFile) -> bytes:
    if isinstance(outcome, BadFile):
        raise outcome
    return outcome
