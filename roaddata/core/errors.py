"""The errors that users see."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


class RoadDataError(Exception):
    """A fault in the input or the request. The command line prints it without a traceback."""


class BadFile(RoadDataError):
    """One file that cannot be used, and why."""

    def __init__(self, path: Path | str, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}".encode(errors="replace").decode()


class BadFiles(RoadDataError):
    """Every bad file that one run met."""

    def __init__(self, faults: Sequence[BadFile], advice: str = "") -> None:
        super().__init__(faults, advice)
        self.faults, self.advice = faults, advice

    def __str__(self) -> str:
        lines = list(dict.fromkeys(f"  {fault}" for fault in self.faults))
        heading = f"{len(lines)} bad file{'s' * (len(lines) != 1)}:"
        return "\n".join([heading, *lines, self.advice]).rstrip()


@contextmanager
def blame(path: Path | str, record: str = "") -> Iterator[None]:
    """Turn a failure to read or parse into a `BadFile` that names `path` and the record."""
    try:
        yield
    # Pillow and ElementTree report broken files as SyntaxError.
    except (OSError, ValueError, SyntaxError, OverflowError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise BadFile(path, f"{record}: {cause}" if record else cause) from error
