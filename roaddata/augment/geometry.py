"""Scaling, cropping and flipping a scene for training, with exact labels."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from roaddata.core.runs import Array, Box, Mask, Size


def resize_photo(pixels: Array, size_hw: Size) -> Array:
    # Bilinear sampling skips pixels below half size, so halve by averaging first.
    while min(pixels.shape[0] / size_hw[0], pixels.shape[1] / size_hw[1]) >= 2:
        half = pixels.shape[1] // 2, pixels.shape[0] // 2
        pixels = cv2.resize(pixels, half, interpolation=cv2.INTER_LINEAR)
    if pixels.shape[:2] == size_hw:
        return pixels
    return cv2.resize(pixels, size_hw[::-1], interpolation=cv2.INTER_LINEAR)


@dataclass(frozen=True)
class View:
    """A frame scaled to `scaled_hw`, mirrored if `flip`, then cut to `size_hw` at `origin_yx`."""

    source_hw: Size
    scaled_hw: Size
    origin_yx: tuple[int, int]
    size_hw: Size
    flip: bool

    @classmethod
    def draw(
        cls,
        source_hw: Size,
        scaled_hw: Size,
        crop_hw: Size | None,
        rng: np.random.Generator,
        around_xywh: Box | None = None,
    ) -> "View":
        """A random flip, and a random crop of at most `crop_hw` that holds a box of the source."""
        height, width = map(min, scaled_hw, crop_hw or scaled_hw)
        whole = cls(source_hw, scaled_hw, (0, 0), (height, width), bool(rng.random() < 0.5))
        origin = []
        for axis, side in enumerate((height, width)):
            spare = scaled_hw[axis] - side
            first, last = -0.5, spare + 0.5
            if around_xywh:
                low, high = np.sort(whole.from_source(np.cumsum(around_xywh[1 - axis :: 2]), axis))
                first, last = high - side, low
            origin.append(min(max(round(first + rng.random() * (last - first)), 0), spare))
        return replace(whole, origin_yx=(origin[0], origin[1]))

    def photo(self, pixels: Array) -> Array:
        scaled = resize_photo(pixels, self.scaled_hw)
        (y, x), (height, width) = self.origin_yx, self.size_hw
        return (cv2.flip(scaled, 1) if self.flip else scaled)[y : y + height, x : x + width]

    def to_source(self, positions: Array, axis: int) -> Array:
        """Where positions in the view lie in the source; axis 0 is y."""
        scaled = positions + self.origin_yx[axis]
        if axis == 1 and self.flip:
            scaled = self.scaled_hw[1] - scaled
        return scaled * (self.source_hw[axis] / self.scaled_hw[axis])

    def from_source(self, positions: Array, axis: int) -> Array:
        scaled = positions * (self.scaled_hw[axis] / self.source_hw[axis])
        if axis == 1 and self.flip:
            scaled = self.scaled_hw[1] - scaled
        return scaled - self.origin_yx[axis]

    def labels(self, values: Array, stride: int = 1) -> Array:
        """An (H, W) label map as seen at the centre of each cell: never interpolated."""
        for axis, side in enumerate(self.size_hw):
            centres = (np.arange(-(-side // stride)) + 0.5) * stride
            nearest = self.to_source(centres, axis).astype(np.intp)
            values = values.take(nearest.clip(0, self.source_hw[axis] - 1), axis=axis)
        return values


class Silhouette:
    """A mask as a view shows it."""

    def __init__(self, mask: Mask, view: View) -> None:
        patch, self._window = mask.patch()
        self._view, self._shape = view, patch.shape
        self._sums = cv2.integral(patch.view(np.uint8)) if patch.size else np.zeros((1, 1))
        limits = [np.sort(self._in_patch(np.array([0, view.size_hw[a]]), a)) for a in (0, 1)]
        (top, bottom), (left, right) = ((round(low), round(high)) for low, high in limits)
        shown = np.ascontiguousarray(patch[top:bottom, left:right]).view(np.uint8)
        self.share_shown = np.count_nonzero(shown) / max(self._sums[-1, -1], 1)
        x, y, width, height = cv2.boundingRect(shown) if shown.size else (0, 0, 0, 0)
        xs = np.array([x, x + width]) + left + self._window[1].start
        ys = np.array([y, y + height]) + top + self._window[0].start
        x0, x1 = np.sort(view.from_source(xs, 1)).clip(0, view.size_hw[1])
        y0, y1 = np.sort(view.from_source(ys, 0)).clip(0, view.size_hw[0])
        self.box_xyxy: Box = x0, y0, x1, y1

    def coverage(self, edges_y: Array, edges_x: Array) -> Array:
        """The share of each cell that the mask covers, 0-255, for cell edges in the view."""
        sums, view = self._sums, self._view
        for axis, edges in enumerate((edges_y, edges_x)):
            at = self._in_patch(edges.clip(0, view.size_hw[axis]), axis)
            before = at.astype(np.intp)
            after = np.minimum(before + 1, self._shape[axis])
            low = sums.take(before, axis)
            sums = low + (sums.take(after, axis) - low) * np.expand_dims(at - before, 1 - axis)
        cells = np.outer(*(np.diff(view.to_source(e, a)) for a, e in enumerate((edges_y, edges_x))))
        return (255 * np.diff(np.diff(sums, axis=0), axis=1) / cells + 0.5).astype(np.uint8)

    def over_box(self, side: int) -> Array:
        """(side, side) coverage, stretched over the box."""
        x0, y0, x1, y1 = self.box_xyxy
        return self.coverage(np.linspace(y0, y1, side + 1), np.linspace(x0, x1, side + 1))

    def draw_on(self, canvas: Array, stride: int) -> None:
        """Raise each cell of the uint8 `canvas` to the mask's coverage of it."""
        x0, y0 = (int(side // stride) for side in self.box_xyxy[:2])
        x1, y1 = (int(-(-side // stride)) for side in self.box_xyxy[2:])
        if x1 > x0 and y1 > y0:
            covered = self.coverage(np.arange(y0, y1 + 1) * stride, np.arange(x0, x1 + 1) * stride)
            np.maximum(canvas[y0:y1, x0:x1], covered, out=canvas[y0:y1, x0:x1])

    def _in_patch(self, positions: Array, axis: int) -> Array:
        source = self._view.to_source(positions, axis) - self._window[axis].start
        return source.clip(0, self._shape[axis])
