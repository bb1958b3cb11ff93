"""Filling the templates. A page holds its own pictures, and has no script."""

import base64
import hashlib
import io
from functools import cache
from typing import Any

import jinja2
from PIL import Image

from roaddata.core.runs import Array

_SIGNATURE = "\n<!-- roaddata sha256 {} -->\n"


def render(template: str, **values: Any) -> str:
    """The page, ending in a checksum by which `is_unedited` knows it."""
    # A file name that is not valid Unicode reaches Python as lone surrogates.
    body = _templates().get_template(template).render(values).encode(errors="replace")
    return body.decode() + _SIGNATURE.format(hashlib.sha256(body).hexdigest())


def is_unedited(page: bytes) -> bool:
    body = page[: -len(_SIGNATURE.format("0" * 64))]
    return page[len(body) :] == _SIGNATURE.format(hashlib.sha256(body).hexdigest()).encode()


def jpeg(picture: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "jpeg", quality=82, subsampling=0)
    return buffer.getvalue()


def _embedded(data: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("roaddata.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"embedded": _embedded, "shown": _shown}
    return environment
