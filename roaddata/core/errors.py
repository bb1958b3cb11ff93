"""The errors that users see."""

from collections.abc import Sequence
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


class blame:  # a class, as this wraps every record and `contextmanager` takes four times as long
    """Turn a failure to read or parse into a `BadFile` that names `path` and the record."""

    def __init__(self, path: Path | str, record: str = "") -> None:
        self.path, self.record = path, record

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Pillow and ElementTree report broken files as SyntaxError.
        if isinstance(error, (OSError, ValueError, SyntaxError, OverflowError, RecursionError)):
            cause = getattr(error, "strerror", None) or str(error)
            raise BadFile(self.path, f"{self.record}: {cause}" if self.record else cause) from error
