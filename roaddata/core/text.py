"""Text, JSON and TOML files."""

import os
import tomllib
from codecs import BOM_UTF8
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from roaddata.core.errors import RoadDataError, blame
from roaddata.core.limits import MAX_FILE_BYTES, check_count


def read_bytes(path: Path) -> bytes:
    with blame(path), path.open("rb", buffering=0) as file:
        check_count(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES, "bytes")
        return file.read()


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, strict=False)  # so that 1.0 serves as an integer


def parse_json(data: bytes | str | msgspec.Raw, kind: Any) -> Any:
    """Decode and check JSON. Raises ValueError with the path of the first wrong field."""
    try:
        return _decoder(kind).decode(data)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error


def read_json(path: Path, kind: Any) -> Any:
    """A UTF-8 JSON file, with or without a byte order mark."""
    with blame(path):
        return parse_json(read_bytes(path).removeprefix(BOM_UTF8), kind)


def read_toml(path: Path, kind: Any) -> Any:
    with blame(path):
        try:
            return msgspec.convert(tomllib.loads(read_bytes(path).decode("utf-8-sig")), kind)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from error


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file in `encoding`, by default UTF-8, with or without a byte order mark."""
    with blame(path):
        try:
            return read_bytes(path).decode(encoding or "utf-8").removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            raise ValueError(
                f"byte {error.start} is not {encoding or 'UTF-8'} text; save the file as UTF-8 or, "
                "for labelme and VOC, name its --encoding, such as gbk"
            ) from None
        except LookupError:
            raise RoadDataError(f"--encoding {encoding!r} is not a known text encoding") from None


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """A file's lines, stripped; blank ones are kept so that line numbers hold."""
    return [line.strip() for line in read_text(path, encoding).splitlines()]


def legible(text: str) -> str:
    """`text` with "?" for the bytes of a file name that are not UTF-8, which JSON cannot hold."""
    return text.encode(errors="replace").decode()


def pretty_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
