"""A pinhole camera that paints a photo and its Cityscapes instance ids together.

World coordinates are metres: x to the right, y up from the road, z ahead.
"""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from roaddata.core.classes import CITYSCAPES_IDS
from roaddata.core.runs import Array, Size

Point = tuple[float, float, float]
_CAMERA_HEIGHT = 1.7
_SUBPIXEL_BITS = 4


class Canvas:
    def __init__(self, size_hw: Size, rng: np.random.Generator) -> None:
        self.rng, self.size_hw = rng, size_hw
        self.pixels = np.zeros((*size_hw, 3), np.uint8)
        self.ids = np.full(size_hw, CITYSCAPES_IDS["sky"], np.uint16)
        self.focal = 1.45 * size_hw[0]
        self.vanishing = np.array(size_hw[::-1]) * (
            rng.uniform(0.44, 0.56),
            rng.uniform(0.42, 0.46),
        )
        self._counts = Counter[str]()

    def stuff(self, name: str) -> int:
        return CITYSCAPES_IDS[name]

    def thing(self, name: str) -> int:
        """The id of a new object."""
        self._counts[name] += 1
        return CITYSCAPES_IDS[name] * 1000 + self._counts[name] - 1

    def colour(self, base: ArrayLike, spread: float = 12) -> Array:
        return np.clip(
            np.add(base, self.rng.normal(0, spread)) + self.rng.normal(0, spread / 3, 3), 0, 255
        )

    def polygon(
        self, points: Sequence[Point] | Array, colour: ArrayLike, value: int | None
    ) -> None:
        """Fill a flat shape. With `value` None it is a detail, and the labels stay as they are."""
        x, y, z = np.transpose(points)
        projected = self.vanishing + self.focal * np.stack(
            (x / z, (_CAMERA_HEIGHT - y) / z), axis=1
        )
        ring = [np.rint(projected * 2**_SUBPIXEL_BITS).astype(np.int32)]
        cv2.fillPoly(self.pixels, ring, np.clip(colour, 0, 255).tolist(), shift=_SUBPIXEL_BITS)
        if value is not None:
            cv2.fillPoly(self.ids, ring, value, shift=_SUBPIXEL_BITS)

    def upright(
        self, at_xz: tuple[float, float], outline: ArrayLike, colour: ArrayLike, value: int | None
    ) -> None:
        """A shape that faces the camera, as (x, y) points around its foot."""
        dx, y = np.transpose(outline)
        self.polygon(np.stack((at_xz[0] + dx, y, np.full(len(y), at_xz[1])), 1), colour, value)

    def ground(
        self, xs: Sequence[float], zs: Sequence[float], colour: ArrayLike, value: int | None
    ) -> None:
        self.polygon([(x, 0, z) for x, z in box(*xs, *zs)], colour, value)

    def wall(
        self,
        x: float,
        zs: Sequence[float],
        ys: Sequence[float],
        colour: ArrayLike,
        value: int | None,
    ) -> None:
        """An upright rectangle along the street."""
        self.polygon([(x, y, z) for z, y in box(*zs, *ys)], colour, value)


def box(left: float, right: float, low: float, high: float) -> list[tuple[float, float]]:
    return [(left, low), (right, low), (right, high), (left, high)]


def oval(x: float, y: float, radius_x: float, radius_y: float) -> Array:
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    return np.stack((x + radius_x * np.cos(angles), y + radius_y * np.sin(angles)), axis=1)
