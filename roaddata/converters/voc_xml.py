"""Pascal VOC's XML files. Their boxes count from 1 and include both ends."""

import html
import math
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import msgspec

from roaddata.core.errors import blame
from roaddata.core.runs import Size
from roaddata.core.scene import Instance
from roaddata.core.text import read_bytes, read_text

FLAGS = ("truncated", "difficult", "occluded")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# ElementTree would take longer to write these than the frame's two PNGs take.
_FILE = """\
<annotation>
\t<filename>{}</filename>
\t<size>
\t\t<width>{}</width>
\t\t<height>{}</height>
\t\t<depth>3</depth>
\t</size>
\t<segmented>{:d}</segmented>
{}</annotation>
"""
_OBJECT = """\
\t<object>
\t\t<name>{}</name>
\t\t<pose>{}</pose>
{}\t\t<bndbox>
\t\t\t<xmin>{}</xmin>
\t\t\t<ymin>{}</ymin>
\t\t\t<xmax>{}</xmax>
\t\t\t<ymax>{}</ymax>
\t\t</bndbox>
\t</object>
"""


class Entry(msgspec.Struct, gc=False):
    name: str
    corners: list[float]  # as stated
    attributes: Mapping[str, Any] | None

    def instance(self, label: str, size_hw: Size) -> Instance:
        """The box alone, clipped to the frame: other tools count from 0 or overshoot."""
        xs, ys = sorted(self.corners[::2]), sorted(self.corners[1::2])
        x, y = max(xs[0] - 1, 0), max(ys[0] - 1, 0)
        width, height = max(min(xs[1], size_hw[1]) - x, 0), max(min(ys[1], size_hw[0]) - y, 0)
        box = x, y, width, height
        return Instance(label, None, box, width * height, attributes=self.attributes)


class Annotation(msgspec.Struct, gc=False):
    file_name: str
    size_hw: Size | None
    entries: list[Entry]
    from_flickr: bool


def read(encoding: str | None, path: Path) -> Annotation:
    with blame(path):
        # Without --encoding the parser gets bytes, and follows the file's own declaration.
        text = read_text(path, encoding) if encoding else read_bytes(path).removeprefix(BOM_UTF8)
        root = fromstring(text.lstrip())
        if root.tag != "annotation":
            raise ValueError(f"not a VOC file: it begins with <{root.tag}>, not <annotation>")
        height, width = (int(_number(root, f"size/{side}", 0)) for side in ("height", "width"))
    entries = []
    # Only direct children: a <part> has a name and a box of its own.
    for number, item in enumerate(root.findall("object"), start=1):
        with blame(path, f"object {number}"):
            if not (name := _text(item, "name")):
                raise ValueError("it has no <name>")
            corners = [_number(item, f"bndbox/{corner}") for corner in _CORNERS]
        attributes: dict[str, Any] = {
            flag: int(value.lower() in ("1", "1.0", "true", "yes"))
            for flag in FLAGS
            if (value := _text(item, flag))
        }
        if (pose := _text(item, "pose")) not in ("", "Unspecified"):
            attributes["pose"] = pose
        entries.append(Entry(name, corners, attributes or None))
    size_hw = (height, width) if height and width else None
    flickr = _text(root, "source/image").lower() == "flickr"
    return Annotation(_text(root, "filename"), size_hw, entries, flickr)


def _text(element: Element, tag: str) -> str:
    """`tag` may be "parent/child". ElementTree's own paths are ten times slower."""
    parent, _, tag = tag.rpartition("/")
    found = element.find(parent) if parent else element
    return "" if found is None else found.findtext(tag, "").strip()


def _number(element: Element, tag: str, default: float | None = None) -> float:
    text = _text(element, tag)
    try:
        value = float(text) if text or default is None else default
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"<{tag}> should be a number, not {text!r}")
    return value


def write(file_name: str, size_hw: Size, objects: Sequence[Instance], segmented: bool) -> bytes:
    items = []
    for instance in objects:
        x, y, width, height = instance.box_xywh
        left, top = round(x) + 1, round(y) + 1
        corners = left, top, max(round(x + width), left), max(round(y + height), top)
        own = instance.attributes or {}
        names = _escaped(instance.label), _escaped(str(own.get("pose", "Unspecified")))
        flags = (f for f in FLAGS if f in own or f != "occluded")
        lines = "".join(f"\t\t<{f}>{bool(own.get(f)):d}</{f}>\n" for f in flags)
        items.append(_OBJECT.format(*names, lines, *corners))
    text = _FILE.format(_escaped(file_name), *size_hw[::-1], segmented, "".join(items))
    # Plain ASCII with character references, which every reader decodes alike.
    return text.encode("ascii", "xmlcharrefreplace")


def _escaped(text: str) -> str:
    if text and min(text) < " ":
        raise ValueError(f"XML cannot hold the control character in {text!r}")
    return html.escape(text, quote=False)
