"""Scenes to training batches. Each batch depends only on the seed and its step."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from roaddata.augment.geometry import Silhouette, View, fitted_size
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile, RoadDataError
from roaddata.core.runs import Array, Size
from roaddata.core.scene import Scene
from roaddata.models.backbone import IMAGENET_MEAN
from roaddata.models.contract import MASK_STRIDE, Batch, Needs, Targets
from roaddata.training.settings import Recipe

_LEAST_SHOWN = 0.1  # an object that a crop leaves less of is ignored, not learnt


@dataclass(frozen=True)
class Inspected:
    """A split whose files have all been opened once."""

    dataset: Dataset  # its labelled frames
    sizes_hw: Sequence[Size]
    objects: int  # that have a mask and are not crowds
    fingerprint: str  # of names, photos and labels


def inspect(dataset: Dataset, workers: int | None) -> Inspected:
    """Raise an error that lists every bad file now, not hours into the run."""
    looks = dataset.map(_look, workers=workers, title="checking")
    kept = [(frame, look) for frame, look in zip(dataset.frames, looks, strict=True) if look]
    if not kept:
        raise RoadDataError(f"the {dataset.splits[0]} split of {dataset.name} has no ground truth")
    sizes, objects, sums = zip(*(look for _, look in kept), strict=True)
    fingerprint = f"{len(kept)}-{zlib.crc32(np.array(sums, '<u4').tobytes()):08x}"
    labelled = replace(dataset, frames=[frame for frame, _ in kept])
    return Inspected(labelled, sizes, sum(objects), fingerprint)


def _look(frame: Frame) -> tuple[Size, int, int] | None:
    scene = frame.load()
    if not scene.labelled:
        return None
    if scene.photo is None:
        raise BadFile(frame.name, "the frame has labels but no photo")
    scene.photo.verify(scene.size_hw)
    masks = scene.masks()
    labels = [(o.label, o.crowd, m.counts) for o, m in zip(scene.objects, masks, strict=True)]
    checksum = zlib.crc32(msgspec.json.encode([frame.name, labels]), zlib.crc32(scene.photo.data))
    if scene.semantic:
        checksum = zlib.crc32(scene.semantic.values.tobytes(), checksum)
    return scene.size_hw, sum(bool(o.shape) and not o.crowd for o in scene.objects), checksum


def padded_size(size_hw: Size) -> Size:
    return -(-size_hw[0] // 32) * 32, -(-size_hw[1] // 32) * 32


def stack_photos(photos: Sequence[Array], canvas_hw: Size) -> Tensor:
    """(B, 3, H, W) uint8, channels last, padded right and below with the mean colour."""
    canvas = np.empty((len(photos), *canvas_hw, 3), np.uint8)
    for target, photo in zip(canvas, photos, strict=True):
        target[:] = np.tile(np.rint(IMAGENET_MEAN).astype(np.uint8), (canvas_hw[1], 1))
        target[: photo.shape[0], : photo.shape[1]] = photo
    return torch.from_numpy(canvas).permute(0, 3, 1, 2)


class Batches(torch.utils.data.Dataset[Batch | RoadDataError]):
    """`batches[step]`. Errors are returned, since a loader's worker would mangle a raised one."""

    def __init__(self, data: Inspected, recipe: Recipe, needs: Needs) -> None:
        self.dataset, self.recipe, self.needs = data.dataset, recipe, needs
        self.numbers = {name: i for i, name in enumerate(data.dataset.classes)}
        self.crop_hw = None if isinstance(recipe.crop, str) else padded_size(recipe.crop)
        if recipe.crop == "typical":
            # One shape for every batch lets the device reuse the kernels that it has prepared.
            sizes = [fitted_size(s, recipe.short_side, recipe.long_side) for s in data.sizes_hw]
            height, width = np.median(sizes, axis=0).astype(int).tolist()
            self.crop_hw = padded_size((height, width))

    def frames_at(self, step: int) -> list[Frame]:
        frames, size = self.dataset.frames, self.recipe.batch_size
        places = [divmod(sample, len(frames)) for sample in range(step * size, (step + 1) * size)]
        return [frames[_order(self.recipe.seed, epoch, len(frames))[i]] for epoch, i in places]

    def __getitem__(self, step: int) -> Batch | RoadDataError:
        try:
            scenes = [frame.load() for frame in self.frames_at(step)]
            rng = np.random.default_rng([self.recipe.seed, 1, step])
            views = [self._view(scene, rng) for scene in scenes]
            photos = [view.photo(scene.pixels) for view, scene in zip(views, scenes, strict=True)]
        except RoadDataError as error:
            return error
        sizes = [view.size_hw for view in views]
        canvas_hw = self.crop_hw or padded_size(tuple(map(max, zip(*sizes, strict=True))))  # type: ignore[arg-type]
        targets = [self.targets(*pair, canvas_hw) for pair in zip(scenes, views, strict=True)]
        return Batch(stack_photos(photos, canvas_hw), sizes, targets)

    def _view(self, scene: Scene, rng: np.random.Generator) -> View:
        recipe = self.recipe
        scale = rng.uniform(*recipe.scale)
        scaled_hw = fitted_size(scene.size_hw, recipe.short_side, recipe.long_side, scale)
        return View.draw(scene.size_hw, scaled_hw, self.crop_hw, rng)

    def targets(self, scene: Scene, view: View, canvas_hw: Size) -> Targets:
        cells_hw = canvas_hw[0] // MASK_STRIDE, canvas_hw[1] // MASK_STRIDE
        ignore = np.zeros(cells_hw, np.uint8)
        if scene.void:
            Silhouette(scene.void, view).draw_on(ignore, MASK_STRIDE)
        labels, shown = [], []
        for instance in scene.objects if self.needs.objects else ():
            silhouette = Silhouette(instance.mask(scene.size_hw), view)
            if instance.crowd or not instance.shape or silhouette.share_shown < _LEAST_SHOWN:
                silhouette.draw_on(ignore, MASK_STRIDE)
            else:
                labels.append(self.numbers[instance.label])
                shown.append(silhouette)
        masks = np.zeros((len(shown) * self.needs.masks, *cells_hw), np.uint8)
        for canvas, silhouette in zip(masks, shown, strict=False):
            silhouette.draw_on(canvas, MASK_STRIDE)
        return Targets(
            labels=torch.tensor(labels, dtype=torch.long),
            boxes_xyxy=torch.tensor([s.box_xyxy for s in shown], dtype=torch.float32).view(-1, 4),
            ignore=torch.from_numpy(ignore),
            masks=torch.from_numpy(masks),
        )

    def stream(self, steps: range, workers: int, device: torch.device) -> Iterator[Batch]:
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            pin_memory=device.type == "cuda",
        )
        for batch in loader:
            if isinstance(batch, RoadDataError):
                raise batch
            yield batch.apply(lambda tensor: tensor.to(device, non_blocking=tensor.is_pinned()))


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, frames: int) -> Array:
    return np.random.default_rng([seed, 0, epoch]).permutation(frames)
