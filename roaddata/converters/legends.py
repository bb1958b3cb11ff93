"""Class maps in PNG files: the lists that name their values, and colours as values."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from roaddata.core.classes import class_key
from roaddata.core.errors import BadFile
from roaddata.core.images import VOID, pack_colours, read_colours
from roaddata.core.runs import Array, Mask, paint_over
from roaddata.core.scene import Scene
from roaddata.core.text import read_lines

BACKGROUND = "background"
NAME_LISTS = ("class_names.txt", "classes.txt", "labels.txt", "obj.names")
COLOUR_LISTS = ("label_colors.txt", "class_dict.csv", "labelmap.txt")
_RGB = r"(?P<r>\d+)[\s,;]+(?P<g>\d+)[\s,;]+(?P<b>\d+)"
_COLOUR_FIRST = re.compile(rf"{_RGB}\s+(?P<name>.+)")
_NAME_FIRST = re.compile(rf'"?(?P<name>.+?)"?\s*[,;:]\s*{_RGB}([,;:].*)?')


def find_list(folder: Path, names: Sequence[str]) -> Path | None:
    present = {path.name.lower(): path for path in folder.iterdir()} if folder.is_dir() else {}
    return next((present[name] for name in names if name in present), None)


def read_names(path: Path, encoding: str | None = None) -> list[str]:
    """One class a line, from value 0. labelme's lists begin with `__ignore__`, which is -1."""
    lines = [line for line in read_lines(path, encoding) if line and line != "__ignore__"]
    return [BACKGROUND if class_key(name).strip("_") == BACKGROUND else name for name in lines]


def read_colour_names(path: Path) -> dict[int, str]:
    """Names by packed colour, from lines of "R G B name", "name,R,G,B" or "name:R,G,B"."""
    names: dict[int, str] = {}
    for number, line in enumerate(read_lines(path), start=1):
        if found := _COLOUR_FIRST.fullmatch(line) or _NAME_FIRST.fullmatch(line):
            names[packed(*(int(found[channel]) for channel in "rgb"))] = found["name"]
        elif names and line.strip(",;") and not line.startswith("#"):  # headings come first
            raise BadFile(path, f"line {number}: expected a name and R, G, B, not {line!r}")
    if not 0 < len(names) <= VOID:
        raise BadFile(path, f"expected 1 to {VOID} classes with their colours, not {len(names)}")
    return names


def packed(red: int, green: int, blue: int) -> int:
    return red | green << 8 | blue << 16


def is_void(name: str) -> bool:
    return class_key(name).strip("_") in ("void", "ignore", "unlabeled", "unlabelled")


def from_colours(path: Path, values: Mapping[int, int], notes: Counter[str]) -> Array:
    """(H, W) uint8: the value of each pixel's exact colour. Other colours are void, and counted."""
    colours = pack_colours(read_colours(path))
    starts = run_starts(colours)
    found, which = np.unique(colours.ravel()[starts], return_inverse=True)
    table = np.array([values.get(colour, -1) for colour in found.tolist()])[which]
    lengths = np.diff(starts, append=colours.size)
    if strays := int(lengths[table < 0].sum()):
        notes["pixels made void, as their colour is not in the legend"] += strays
    return np.repeat(table.astype(np.uint8), lengths).reshape(colours.shape)


def run_starts(values: Array) -> Array:
    flat = values.ravel()
    return np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)


def values_in(values: Array) -> set[int]:
    return set(np.unique(values.ravel()[run_starts(values)]).tolist())


def majority(mask: Mask, values: Array) -> int:
    """The commonest value of an (H, W) uint8 map under `mask`; VOID only if there is no other."""
    patch, window = mask.patch()
    counts = np.bincount(values[window][patch], minlength=VOID)[:VOID]
    return int(counts.argmax()) if counts.any() else VOID


def ground_map(scene: Scene, names: Sequence[str]) -> Array:
    """(H, W) uint8 positions in `names`: the semantic map, or else background and void."""
    if scene.semantic:
        return scene.semantic.indices(names)
    ground = names.index(BACKGROUND) if BACKGROUND in names else VOID
    values = np.full(scene.size_hw, ground, np.uint8)
    return paint_over(values, [scene.void], [VOID]) if scene.void else values


def paint_objects(
    scene: Scene, classes: Array, numbers: Mapping[str, int], ids: Array, values: Iterable[int]
) -> None:
    """Paint each mask onto `classes` in its class's number, and onto `ids` in its own value."""
    for instance, value in zip((o for o in scene.objects if o.shape), values, strict=True):
        patch, window = instance.mask(scene.size_hw).patch()
        np.copyto(classes[window], numbers[instance.label], where=patch)
        np.copyto(ids[window], value, where=patch)
