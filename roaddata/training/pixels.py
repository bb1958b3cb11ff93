"""A network's coarse maps to labels at the photo's own size, touching few of its pixels."""

import cv2
import numpy as np
import torch
from torch import Tensor

from roaddata.core.compiled import compiled
from roaddata.core.runs import Array, Mask, Size

_MOST_LOGITS = 2**28  # at full size, on a GPU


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


def winners(logits: Tensor, extent_hw: Array, size_hw: Size) -> Array:
    """(H, W) the highest channel of (C, h, w) logits, stretched bilinearly over `extent_hw`.

    A CPU makes no full-size logits: a channel that wins at four neighbouring cells wins between
    them. A GPU makes them in less time than the CPU takes to spare them.
    """
    if logits.is_cuda and len(logits) <= 256 and len(logits) * extent_hw.prod() <= _MOST_LOGITS:
        whole_hw, scales = np.ceil(extent_hw).astype(int).tolist(), extent_hw / logits.shape[1:]
        full = torch.ops.aten.upsample_bilinear2d(
            logits[None].contiguous(), whole_hw, False, *scales
        )
        return full[0, :, : size_hw[0], : size_hw[1]].max(0).indices.byte().cpu().numpy()
    ys, xs = (
        ((np.arange(side) + 0.5) * cells / extent - 0.5).clip(0, cells - 1)
        for side, cells, extent in zip(size_hw, logits.shape[1:], extent_hw, strict=True)
    )
    cells = logits.permute(1, 2, 0).float().contiguous().cpu().numpy()
    labels = np.empty(size_hw, np.min_scalar_type(len(logits)))
    starts = xs.searchsorted(np.arange(logits.shape[2] + 1))
    _fill(cells, cells.argmax(2), ys, (xs % 1).astype(np.float32), starts, labels)
    return labels


@compiled
def _fill(cells: Array, best: Array, ys: Array, shares: Array, starts: Array, out: Array) -> None:
    """Pixels `starts[j]` to `starts[j + 1]` of a row lie between columns j and j + 1."""
    height, width, channels = cells.shape
    left, slope = np.empty(channels, np.float32), np.empty(channels, np.float32)
    for y in range(len(ys)):
        top = int(ys[y])
        bottom, down = min(top + 1, height - 1), np.float32(ys[y] - top)
        for j in range(width):
            k, label = min(j + 1, width - 1), best[top, j]
            if label == best[top, k] and label == best[bottom, j] and label == best[bottom, k]:
                for x in range(starts[j], starts[j + 1]):
                    out[y, x] = label
                continue
            for c in range(channels):
                left[c] = cells[top, j, c] + down * (cells[bottom, j, c] - cells[top, j, c])
                right = cells[top, k, c] + down * (cells[bottom, k, c] - cells[top, k, c])
                slope[c] = right - left[c]
            for x in range(starts[j], starts[j + 1]):
                highest = np.float32(-np.inf)
                for c in range(channels):
                    value = left[c] + shares[x] * slope[c]
                    if value > highest:
                        highest, label = value, c
                out[y, x] = label
