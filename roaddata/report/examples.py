"""What a run keeps for its page, so that the page needs neither the model nor the data."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from roaddata.core.dataset import Dataset
from roaddata.core.errors import BadFile
from roaddata.core.output import replace_file
from roaddata.core.runs import Array
from roaddata.core.scene import Scene
from roaddata.core.text import read_json
from roaddata.report.maps import heat_picture, spectra_pictures
from roaddata.report.overlay import backdrop, fitted, overlay, resized
from roaddata.report.page import jpeg

EXAMPLES = "report.json"
VERSION = 1
_WORST, _LOOKED_INSIDE, _CHANNELS = 8, 2, 11


class Example(msgspec.Struct):
    name: str
    score: float | None
    pictures: dict[str, bytes] = {}  # JPEGs, by caption


class Confusion(msgspec.Struct):
    classes: list[str]
    pixels: list[list[int]]  # a row for each true class; the last column is void


class Examples(msgspec.Struct):
    version: int = VERSION
    precision_recall: dict[str, list[float | None] | None] | None = None
    confusion: Confusion | None = None
    worst: list[Example] = []
    inside: list[Example] = []


def save_examples(
    run: Path,
    val: Dataset,
    details: Mapping[str, Any],
    predict: Callable[[Array], Scene],
    look_inside: Callable[[Array], Mapping[str, Array]] | None = None,
) -> None:
    """Keep the `details` of the scores on `val`, and pictures of a few of its frames.

    Both functions take a photo. `look_inside` gives "features", (C, h, w), or "spectra" in the
    order of `Spectra.normalised`, or both; they cover the photo, without padding.
    """
    saved = msgspec.convert(details, Examples)
    frames = {frame.name: frame for frame in val.frames}
    scored = [e for e in msgspec.convert(details["frames"], list[Example]) if e.score is not None]
    scored.sort(key=lambda example: example.score or 0)
    for example in scored[:_WORST]:
        truth = frames[example.name].load()
        found = predict(truth.pixels)
        # The truth shows only the kinds of label that the model predicts.
        objects = truth.objects if saved.precision_recall or not found.semantic else ()
        truth = replace(truth, objects=objects, semantic=found.semantic and truth.semantic)
        # A weak model has no confident object, so its best are drawn, as many as there should be.
        best = sorted((o.score or 0 for o in found.objects), reverse=True)[: len(objects)]
        draw = partial(overlay, least_score=min([0.3, *best]), size_hw=fitted(truth.size_hw, 640))
        pair = {"truth": truth, "prediction": replace(found, photo=truth.photo)}
        pictures = {caption: jpeg(draw(scene)) for caption, scene in pair.items()}
        saved.worst.append(Example(example.name, example.score, pictures))
    for example in scored[len(scored) // 2 :][:_LOOKED_INSIDE]:  # ordinary frames
        truth = frames[example.name].load()
        if look_inside and (maps := look_inside(truth.pixels)):
            saved.inside.append(Example(example.name, example.score, _inside(truth, maps)))
    replace_file(run / EXAMPLES, msgspec.json.encode(saved))


def _inside(truth: Scene, maps: Mapping[str, Array]) -> dict[str, bytes]:
    size_hw = fitted(truth.size_hw, 384)
    pictures = {"photo": backdrop(truth, size_hw)}
    if "spectra" in maps:
        from roaddata.spectra import scene_spectra  # Numba is slow to import

        true = spectra_pictures(scene_spectra(truth).normalised())
        predicted = spectra_pictures(maps["spectra"])
        for i, kind in enumerate(("nearest", "farthest")):
            pictures |= {f"true {kind}": true[i], f"predicted {kind}": predicted[i]}
    if "features" in maps:
        features = np.asarray(maps["features"], np.float32)
        liveliest = np.argsort(-features.std(axis=(1, 2)))[:_CHANNELS]
        pictures |= {f"mask feature {i}": heat_picture(features[i]) for i in sorted(liveliest)}
    return {caption: jpeg(resized(picture, size_hw)) for caption, picture in pictures.items()}


def read_examples(run: Path) -> Examples:
    """Empty for a run that has not finished, or has no val split."""
    if not (path := run / EXAMPLES).is_file():
        return Examples()
    if (version := read_json(path, dict[str, Any]).get("version")) != VERSION:
        raise BadFile(path, f"its format is version {version}, and this roaddata reads {VERSION}")
    return read_json(path, Examples)
