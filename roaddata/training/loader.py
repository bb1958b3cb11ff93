"""Scenes to training batches. Each sample depends only on the seed and its number."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from roaddata.augment import CopyPaste
from roaddata.augment.geometry import View
from roaddata.core.dataset import Frame
from roaddata.core.errors import RoadDataError
from roaddata.core.images import look_up
from roaddata.core.parallel import may_start_processes, process_context
from roaddata.core.runs import Array, Size
from roaddata.core.scene import Scene
from roaddata.models.contract import Batch
from roaddata.models.layers import IMAGENET_MEAN
from roaddata.training.cache import Scenes
from roaddata.training.inspection import Inspected
from roaddata.training.settings import Recipe
from roaddata.training.targets import TargetMaker, two_by_two
from roaddata.training.team import Team

Shot = tuple[Scene, View]
_PASTED_SHARE = 0.5  # as if each frame had one pasted copy
_GOLDEN = 0x9E3779B9  # spreads the runs' seeds over the 32 bits that torch keeps on a CPU


def padded_size(size_hw: Sequence[int]) -> Size:
    return -(-size_hw[0] // 32) * 32, -(-size_hw[1] // 32) * 32


def stack_photos(photos: Sequence[Array], canvas_hw: Size, pinned: bool = False) -> Tensor:
    """(B, 3, H, W) uint8, channels last, padded right and below with the mean colour."""
    canvas = torch.empty(len(photos), *canvas_hw, 3, dtype=torch.uint8, pin_memory=pinned)
    row = np.tile(np.rint(IMAGENET_MEAN).astype(np.uint8), (canvas_hw[1], 1))
    for target, photo in zip(canvas.numpy(), photos, strict=True):
        height, width = photo.shape[:2]
        target[:height, :width], target[:height, width:], target[height:] = photo, row[width:], row
    return canvas.permute(0, 3, 1, 2)


class Batches(torch.utils.data.Dataset[Batch | RoadDataError]):
    """`batches[step]`. Errors are returned, since a loader's worker would mangle a raised one."""

    def __init__(
        self,
        data: Inspected,
        recipe: Recipe,
        targets: TargetMaker,
        paste: CopyPaste | None = None,
        team: Team | None = None,
        scenes: Scenes | None = None,
    ) -> None:
        self.frames, self.looks = data.dataset.frames, data.looks
        self.scenes = scenes or Scenes(data)
        self.recipe, self.targets, self.paste, self.team = recipe, targets, paste, team or Team()
        # One shape for every batch lets the device reuse the kernels that it has prepared.
        typical = np.median([recipe.fitted(look.size_hw) for look in data.looks], axis=0)
        most = typical if isinstance(recipe.crop, str) else np.minimum(typical, recipe.crop)
        self.crop_hw = None if recipe.crop == "none" else padded_size(most.astype(int).tolist())
        can_tile = self.crop_hw and not targets.needs.semantic
        self.sparse = [i for i, look in enumerate(data.looks) if look.sparse and can_tile]

    def _samples_at(self, step: int) -> range:
        return range(step * self.recipe.batch_size, (step + 1) * self.recipe.batch_size)

    def _index_of(self, sample: int) -> int:
        epoch, place = divmod(sample, len(self.frames))
        return _order(self.recipe.seed, epoch, len(self.frames))[place]

    def frames_at(self, step: int) -> list[Frame]:
        return [self.frames[self._index_of(sample)] for sample in self._samples_at(step)]

    def __getitem__(self, step: int) -> Batch | RoadDataError:
        numbers, samples, photos = self.team.share(self._samples_at(step)), [], []
        try:
            for n in numbers:
                # Pasting has its own stream, so that runs with and without it see the same views.
                rng, pasting = (np.random.default_rng([self.recipe.seed, i, n]) for i in (1, 2))
                samples.append(self._shots(self._index_of(n), rng, pasting))
                photos.append(self._photo(samples[-1], rng))
        except RoadDataError as error:
            return error
        sizes: list[Any] = [photo.shape[:2] for photo in photos]
        canvas_hw = self.crop_hw or padded_size(np.max(sizes, axis=0).tolist())
        targets = [
            two_by_two([self.targets(*shot, _halved(canvas_hw)) for shot in shots])
            if len(shots) > 1
            else self.targets(*shots[0], canvas_hw)
            for shots in samples
        ]
        seeds = [(self.recipe.seed * _GOLDEN + n) % 2**32 for n in numbers]
        targets = list(map(self.targets.finished, targets, seeds))
        return Batch(stack_photos(photos, canvas_hw), sizes, targets)

    def _shots(
        self, index: int, rng: np.random.Generator, pasting: np.random.Generator
    ) -> list[Shot]:
        """One view of the frame or, if it is mostly empty, tiles of it and three like it."""
        recipe, indices, crop_hw = self.recipe, [index], self.crop_hw
        if crop_hw and self.sparse and self.looks[index].sparse and rng.random() < recipe.tiled:
            indices += [self.sparse[i] for i in rng.integers(len(self.sparse), size=3)]
            crop_hw = _halved(crop_hw)
        shots = []
        for scene in (self.scenes[i] for i in indices):
            scaled_hw = recipe.fitted(scene.size_hw, rng.uniform(*recipe.scale))
            around = None
            if len(indices) > 1 and scene.objects:
                around = scene.objects[int(rng.integers(len(scene.objects)))].box_xywh
            view = View.draw(scene.size_hw, scaled_hw, crop_hw, rng, around)
            if self.paste and pasting.random() < _PASTED_SHARE:
                scene = self.paste(scene, pasting)
            shots.append((scene, view))
        return shots

    def _photo(self, shots: Sequence[Shot], rng: np.random.Generator) -> Array:
        photo, *others = (view.photo(scene.pixels) for scene, view in shots)
        if others and self.crop_hw:
            tiles = stack_photos([photo, *others], _halved(self.crop_hw)).permute(0, 2, 3, 1)
            photo = tiles.unflatten(0, (2, 2)).transpose(1, 2).reshape(*self.crop_hw, 3).numpy()
        if self.recipe.gamma == 1:
            return photo
        curve = np.linspace(0, 1, 256) ** self.recipe.gamma ** rng.uniform(-1, 1)
        return look_up(np.rint(255 * curve).astype(np.uint8), photo)

    def stream(self, steps: range, workers: int, device: torch.device) -> Iterator[Batch]:
        workers *= may_start_processes()
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            multiprocessing_context=process_context() if workers else None,
            pin_memory=device.type == "cuda",
        )
        for batch in loader:
            if isinstance(batch, RoadDataError):
                raise batch
            yield batch.apply(lambda tensor: tensor.to(device, non_blocking=tensor.is_pinned()))


def _halved(size_hw: Size) -> Size:
    return size_hw[0] // 2, size_hw[1] // 2


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, frames: int) -> Array:
    return np.random.default_rng([seed, 0, epoch]).permutation(frames)
