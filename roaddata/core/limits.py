"""The largest input that is read. docs/formats.md states these."""

from typing import Any

MAX_PIXELS = 2**27
MAX_FILE_BYTES = 4 * 10**9
MAX_OBJECTS = 50_000  # in a frame
MAX_POINTS = 2_000_000  # in an object's polygons
MAX_NESTING = 32  # of an object's attributes
# The rasteriser's time and memory follow the outline's length, not the frame's size.
MAX_COORDINATE = 1_000_000
MAX_OUTLINE_PX = 20_000_000


def checked_size(height: int, width: int) -> tuple[int, int]:
    """Refuse an image size that is empty or past the limit."""
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"image size {width}x{height} is not within 1 to {MAX_PIXELS:,} pixels")
    return height, width


def check_count(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"{count:,} {what} are past the limit of {most:,}")


def check_nesting(value: Any, left: int = MAX_NESTING) -> None:
    if isinstance(value, dict | list):
        if not left:
            raise ValueError(f"an object's attributes nest past the limit of {MAX_NESTING} levels")
        for item in value.values() if isinstance(value, dict) else value:
            check_nesting(item, left - 1)
