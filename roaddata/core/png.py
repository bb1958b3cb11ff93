"""Writing PNG files, and checking that one is whole."""

import struct

import kornia_rs
import numpy as np
from isal.isal_zlib import adler32, crc32

from roaddata.core.deflate import deflated
from roaddata.core.runs import Array

_SIGNATURE, _ZLIB_HEADER = b"\x89PNG\r\n\x1a\n", b"\x78\x01"
_GREY, _RGB, _PALETTE = 0, 2, 3  # colour types
_UP = 2  # the filter that stores each byte less the one above it


def photo_png(pixels: Array) -> bytes:
    """(H, W, 3) uint8 RGB."""
    image = kornia_rs.image.Image.fromarray(np.ascontiguousarray(pixels))
    return image.encode("png", compress_level=1)


def label_png(values: Array, palette: Array | None = None) -> bytes:
    """(H, W) uint8 or uint16, (H, W, 3) uint8, or (H, W) uint8 indices into an (N, 3) `palette`.

    A label map's rows are nearly equal, so one fixed filter does as well as an encoder's search
    among five, in a quarter of the time.
    """
    height, width = values.shape[:2]
    stored = values.astype(">u2" if values.itemsize > 1 else "u1", "C", "safe", copy=False)
    rows = stored.reshape(height, -1).view(np.uint8)
    lines = np.empty((height, 1 + rows.shape[1]), np.uint8)
    lines[:, 0], lines[0, 1:] = _UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    data = lines.ravel().data
    stream = _ZLIB_HEADER + deflated(data[:64].tobytes(), data[64:]) + adler32(data).to_bytes(4)
    kind = _RGB if values.ndim == 3 else _GREY if palette is None else _PALETTE
    header = _chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 8 * stored.itemsize, kind))
    colours = b"" if palette is None else _chunk(b"PLTE", palette.tobytes())
    return b"".join((_SIGNATURE, header, colours, _chunk(b"IDAT", stream), _chunk(b"IEND", b"")))


def _chunk(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + crc32(data, crc32(kind)).to_bytes(4)


def check_chunks(data: bytes) -> None:
    """Raise ValueError unless the file is whole. Pillow's own checksums take ten times as long."""
    view, start, kind = memoryview(data), len(_SIGNATURE), b""
    while kind != b"IEND":
        end = start + 8 + int.from_bytes(view[start : start + 4])
        if (kind := data[start + 4 : start + 8]) != b"IEND" and end + 4 > len(data):
            raise ValueError("the PNG file is truncated")
        if kind != b"IEND" and crc32(view[start + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise ValueError(f"the PNG file is damaged: a wrong checksum at byte {end:,}")
        start = end + 4
