"""The table of formats, in the order in which a path is tried against them."""

from roaddata.converters import camvid, cityscapes, coco, labelme, masks, panoptic, voc, yolo
from roaddata.converters.contract import Format

FORMATS: dict[str, Format] = {
    "cityscapes": cityscapes.FORMAT,
    "coco-panoptic": panoptic.FORMAT,
    "coco": coco.FORMAT,
    "voc": voc.FORMAT,
    "camvid": camvid.FORMAT,
    "yolo": yolo.FORMAT,
    "labelme": labelme.FORMAT,
    "masks": masks.FORMAT,
}
TARGETS = {name: entry.writer for name, entry in FORMATS.items() if entry.writer}
