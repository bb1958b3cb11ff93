"""Cutting the groups of objects that can be pasted out of one scene."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from roaddata.augment.matching import Colour, histogram, mean_colour
from roaddata.augment.rules import Rules
from roaddata.core.images import UNNAMED, look_up
from roaddata.core.runs import Array, Box, Mask, Size, Window, paint_over
from roaddata.core.scene import Instance, Scene

_OCCLUDER, _SUPPORT = 254, 255  # in a map whose other values are positions in `Rules.pasted`, + 1


@dataclass(frozen=True)
class Group:
    """Objects that touch and so move together, cut to their box."""

    pixels: Array  # (h, w, 3) uint8
    parts: Array  # (h, w) uint8: 0 outside, else 1 + a position in `labels`
    labels: tuple[str, ...]
    objects: int  # the first this many parts are objects; the rest are semantic classes only
    lowest_row: int
    source: str
    source_hw: Size
    histogram: Array  # (3, 256) of the whole source photo
    surround: Colour  # of the source photo just outside the group

    def scaled(self, factor: float) -> "Group | None":
        """None if a part vanishes."""
        size_wh = [max(round(side * factor), 1) for side in self.parts.shape[::-1]]
        parts = cv2.resize(self.parts, size_wh, interpolation=cv2.INTER_NEAREST_EXACT)
        if not np.bincount(parts.ravel(), minlength=len(self.labels) + 1)[1:].all():
            return None
        how = cv2.INTER_AREA if factor < 1 else cv2.INTER_LINEAR
        x, y, width, height = cv2.boundingRect(parts)
        tight = np.s_[y : y + height, x : x + width]
        pixels = cv2.resize(self.pixels, size_wh, interpolation=how)
        return replace(self, pixels=pixels[tight], parts=parts[tight])


def source_of(scene: Scene) -> str:
    """What tells a scene's photo from the others, so that it is not pasted into itself."""
    if scene.photo is None or scene.photo.path != UNNAMED:
        return str(scene.photo and scene.photo.path)
    return str(zlib.crc32(scene.photo.pixels[::16, ::16].tobytes()))


def cut_groups(scene: Scene, rules: Rules) -> tuple[list[Group], Counter[str]]:
    """The scene's usable groups, and why the others would float or look cut."""
    numbers = {name: i for i, name in enumerate(rules.pasted, start=1)}
    roles = dict.fromkeys(rules.supports, _SUPPORT) | dict.fromkeys(rules.occluders, _OCCLUDER)
    if scene.semantic:
        classes = look_up(scene.semantic.table(roles | numbers, 0), scene.semantic.values)
    else:
        classes = np.zeros(scene.size_hw, np.uint8)
    objects = [o for o in scene.objects if o.shape and o.label in numbers]
    masks = [instance.mask(scene.size_hw) for instance in objects]
    paint_over(classes, masks, [numbers[instance.label] for instance in objects])

    groups, counts = [], None
    rejected = Counter("only a box" for o in scene.objects if not o.shape and o.label in numbers)
    for family in rules.families:
        members = np.zeros(256, np.uint8)
        members[[numbers[name] for name in family]] = 1
        kin = [(o, m) for o, m in zip(objects, masks, strict=True) if o.label in family]
        boxes = np.array([mask.box for _, mask in kin]).reshape(-1, 4).T.copy()
        for inside, window in _components(look_up(members, classes)):
            cause = _misplaced(classes, inside, window, rules, bool(scene.semantic))
            near = [] if cause else [kin[i] for i in np.flatnonzero(meets(boxes, window))]
            found = cause or _parts(classes[window], inside, window, near, rules)
            if isinstance(found, str):
                rejected[found] += 1
                continue
            counts = histogram(scene.pixels) if counts is None else counts
            pixels, lowest = scene.pixels[window].copy(), window[0].stop - 1
            light = counts, _surround(scene.pixels, inside, window)
            groups.append(Group(pixels, *found, lowest, source_of(scene), scene.size_hw, *light))
    return groups, rejected


def meets(box_xywh: Box | Array, window: Window) -> Any:
    """For one box, or for each of (4, N)."""
    (x, y, width, height), (rows, columns) = box_xywh, window
    across = (columns.start - width < x) & (x < columns.stop)
    return across & (rows.start - height < y) & (y < rows.stop)


def _surround(pixels: Array, inside: Array, window: Window) -> Colour:
    """The mean colour of a thin ring round a group."""
    (rows, columns), (height, width) = window, pixels.shape[:2]
    reach = min(12, rows.start, columns.start, height - rows.stop, width - columns.stop)
    padded = _padded(inside, reach)
    around = pixels[rows.start - reach :, columns.start - reach :][: len(padded), : padded.shape[1]]
    return mean_colour(around, cv2.dilate(padded, None, iterations=reach) - padded)


def _padded(inside: Array, reach: int) -> Array:
    return cv2.copyMakeBorder(inside.view(np.uint8), *[reach] * 4, cv2.BORDER_CONSTANT, value=0)


def _components(member: Array) -> list[tuple[Array, Window]]:
    """Each 8-connected piece of a map of 0 and 1, as a bool patch and its place."""
    # Following outlines costs far less than labelling every pixel of a mostly empty frame.
    contours, nesting = cv2.findContours(member, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    pieces = []
    for i, contour in enumerate(contours):
        if nesting[0, i, 3] < 0:  # not a hole
            x, y, width, height = cv2.boundingRect(contour)
            window = np.s_[y : y + height, x : x + width]
            patch = member[window].copy()
            cv2.floodFill(patch, None, (contour[0, 0] - (x, y)).tolist(), 2, flags=8)
            pieces.append((patch == 2, window))
    return pieces


def _misplaced(
    classes: Array, inside: Array, window: Window, rules: Rules, semantic: bool
) -> str | None:
    (rows, columns), (height, width) = window, classes.shape
    if not rules.size_fits(int(np.count_nonzero(inside)), classes.size):
        return "too small or too large"
    if not (rows.start and columns.start and rows.stop < height and columns.stop < width):
        return "cut by the frame's border"
    if not semantic:
        return None
    support = classes[rows.stop, columns][inside[-1]]
    if rules.supports and np.mean(support == _SUPPORT) < rules.least_supported:
        return "not standing on the ground"
    padded = _padded(inside, 1)
    outline = cv2.dilate(padded, None) > padded
    around = classes[rows.start - 1 : rows.stop + 1, columns.start - 1 : columns.stop + 1]
    if np.mean(around[outline] == _OCCLUDER) > rules.most_occluded:
        return "partly hidden"
    return None


def _parts(
    classes: Array,
    inside: Array,
    window: Window,
    near: Sequence[tuple[Instance, Mask]],
    rules: Rules,
) -> tuple[Array, tuple[str, ...], int] | str:
    """A group's `parts`, `labels` and `objects`, or why it is unusable."""
    parts, labels = np.zeros(inside.shape, np.uint8), list[str]()
    left, top = window[1].start, window[0].start
    whole = near and Mask.from_array(inside, near[0][1].size_hw, (left, top))
    for instance, mask in near:
        if not (whole and mask.overlaps(whole)):
            continue
        if instance.crowd or len(labels) >= 200:
            return "part of a crowd"
        if Mask.union((mask, whole), mask.size_hw).area > whole.area:
            return "partly hidden"
        patch, (rows, columns) = mask.patch()
        own = parts[rows.start - top :, columns.start - left :][: len(patch), : patch.shape[1]]
        if own[patch].any():
            return "objects overlap"
        labels.append(instance.label)
        own[patch] = len(labels)
    objects = len(labels)
    rest = inside & (parts == 0)
    for number in np.flatnonzero(np.bincount(classes[rest])):
        labels.append(rules.pasted[number - 1])
        parts[rest & (classes == number)] = len(labels)
    for name in labels:
        if name in rules.needs and not set(rules.needs[name]).intersection(labels):
            return f"{name} without {' or '.join(rules.needs[name])}"
    return parts, tuple(labels), objects
