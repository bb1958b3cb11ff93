"""Which photos look alike, and whether anything has changed between two of one view."""

import hashlib
import io
from collections.abc import Iterable, Sequence

import cv2
import msgspec
import numpy as np
from PIL import Image, ImageOps

from roaddata.core.errors import blame
from roaddata.core.images import Photo
from roaddata.core.runs import Array

# Correlations of signatures; unrelated photos lie near 0.
NEAR_DUPLICATE = 0.9  # re-saved, resized or slightly cropped copies lie above
SAME_PLACE = 0.75  # enough for two photos whose numbers follow each other
NEIGHBOUR = 0.35  # most frames taken a second apart from a moving car lie above
_SIDE = 32
_FREQUENCY = np.add.outer(np.arange(_SIDE), np.arange(_SIDE))
_KEPT = (_FREQUENCY > 0) & (_FREQUENCY < 16)
_ORDERS, _REACH = 24, 3


class Print(msgspec.Struct, frozen=True, gc=False):
    digest: bytes  # of the file
    signature: bytes  # the coarse structure as int8, whatever the size, brightness and contrast


def fingerprint(photo: Photo) -> Print:
    with blame(photo.path):
        if photo.header.format == "JPEG":
            image = Image.open(io.BytesIO(photo.data))
            image.draft("L", (4 * _SIDE, 4 * _SIDE))  # decodes at up to an eighth of the size
            turned = photo.header.orientation != 1
            grey = np.asarray((ImageOps.exif_transpose(image) if turned else image).convert("L"))
        else:
            grey = cv2.cvtColor(photo.pixels, cv2.COLOR_RGB2GRAY)
    small = cv2.resize(grey.astype(np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    # Weighting by frequency stops "bright sky, dark road" from making all streets alike.
    weights = (cv2.dct(small) * _FREQUENCY)[_KEPT]
    signature = np.rint(weights * 127 / max(np.abs(weights).max(), 1)).astype(np.int8)
    return Print(hashlib.sha256(photo.data).digest()[:16], signature.tobytes())


def blank(number: int) -> Print:
    """For a frame without a photo: like no other."""
    return Print(b"%d" % number, bytes(int(_KEPT.sum())))


def unit_vectors(prints: Sequence[Print]) -> Array:
    """(N, D) float32, whose dot products are the photos' correlations. A blank photo is all 0."""
    stored = np.frombuffer(b"".join(p.signature for p in prints), np.int8)
    vectors = stored.reshape(len(prints), int(_KEPT.sum())).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1)


def near_duplicates(prints: Sequence[Print]) -> dict[tuple[int, int], float]:
    """Pairs (i, j), i < j, of equal files or like photos, with their correlation.

    Photos are sorted by which side of random planes they lie on, which puts like ones together,
    and each is compared with the next few. That takes N log N even if all are alike; the pairs
    then connect the whole set without being complete.
    """
    vectors, rng = unit_vectors(prints), np.random.default_rng(0)
    pairs, first = dict[tuple[int, int], float](), dict[bytes, int]()
    centred = vectors - vectors.sum(axis=0) / max(len(prints), 1) / 2
    for _ in range(_ORDERS):
        sides = centred @ rng.standard_normal((vectors.shape[1], 32), np.float32) > 0
        order = np.argsort(np.packbits(sides, axis=1).view(">u4").ravel(), kind="stable")
        ordered = vectors[order]
        for step in range(1, _REACH + 1):
            likeness = np.einsum("nd,nd->n", ordered[:-step], ordered[step:])
            at = np.flatnonzero(likeness >= NEAR_DUPLICATE)
            # Where nearly all are alike, one round of pairs connects them.
            if len(pairs) < 8 * len(prints):
                ends = np.sort([order[at], order[at + step]], axis=0).tolist()
                pairs.update(zip(zip(*ends, strict=True), likeness[at].tolist(), strict=True))
    for i, own in enumerate(prints):
        if (j := first.setdefault(own.digest, i)) != i:
            pairs[j, i] = 1.0
    return pairs


def connected(count: int, pairs: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The groups of 0..count-1 that `pairs` join, each in order, by their first member."""
    parent = list(range(count))

    def root(i: int) -> int:
        while parent[i] != i:
            parent[i] = i = parent[parent[i]]
        return i

    for i, j in pairs:
        parent[root(i)] = root(j)
    groups: dict[int, list[int]] = {}
    for i in range(count):
        groups.setdefault(root(i), []).append(i)
    return list(groups.values())


def same_picture(first: Array, second: Array) -> bool:
    """Whether two RGB photos differ only as re-saving and resizing make them."""
    size = min(first.shape[1::-1], second.shape[1::-1])
    views = [cv2.resize(own, size, interpolation=cv2.INTER_AREA) for own in (first, second)]
    return not changed(smoothed(views[0]), smoothed(views[1]), threshold=20)


def smoothed(pixels: Array, ignore_xywh: Iterable[tuple[int, int, int, int]] = ()) -> Array:
    """An RGB photo as `changed` takes it: float32, averaged over about six pixels each way."""
    size = (max(pixels.shape[1] // 2, 1), max(pixels.shape[0] // 2, 1))
    half = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    for x, y, width, height in ignore_xywh:
        half[y // 2 : (y + height) // 2 + 1, x // 2 : (x + width) // 2 + 1] = 0
    return cv2.boxFilter(half, cv2.CV_32F, (3, 3))


def changed(before: Array, after: Array, threshold: float = 12.0) -> bool:
    """Whether any one spot differs by more than noise and a change of light explain.

    The largest difference counts, never the mean, so that a stone a few pixels wide is enough.
    """
    if before.shape != after.shape:
        return True
    gain = (np.array(cv2.mean(after)[:3]) + 1) / (np.array(cv2.mean(before)[:3]) + 1)
    if np.abs(np.log(gain)).max() > 0.4:
        return True
    difference = after - before * gain.astype(np.float32)
    difference -= cv2.blur(difference, (63, 63))  # light that changes smoothly across the view
    difference = np.abs(difference)
    noise = 1.5 * float(np.median(difference[::5, ::5]))  # its standard deviation
    # Compression and a trembling camera disturb the edges that both pictures have.
    edges = [cv2.morphologyEx(own, cv2.MORPH_GRADIENT, np.ones((5, 5))) for own in (before, after)]
    excess = difference - 0.25 * np.minimum(*edges)
    return bool(excess.max() > np.clip(6 * noise, threshold, 2.5 * threshold))
