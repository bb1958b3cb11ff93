"""Pictures of dense maps: distance spectra, features and densities."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from roaddata.core.dataset import Dataset
from roaddata.core.errors import BadFile
from roaddata.core.runs import Array
from roaddata.report.overlay import backdrop, overlay, preview_paths, save_picture


def spectrum_picture(field: Array, longest: float = 1.0) -> Array:
    """(H, W, 3) RGB of a normalised (2, H, W) field: hue is direction, and brightness length.

    Red points right, and the hue turns clockwise. A vector of length `longest` is at full
    brightness: 1 suits the farthest spectrum, and 0.5 the nearest.
    """
    dx, dy = np.ascontiguousarray(np.nan_to_num(field), np.float32)
    length, degrees = cv2.cartToPolar(dx, dy, angleInDegrees=True)
    hsv = cv2.merge((degrees, np.ones_like(length), np.minimum(length / longest, 1)))
    return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), alpha=255)


def spectra_pictures(normalised: Array) -> tuple[Array, Array]:
    """The nearest and the farthest spectrum, from the channels of `Spectra.normalised`."""
    return spectrum_picture(normalised[2:4], 0.5), spectrum_picture(normalised[:2])


def heat_picture(values: Array) -> Array:
    """(H, W, 3) RGB of an (H, W) map, from dark at its lowest value to yellow at its highest."""
    finite = np.nan_to_num(values.astype(np.float32))
    levels = cv2.normalize(finite, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)


def write_spectra_previews(dataset: Dataset, folder: Path) -> None:
    """For some frames: the photo and its labels, above the nearest and the farthest spectrum."""
    from roaddata.spectra import scene_spectra  # Numba is slow to import

    for frame, path in preview_paths(dataset.frames, folder):
        scene = frame.load()
        spectra = spectra_pictures(scene_spectra(scene).normalised())
        try:
            backdrop(scene)
        except BadFile:  # spectra need no photo, so a bad one must not cost the output
            scene = replace(scene, photo=None)
        save_picture(path, [[backdrop(scene), overlay(scene)], spectra])
