"""Running a trained model on photos."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path

import cv2
import numpy as np
import torch

from roaddata.augment.geometry import fitted_size, resize_photo
from roaddata.core.errors import RoadDataError
from roaddata.core.images import Photo
from roaddata.core.runs import Array, Mask, Size
from roaddata.core.scene import Instance, Scene
from roaddata.models import Model, Prediction
from roaddata.training import checkpoint
from roaddata.training.checkpoint import Checkpoint
from roaddata.training.device import autocast, choose_device, choose_precision
from roaddata.training.loader import padded_size, stack_photos

PhotoLike = Photo | Array | str | PathLike[str]


class Predictor:
    """`Predictor(run)(photo)` gives a `Scene` whose objects have scores, best first.

    A photo is a path or an (H, W, 3) uint8 RGB array.
    """

    def __init__(
        self,
        run: str | PathLike[str] | tuple[Checkpoint, Model],
        *,
        device: str | None = None,
        max_detections: int = 100,
        batch_size: int | None = None,
    ) -> None:
        self.checkpoint, model = run if isinstance(run, tuple) else checkpoint.load_model(Path(run))
        self.device, self.max_detections = choose_device(device), max_detections
        self.model = model.to(self.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self.recipe = self.checkpoint.plan.recipe
        self.dtype = choose_precision(self.device, self.recipe.precision)
        self.batch_size = batch_size or (1 if self.device.type == "cpu" else 8)

    def __call__(self, photo: PhotoLike) -> Scene:
        return next(self.stream([photo]))

    def stream(self, photos: Iterable[PhotoLike]) -> Iterator[Scene]:
        """A scene for each photo, in order. Only photos that pad alike share a batch."""
        prepared = map(self._prepared, map(_as_photo, photos))
        for _, alike in itertools.groupby(prepared, lambda pair: padded_size(pair[1].shape[:2])):
            while batch := list(itertools.islice(alike, self.batch_size)):
                predictions = self._predict([scaled for _, scaled in batch])
                for (photo, scaled), prediction in zip(batch, predictions, strict=True):
                    yield self._scene(photo, scaled.shape[:2], prediction)

    def _prepared(self, photo: Photo) -> tuple[Photo, Array]:
        size_hw = fitted_size(photo.header.size_hw, self.recipe.short_side, self.recipe.long_side)
        return photo, resize_photo(photo.pixels, size_hw)

    @torch.no_grad()
    def _predict(self, photos: Sequence[Array]) -> list[Prediction]:
        sizes = [photo.shape[:2] for photo in photos]
        images = stack_photos(photos, padded_size(sizes[0])).to(self.device)
        with autocast(self.device, self.dtype):
            predictions = self.model.predict(images, sizes, self.max_detections)
        return [prediction.apply(torch.Tensor.cpu) for prediction in predictions]

    def _scene(self, photo: Photo, scaled_hw: Size, prediction: Prediction) -> Scene:
        size_hw = photo.header.size_hw
        factors = np.tile(np.divide(size_hw, scaled_hw)[::-1], 2)
        extents = prediction.extents_xyxy.numpy() * factors
        objects = []
        for i, probabilities in enumerate(prediction.masks.numpy()):
            if (mask := paste_mask(probabilities, extents[i], size_hw)).area:
                label = self.model.classes[prediction.labels[i]]
                objects.append(Instance.of(label, mask, score=float(prediction.scores[i])))
        return Scene(size_hw, objects, photo)


def _as_photo(photo: PhotoLike) -> Photo:
    if isinstance(photo, np.ndarray):
        if photo.ndim != 3 or photo.shape[2] != 3 or photo.dtype != np.uint8 or not photo.size:
            raise RoadDataError(f"a photo is (H, W, 3) uint8, not {photo.shape} {photo.dtype}")
        return Photo.from_array(photo)
    return photo if isinstance(photo, Photo) else Photo(Path(photo))


def paste_mask(probabilities: Array, extent_xyxy: Array, size_hw: Size) -> Mask:
    """Stretch (h, w) probabilities over their extent in a frame, and cut them at one half.

    Only the window that can pass the cut is resampled.
    """
    x, y, width, height = cv2.boundingRect((probabilities > 0.5).view(np.uint8))
    origin, end = extent_xyxy[:2], extent_xyxy[2:]
    cell = (end - origin) / probabilities.shape[::-1]
    low = np.maximum(origin + cell * (x - 0.5, y - 0.5), origin).round().clip(0).astype(int)
    high = np.minimum(origin + cell * (x + width + 0.5, y + height + 0.5), end).round()
    extent_wh = np.minimum(high, size_hw[::-1]).astype(int) - low
    if not width or extent_wh.min() < 1:
        return Mask.union([], size_hw)
    start = (low + 0.5 - origin) / cell - 0.5  # of the window's first pixel, in cells
    window = cv2.warpAffine(
        probabilities,
        np.array([[1 / cell[0], 0, start[0]], [0, 1 / cell[1], start[1]]]),
        extent_wh.tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return Mask.from_array(window > 0.5, size_hw, (int(low[0]), int(low[1])))
