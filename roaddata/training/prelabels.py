"""Predictions as polygons with few enough points for a person to correct."""

from collections.abc import Collection
from dataclasses import replace

import cv2
import numpy as np

from roaddata.core.polygons import Polygons
from roaddata.core.runs import Mask, masks_of
from roaddata.core.scene import Instance, Scene

_TOLERANCE = 0.02  # of the root of a piece's area
_LEAST_PIECE = 0.05  # of an object's area
_LEAST_REGION = 1 / 4000  # of the frame, for a piece of a semantic class


def editable(scene: Scene, things: Collection[str]) -> Scene:
    """Outlines without holes or specks. Larger regions come first, so smaller lie over them.

    A semantic class outside `things` gets a polygon for each of its pieces.
    """
    regions: list[Instance] = []
    if scene.semantic:
        least = _LEAST_REGION * scene.size_hw[0] * scene.size_hw[1]
        for value, mask in masks_of(scene.semantic.values, lowest=0).items():
            if (label := scene.semantic.legend.get(value)) and label not in things:
                rings = _rings(mask, least)
                regions += [Instance.of(label, Polygons(scene.size_hw, [ring])) for ring in rings]
    objects = [
        Instance.of(instance.label, Polygons(scene.size_hw, rings), score=instance.score)
        for instance, mask in zip(scene.objects, scene.masks(), strict=True)
        if (rings := _rings(mask, _LEAST_PIECE * instance.area))
    ]
    regions.sort(key=lambda region: -region.area)
    return replace(scene, objects=regions + objects, semantic=None)


def _rings(mask: Mask, least_area: float) -> list[list[float]]:
    patch, (rows, columns) = mask.patch()
    # At four times the size, the centres of the outer pixels lie almost on the true edge.
    fine = cv2.resize(patch.view(np.uint8), None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST)
    rings, origin = [], np.array([columns.start, rows.start])
    for contour in cv2.findContours(fine, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if (area := cv2.contourArea(contour)) >= 16 * least_area:
            simple = cv2.approxPolyDP(contour, min(max(_TOLERANCE * area**0.5, 4), 12), closed=True)
            points = (simple if len(simple) > 2 else contour)[:, 0]
            rings.append((np.rint((points + 0.5) / 4) + origin).ravel().tolist())
    return rings
