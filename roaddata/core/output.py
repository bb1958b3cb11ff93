"""Output folders that appear whole or not at all."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from roaddata.core.cluster import require_shared
from roaddata.core.errors import RoadDataError
from roaddata.core.text import pretty_json, read_json

RECORD = "roaddata.json"


@contextmanager
def claimed(out: Path, sources: Sequence[Path]) -> Iterator[Path]:
    """As `locked`, for a folder that is made from `sources`."""
    out = out.resolve()
    for source in map(Path.resolve, sources):
        if source.is_relative_to(out):
            raise RoadDataError(f"{out} holds the input {source}; choose another output")
        if out.is_relative_to(source):
            raise RoadDataError(f"{out} is inside the input {source}; choose another output")
    if out.exists() and not out.is_dir():
        raise RoadDataError(f"{out} is a file; the output must be a folder")
    if out.is_mount():  # it cannot be renamed
        raise RoadDataError(f"{out} is a mount point; choose a folder in it, such as {out / 'a'}")
    with locked(out) as scratch:
        require_shared(scratch)
        yield scratch


@contextmanager
def locked(out: Path) -> Iterator[Path]:
    """Hold `out` against other commands, and yield a scratch folder beside it.

    What a killed command left in the scratch folder is cleared first.
    """
    from filelock import FileLock, Timeout  # slow to import, and `eval` and `check` write nothing

    scratch = out.with_name(f".{out.name}.partial")
    scratch.mkdir(parents=True, exist_ok=True)
    lock = FileLock(scratch / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise RoadDataError(f"another roaddata command is writing {out}") from None
    try:
        _recover(out, scratch)
        yield scratch
    finally:
        _recover(out, scratch)
        lock.release()
        shutil.rmtree(scratch, ignore_errors=True)


def _recover(out: Path, scratch: Path) -> None:
    if (scratch / "old").exists() and not out.exists():  # stopped between the two renames
        (scratch / "old").rename(out)
    for name in ("new", "old"):
        shutil.rmtree(scratch / name, ignore_errors=True)


@contextmanager
def staged(out: Path, sources: Sequence[Path], *, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder that becomes `out` if the block ends without an error."""
    out = out.resolve()
    with claimed(out, sources) as scratch:
        check_replaceable(out, overwrite)
        with swapped_in(out, scratch) as folder:
            yield folder
            check_replaceable(out, overwrite)


@contextmanager
def swapped_in(out: Path, scratch: Path) -> Iterator[Path]:
    """Yield an empty folder that then takes the place of `out`, which has been `claimed`."""
    (scratch / "new").mkdir()
    yield scratch / "new"
    if out.exists():
        out.rename(scratch / "old")
    (scratch / "new").rename(out)
    _recover(out, scratch)


@contextmanager
def staged_file(out: Path) -> Iterator[Path]:
    """Yield a path whose file takes the place of `out` if the block ends without an error."""
    with locked(out) as scratch:
        (scratch / "new").mkdir()
        yield scratch / "new" / out.name
        (scratch / "new" / out.name).replace(out)


def check_replaceable(out: Path, overwrite: bool) -> None:
    """Refuse `out` unless it is absent, empty, or an unedited output of ours to overwrite."""
    if not out.exists() or not any(out.iterdir()):
        return
    if not (out / RECORD).is_file():
        raise RoadDataError(f"{out} holds files that roaddata did not write; choose another output")
    if not overwrite:
        raise RoadDataError(f"{out} already exists; pass --overwrite to replace it")
    listing, newest = _fingerprint(out)
    if listing != read_record(out).get("listing") or newest > (out / RECORD).stat().st_mtime_ns:
        raise RoadDataError(
            f"{out} has been edited since roaddata wrote it, so it is not replaced; "
            "delete it yourself or choose another output"
        )


def seal(folder: Path, record: Mapping[str, Any]) -> None:
    """Write the summary, last of all: a file that is newer than it has been edited."""
    replace_file(folder / RECORD, pretty_json({**record, "listing": _fingerprint(folder)[0]}))


def read_record(folder: Path, kind: Any = dict[str, Any]) -> dict[str, Any]:
    """The summary of one of our outputs; empty for any other folder."""
    return read_json(folder / RECORD, kind) if (folder / RECORD).is_file() else {}


def replace_file(path: Path, data: bytes) -> None:
    """Write `path` whole or not at all, and never through a link to another file."""
    temporary = path.with_name(f".{path.name}.partial")
    try:
        temporary.unlink(missing_ok=True)
        temporary.write_bytes(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _fingerprint(folder: Path) -> tuple[str, int]:
    """A hash of all names and sizes below `folder`, and the latest time of change."""
    entries, newest, pending = [], 0, [""]
    while pending:
        prefix = pending.pop()
        for entry in os.scandir(folder / prefix):
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{prefix}{entry.name}/")
            elif prefix or entry.name != RECORD:
                status = entry.stat(follow_symlinks=False)
                entries.append(f"{prefix}{entry.name}:{status.st_size}")
                newest = max(newest, status.st_mtime_ns)
    return hashlib.sha256(os.fsencode("\n".join(sorted(entries)))).hexdigest(), newest
