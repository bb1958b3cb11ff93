"""The table of formats, in the order in which a path is tried against them."""

from roaddata.converters import cityscapes, coco
from roaddata.converters.contract import Format

FORMATS: dict[str, Format] = {
    "cityscapes": cityscapes.FORMAT,
    "coco": coco.FORMAT,
}
TARGETS = {name: entry.writer for name, entry in FORMATS.items() if entry.writer}
