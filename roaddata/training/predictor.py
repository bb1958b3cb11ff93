"""Running a trained model on photos."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from roaddata.augment.geometry import resize_photo
from roaddata.core.errors import RoadDataError
from roaddata.core.images import LabelMap, Photo
from roaddata.core.runs import Array, Size, masks_of
from roaddata.core.scene import Instance, Scene
from roaddata.models import Model, Prediction
from roaddata.models.contract import Objects, Segments
from roaddata.training import checkpoint
from roaddata.training.checkpoint import Checkpoint
from roaddata.training.device import autocast, choose_device, choose_precision
from roaddata.training.loader import padded_size, stack_photos
from roaddata.training.pixels import paste_mask, winners
from roaddata.training.tiles import joined, tile_windows

PhotoLike = Photo | Array | str | PathLike[str]


@dataclass(frozen=True)
class Predicted(Scene):
    """`objects` have scores, best first. A panoptic model also fuses them with `semantic`."""

    panoptic: Scene | None = None


class Predictor:
    """`Predictor(run)(photo)`, where a photo is a path or an (H, W, 3) uint8 RGB array.

    With `tile`, a photo larger than the network's input is also seen unshrunk, piece by piece.
    Objects that score under `least_score` are left out, which saves drawing their masks.
    """

    def __init__(
        self,
        run: str | PathLike[str] | tuple[Checkpoint, Model],
        *,
        device: str | None = None,
        max_detections: int = 100,
        least_score: float = 0,
        batch_size: int | None = None,
        tile: bool = False,
    ) -> None:
        self.checkpoint, model = run if isinstance(run, tuple) else checkpoint.load_model(Path(run))
        self.device, self.max_detections = choose_device(device), max_detections
        self.model = model.for_inference().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.model.least_score = least_score
        self.recipe, self.tile = self.checkpoint.plan.recipe, tile
        self.dtype = choose_precision(self.device, self.recipe.precision)
        self.batch_size = batch_size or (1 if self.device.type == "cpu" else 8)
        self._legend = dict(enumerate(model.semantic_classes))

    def __call__(self, photo: PhotoLike) -> Predicted:
        return next(self.stream([photo]))

    def stream(self, photos: Iterable[PhotoLike]) -> Iterator[Predicted]:
        """A scene for each photo, in order. Only photos that pad alike share a batch."""
        scenes = self._untiled(photos)
        return map(self._with_tiles, scenes) if self.tile else scenes

    def _with_tiles(self, whole: Predicted) -> Predicted:
        windows = tile_windows(whole.size_hw, self.recipe.short_side, self.recipe.long_side)
        if len(windows) == 1:
            return whole
        tiles = list(self._untiled(whole.pixels[window] for window in windows))
        fused = [tile.panoptic for tile in tiles if tile.panoptic]
        panoptic = whole.panoptic and joined(whole.panoptic, fused, windows)
        if panoptic:  # the best object takes any pixel that two tiles gave to different ones
            panoptic = replace(panoptic, objects=panoptic.objects[::-1]).flattened()
        return replace(joined(whole, tiles, windows), panoptic=panoptic)

    def _untiled(self, photos: Iterable[PhotoLike]) -> Iterator[Predicted]:
        prepared = map(self._prepared, map(as_photo, photos))
        for _, alike in itertools.groupby(prepared, lambda pair: padded_size(pair[1].shape[:2])):
            while batch := list(itertools.islice(alike, self.batch_size)):
                predictions = self._predict([scaled for _, scaled in batch])
                for (photo, scaled), prediction in zip(batch, predictions, strict=True):
                    yield self._scene(photo, scaled.shape[:2], prediction)

    @torch.no_grad()
    def inner_maps(self, photo: PhotoLike) -> dict[str, Array]:
        """The (channels, h, w) maps at stride 4 that the model's paper has pictures of."""
        scaled = self._prepared(as_photo(photo))[1]
        images = stack_photos([scaled], padded_size(scaled.shape)).to(self.device)
        with autocast(self.device, self.dtype):
            maps = self.model.inner_maps(images)
        shown = np.s_[0, :, : -(-scaled.shape[0] // 4), : -(-scaled.shape[1] // 4)]
        return {name: planes[shown].float().cpu().numpy() for name, planes in maps.items()}

    def _prepared(self, photo: Photo) -> tuple[Photo, Array]:
        return photo, resize_photo(photo.pixels, self.recipe.fitted(photo.header.size_hw))

    @torch.no_grad()
    def _predict(self, photos: Sequence[Array]) -> list[Prediction]:
        sizes, pinned = [photo.shape[:2] for photo in photos], self.device.type == "cuda"
        images = stack_photos(photos, padded_size(sizes[0]), pinned)
        images = images.to(self.device, non_blocking=pinned)
        with autocast(self.device, self.dtype):
            return self.model.predict(images, sizes, self.max_detections)

    def _scene(self, photo: Photo, scaled_hw: Size, prediction: Prediction) -> Predicted:
        size_hw = photo.header.size_hw
        factors_hw = np.divide(size_hw, scaled_hw)
        extent_hw = factors_hw * padded_size(scaled_hw)
        objects, semantic, panoptic = [], None, None
        if prediction.objects:
            sure = prediction.objects.scores.double() >= self.model.least_score
            found = prediction.objects.apply(lambda own: own[sure].cpu())
            objects = instances(found, self.model.classes, factors_hw, size_hw)
        if prediction.semantic is not None:
            labels = winners(prediction.semantic, extent_hw, size_hw)
            semantic = LabelMap.from_array(labels, self._legend)
        if prediction.panoptic:
            panoptic = self._fused(prediction.panoptic, extent_hw, photo)
        return Predicted(size_hw, objects, photo, semantic, panoptic=panoptic)

    def _fused(self, segments: Segments, extent_hw: Array, photo: Photo) -> Scene:
        ids = winners(segments.logits, extent_hw, photo.header.size_hw)
        classes, scores = segments.classes.cpu().numpy().astype(np.uint8), segments.scores.tolist()
        objects = [
            Instance.of(self._legend[classes[i]], mask, score=scores[i])
            for i, mask in masks_of(ids, lowest=0).items()
            if scores[i]
        ]
        return Scene(ids.shape, objects, photo, LabelMap.from_array(classes[ids], self._legend))


def instances(
    found: Objects, classes: Sequence[str], factors_hw: Array, size_hw: Size
) -> list[Instance]:
    """A network's objects in a frame that is `factors_hw` times the size of its input."""
    extents = found.extents_xyxy.numpy() * np.tile(factors_hw[::-1], 2)
    objects = []
    for i in found.scores.argsort(descending=True, stable=True).tolist():
        mask = paste_mask(found.masks[i].numpy(), extents[i], size_hw)
        if not (area := mask.area):
            continue
        box, attributes = mask.box, None
        if found.box_scores is not None:
            x0, y0, x1, y1 = extents[i].round(2).tolist()
            box = x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)
            if found.box_scores[i] != found.scores[i]:
                attributes = {"box_score": float(found.box_scores[i])}
        label, score = classes[int(found.labels[i])], float(found.scores[i])
        objects.append(Instance(label, mask, box, area, False, score, attributes))
    return objects


def as_photo(photo: PhotoLike) -> Photo:
    if isinstance(photo, np.ndarray):
        if photo.ndim != 3 or photo.shape[2] != 3 or photo.dtype != np.uint8 or not photo.size:
            raise RoadDataError(f"a photo is (H, W, 3) uint8, not {photo.shape} {photo.dtype}")
        return Photo.from_array(photo)
    return photo if isinstance(photo, Photo) else Photo(Path(photo))
