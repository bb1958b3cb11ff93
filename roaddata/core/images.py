"""Reading photos and label maps, each through the fastest codec that is right for it."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import kornia_rs
import numpy as np
from PIL import Image

from roaddata.core.errors import BadFile, blame
from roaddata.core.limits import checked_size
from roaddata.core.png import check_chunks, photo_png
from roaddata.core.runs import Array, Size
from roaddata.core.text import read_bytes

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
VOID = 255
UNNAMED = Path("photo.png")  # the path of a photo that no file holds
_ORIENTATION_TAG = 0x0112


@contextmanager
def _opened(path: Path, data: bytes) -> Iterator[Image.Image]:
    with blame(path):
        try:
            image = Image.open(io.BytesIO(data))
        except Image.UnidentifiedImageError:
            raise ValueError("not an image file") from None
        except Image.DecompressionBombError as error:
            raise ValueError(str(error)) from None
        checked_size(image.height, image.width)
        yield image


def _verify(image: Image.Image, data: bytes) -> None:
    """Raise unless the file is whole."""
    if image.format == "PNG":
        check_chunks(data)
    else:
        image.load()


def _decode_png(data: bytes, size_hw: Size, mode: str = "rgb") -> Array:
    try:
        return kornia_rs.io.decode_image_png_u8(data, size_hw, mode)
    except Exception as error:  # it raises no narrower kind
        raise ValueError(f"the PNG file is damaged or truncated ({error})") from error


def _is_plain_png(image: Image.Image, data: bytes, mode: str) -> bool:
    opaque = "transparency" not in image.info
    return (image.format, image.mode) == ("PNG", mode) and data[24] == 8 and opaque  # 8 bits


def _orientation(data: bytes) -> int:
    exif = Image.Exif()
    exif.load(data)
    orientation = exif.get(_ORIENTATION_TAG, 1)
    return orientation if orientation in range(1, 9) else 1


def check_size(path: Path, found_hw: Size, expected_hw: Size) -> None:
    if found_hw != expected_hw:
        found, expected = (f"{width}x{height}" for height, width in (found_hw, expected_hw))
        hint = " (after its EXIF rotation, if any)" if found_hw == expected_hw[::-1] else ""
        raise BadFile(path, f"the image is {found}{hint}, but its labels are for {expected}")


@dataclass(frozen=True)
class Header:
    """What a photo's file says of itself. `size_hw` is the upright size."""

    format: str
    mode: str
    size_hw: Size
    orientation: int


@dataclass(frozen=True)
class Photo:
    """A photo that is read only when needed: a file, bytes embedded in `path`, or an array."""

    path: Path
    embedded: bytes | None = field(default=None, repr=False)
    array: Array | None = field(default=None, repr=False)

    @classmethod
    def from_array(cls, pixels: Array) -> Self:
        return cls(UNNAMED, array=pixels)

    @cached_property
    def data(self) -> bytes:
        if self.array is not None:
            return photo_png(self.array)
        return read_bytes(self.path) if self.embedded is None else self.embedded

    @cached_property
    def header(self) -> Header:
        if self.array is not None:
            return Header("PNG", "RGB", self.array.shape[:2], 1)
        with _opened(self.path, self.data) as image:
            orientation = _orientation(image.info["exif"]) if "exif" in image.info else 1
            size_hw = image.size if orientation > 4 else image.size[::-1]
            kind = "JPEG" if image.format == "MPO" else str(image.format)
            # Decoders fill the rest of a cut JPEG with grey. FF D9 cannot occur inside a scan.
            if kind == "JPEG" and self.data.rfind(b"\xff\xd9") < image.fp.tell():  # type: ignore
                raise ValueError("the JPEG file is truncated")
            return Header(kind, image.mode, size_hw, orientation)

    def verify(self, size_hw: Size) -> None:
        """Raise `BadFile` unless the photo is whole and of this size, decoding only if need be."""
        check_size(self.path, self.header.size_hw, size_hw)
        if self.array is None and self.header.format != "JPEG":
            with _opened(self.path, self.data) as image:
                _verify(image, self.data)

    def stored_pixels(self) -> Array:
        """(H, W, 3) uint8 RGB as the file holds them, whatever its EXIF tag says."""
        header, data = self.header, self.data
        stored_hw = header.size_hw[::-1] if header.orientation > 4 else header.size_hw
        with blame(self.path):
            if (header.format, header.mode, data[24]) == ("PNG", "RGB", 8):  # byte 24: bit depth
                pixels = _decode_png(data, stored_hw)
            else:
                import cv2  # slow to import, and converting labels does not need it

                flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
                pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
            if pixels is None or pixels.shape[:2] != stored_hw:
                raise ValueError(f"the {header.format} data cannot be decoded")
        return pixels

    @cached_property
    def pixels(self) -> Array:
        """(H, W, 3) uint8 RGB, upright."""
        if self.array is not None:
            return self.array
        header, pixels = self.header, self.stored_pixels()
        if header.orientation > 4:
            pixels = pixels.swapaxes(0, 1)
        rows = -1 if header.orientation in (3, 4, 7, 8) else 1
        columns = -1 if header.orientation in (2, 3, 6, 7) else 1
        return np.ascontiguousarray(pixels[::rows, ::columns])


def read_labels(path: Path, embedded: bytes | None = None) -> Array:
    """A label image's stored values: (H, W) indices, or (H, W, 3) colours. Never converted."""
    data = embedded or read_bytes(path)
    with _opened(path, data) as image:
        if image.format in ("JPEG", "MPO"):
            raise ValueError("a JPEG cannot hold exact labels")
        if _is_plain_png(image, data, "L"):
            return _decode_png(data, image.size[::-1], "mono")[..., 0]
        if image.mode in ("RGB", "RGBA"):
            return np.asarray(image)[..., :3]
        if image.mode == "LA":
            return np.asarray(image)[..., 0]
        if image.mode not in ("L", "P", "I;16"):
            values = np.asarray(image)
            if values.dtype.kind not in "biu" or values.min() < 0:
                raise ValueError(f"labels cannot be stored in image mode {image.mode}")
            return values.astype(np.uint8 if image.mode == "1" else np.uint32)
        # Decoding straight into the array saves a copy that costs as much as the decoding.
        values = np.empty(image.size[::-1], "<u2" if image.mode == "I;16" else np.uint8)
        shared = Image.frombuffer(image.mode, image.size, values, "raw", image.mode, 0, 1)
        image.im = shared.im
        image.load()
        return values if image.im is shared.im else np.asarray(image)


def read_indices(path: Path) -> Array:
    """A label image of one channel, (H, W). Grey that was saved as RGB counts as one."""
    values = read_labels(path)
    if values.ndim == 2:
        return values
    if (values != values[..., :1]).any():
        raise BadFile(path, "expected label numbers, found colours")
    return np.ascontiguousarray(values[..., 0])


def read_colours(path: Path) -> Array:
    """A label image's colours, (H, W, 3) uint8, also where a palette holds them."""
    data = read_bytes(path)
    with _opened(path, data) as image:
        if image.format in ("JPEG", "MPO"):
            raise ValueError("a JPEG cannot hold exact labels")
        if _is_plain_png(image, data, "RGB"):
            return _decode_png(data, image.size[::-1])
        return np.asarray(image.convert("RGB"))


def pack_colours(rgb: Array) -> Array:
    """(H, W, 3) uint8 colours as R + 256 G + 65536 B."""
    # Each pixel is read as four bytes, the last of which belongs to its neighbour.
    padded = np.append(rgb, np.uint8(0))
    return np.ndarray(rgb.shape[:2], "<u4", padded, strides=(3 * rgb.shape[1], 3)) & 0xFFFFFF


def look_up(table: Array, values: Array) -> Array:
    """`table[values]`, several times faster for 8-bit values and a table of 256."""
    if values.dtype != np.uint8 or len(table) != 256 or table.ndim > 1 or table.dtype != np.uint8:
        return table.take(values, axis=0)
    import cv2

    return cv2.LUT(values, table)


@dataclass(frozen=True)
class LabelMap:
    """A semantic map that is read only when needed.

    `legend` names the stored values; any other value is void. `path` is set while a file holds
    exactly these values.
    """

    legend: Mapping[int, str]
    read: Callable[[], Array]
    path: Path | None = None

    @classmethod
    def from_array(cls, values: Array, legend: Mapping[int, str]) -> Self:
        return cls(legend, partial(np.asarray, values))

    @classmethod
    def from_file(cls, path: Path, legend: Mapping[int, str], size_hw: Size) -> Self:
        with _opened(path, data := read_bytes(path)) as image:
            check_size(path, image.size[::-1], size_hw)
            plain = image.format == "PNG" and image.mode in ("L", "P")
            _verify(image, data)
        return cls(legend, partial(_read_map, path), path if plain else None)

    @cached_property
    def values(self) -> Array:
        """(H, W) uint8."""
        return self.read()

    def table(self, numbers: Mapping[str, int], default: int = VOID) -> Array:
        """For each stored value, the number that `numbers` gives its name: (256,) uint8."""
        table = np.full(256, default, np.uint8)
        for value, name in self.legend.items():
            table[value] = numbers.get(name, default)
        return table

    def indices(self, classes: Sequence[str]) -> Array:
        """(H, W) uint8 positions in `classes`, and VOID for everything else."""
        return look_up(self.table({name: i for i, name in enumerate(classes)}), self.values)


def _read_map(path: Path) -> Array:
    values = read_indices(path)
    if values.dtype != np.uint8 and values.max() > VOID:
        raise BadFile(path, f"a semantic map holds values up to 255, not {values.max()}")
    return values.astype(np.uint8, copy=False)
