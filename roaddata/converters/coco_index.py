"""What COCO's instance and panoptic files share: images, categories, and where photos lie."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from roaddata.converters.names import split_in, split_named
from roaddata.core.dataset import Frame
from roaddata.core.errors import BadFile, blame
from roaddata.core.images import Photo
from roaddata.core.limits import checked_size
from roaddata.core.output import RECORD
from roaddata.core.runs import Size
from roaddata.core.scene import Scene

Id = int | str
_OWN_NAME = re.compile("(?:instances|image_info|panoptic)_(.+)")


class Image(msgspec.Struct, omit_defaults=True, gc=False):
    id: Id
    file_name: str
    width: int | None = None
    height: int | None = None
    license: Id | None = None
    source: Any = None
    original_id: Id | None = None
    has_photo: bool = True


class Category(msgspec.Struct):
    id: Id
    name: str | int
    isthing: bool | float = True

    def __post_init__(self) -> None:
        self.name = " ".join(str(self.name).split())
        if not self.name:
            raise ValueError("a category's name is empty")


class Licence(msgspec.Struct):
    id: Id | None = None
    name: str | None = None
    url: str | None = None


class Index(msgspec.Struct):
    images: list[Image]
    categories: list[Category] = []
    licenses: list[Licence | str] | Licence | str | None = None

    def check(self, path: Path) -> None:
        for kind, records in (("image", self.images), ("category", self.categories)):
            repeated = [i for i, n in Counter(str(r.id) for r in records).items() if n > 1]
            if repeated:
                raise BadFile(path, f"{kind} id {', '.join(repeated[:5])} is used more than once")

    def names(self) -> dict[str, str]:
        """Class names by id, in id order. Ids are text here, as files mix 7 and "7"."""
        ordered = self.categories
        if all(isinstance(category.id, int) for category in ordered):
            ordered = sorted(ordered, key=lambda category: category.id)
        return {str(category.id): str(category.name) for category in ordered}

    def licence_names(self) -> dict[Any, str | None]:
        listed = self.licenses if isinstance(self.licenses, list) else []
        return {item.id: item.name or item.url for item in listed if isinstance(item, Licence)}


@dataclass(frozen=True)
class Place:
    """Where one index file's photos are."""

    index: Path
    split: str
    folder: Path | None  # None: the labels came without photos
    split_given: bool

    @property
    def inputs(self) -> list[Path]:
        """The photos' folder, unless it is the whole dataset's, beside which an output may go."""
        return [self.folder] if self.folder and self.folder != root_of(self.index) else []

    def open(self, image: Image) -> tuple[Size, Photo | None]:
        """The image's size, and its photo unless the whole file has none."""
        photo = None
        if self.folder and image.has_photo:
            name = image.file_name.replace("\\", "/")
            photo = Photo(_find(self.folder, name) or self.folder / name)
        with blame(self.index, f"image {image.id}"):
            if image.height and image.width:
                return checked_size(image.height, image.width), photo
            if photo is None:
                raise ValueError("it has no width and height, and no photo to take them from")
        return photo.header.size_hw, photo


def json_files(folder: Path) -> list[Path]:
    """The JSON files wherever the usual layouts keep an index."""
    inner = [f for f in folder.iterdir() if f.name.lower() == "annotations" or split_named(f.name)]
    return [
        parent / name
        for parent in (folder, *sorted(f for f in inner if f.is_dir()))
        for name in sorted(os.listdir(parent))  # noqa: PTH208 - a Path for every photo is slow
        if name.lower().endswith(".json") and not name.startswith((".", RECORD))
    ]


def is_labelme(head: bytes) -> bool:
    """Whether the start of a JSON file shows one of labelme's keys."""
    return any(key in head for key in (b'"shapes"', b'"imagePath"', b'"imageData"'))


def root_of(index: Path) -> Path:
    """The folder of the dataset that an index file belongs to."""
    inner = index.parent.name.lower() in ("annotations", "gtfine") or split_named(index.parent.name)
    return index.parent.parent if inner else index.parent


def locate(index: Path, images: Sequence[Image]) -> Place:
    root, own = root_of(index), _OWN_NAME.fullmatch(index.stem)
    tag = own[1] if own else index.stem
    given = split_in(tag) or split_named(index.parent.name)
    if own and not split_in(tag) and tag != "default" and (root / "images" / tag).is_dir():
        given = tag
    split = given or "train"
    alike = sorted(
        folder
        for parent in (root, root / "images")
        if parent.is_dir()
        for folder in parent.iterdir()
        if split_in(folder.name) == split and folder.is_dir()
    )
    folders = [root / "images" / tag, root / tag, index.parent, *alike, root]
    folders = [f / inner for f in folders for inner in ("", "images", "data", "JPEGImages")]
    folders += [root / "leftImg8bit" / split, *sorted(root.glob("*[iI]m*g*"))]
    folders = [folder for folder in folders if folder.is_dir()]
    present = [image for image in images if image.has_photo]
    sample = [i.file_name.replace("\\", "/") for i in present[:: max(len(present) // 16, 1)]]
    hits = [sum(_find(folder, name) is not None for name in sample) for folder in folders]
    return Place(index, split, folders[hits.index(max(hits))] if any(hits) else None, bool(given))


def _find(folder: Path, name: str) -> Path | None:
    """The photo by its path or else its last part; in another case too, as on Windows."""
    if os.path.isfile(given := folder / name):  # noqa: PTH113 - it never raises
        return given
    paths = given, folder / name.rpartition("/")[2]
    with blame(given):
        if paths[1].is_file():
            return paths[1]
        for path in (path for path in paths if path.parent.is_dir()):
            names = _by_lower_case(path.parent, path.parent.stat().st_mtime_ns)
            if found := names.get(path.name.lower()):
                return path.with_name(found)
    return None


@lru_cache(maxsize=8)
def _by_lower_case(folder: Path, changed: int) -> dict[str, str]:
    return {name.lower(): name for name in sorted(os.listdir(folder))}  # noqa: PTH208


def frame_of(image: Image, place: Place, read: Any, licences: Mapping[Any, str | None]) -> Frame:
    source = image.source if isinstance(image.source, str) else None
    return Frame(
        image.file_name,
        place.split * place.split_given,
        read,
        id=image.id,
        source=source,
        licence=licences.get(image.license),
    )


def image_of(name: str, frame: Frame, scene: Scene) -> Image:
    """The record of a written frame; `index_of` gives it its id."""
    height, width = scene.size_hw
    return Image(0, name, width, height, None, frame.source, frame.id, scene.photo is not None)


def index_of(
    images: Iterable[tuple[int, Frame, Image]], categories: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """Everything in an index file but the annotations."""
    licences: dict[str, int] = {}
    records = []
    for number, frame, image in images:
        image.id = number
        image.original_id = None if image.original_id == number else image.original_id
        if frame.licence:
            image.license = licences.setdefault(frame.licence, len(licences) + 1)
        records.append(image)
    return {
        "info": {"description": "Written by roaddata"},
        "licenses": [{"id": number, "name": name} for name, number in licences.items()],
        "categories": categories,
        "images": records,
    }
