"""Text, JSON and TOML files."""

import tomllib
from codecs import BOM_UTF8
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from roaddata.core.errors import blame

T = TypeVar("T")


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, strict=False)  # so that 1.0 serves as an integer


def parse_json(data: bytes | str | msgspec.Raw, kind: type[T] | Any) -> T:
    """Decode and check JSON. Raises ValueError with the path of the first wrong field."""
    try:
        return _decoder(kind).decode(data)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error


def read_json(path: Path, kind: type[T] | Any) -> T:
    """A UTF-8 JSON file, with or without a byte order mark."""
    with blame(path):
        return parse_json(path.read_bytes().removeprefix(BOM_UTF8), kind)


def read_toml(path: Path, kind: type[T] | Any) -> T:
    with blame(path):
        try:
            return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), kind)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from error


def read_lines(path: Path) -> list[str]:
    """A UTF-8 file's lines, stripped; blank ones are kept so that line numbers hold."""
    with blame(path):
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines()]


def pretty_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
