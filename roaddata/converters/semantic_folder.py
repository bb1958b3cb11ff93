"""`semantic/<split>/*.png` with `semantic/classes.json`, beside COCO or plain photos."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec

from roaddata.converters.contract import Sink
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.png import label_png
from roaddata.core.scene import Scene
from roaddata.core.text import pretty_json, read_json

FOLDER = "semantic"
LEGEND = f"{FOLDER}/classes.json"


class Legend(msgspec.Struct):
    classes: tuple[str, ...]  # trained and scored, in id order
    values: Mapping[Annotated[int, msgspec.Meta(ge=0, le=255)], str]  # others are void

    def describe(self, dataset: Dataset) -> Dataset:
        return replace(dataset, semantic_classes=self.classes, legend=self.values)


def read_legend(root: Path) -> Legend:
    return read_json(root / LEGEND, Legend) if (root / LEGEND).is_file() else Legend((), {})


def write_map(sink: Sink, frame: Frame, scene: Scene) -> None:
    if scene.semantic is None or not scene.labelled:
        return
    name = f"{FOLDER}/{frame.split}/{frame.stem}.png"
    if scene.semantic.path:
        sink.link(name, scene.semantic.path)
    else:
        sink.put(name, label_png(scene.semantic.values))


def write_legend(sink: Sink, legend: Legend) -> None:
    if legend.values:
        sink.put(LEGEND, pretty_json(legend))
