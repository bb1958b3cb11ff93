"""A table's folder: what it may hold already, and the runs that lie in or beside it."""

import hashlib
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from roaddata.ablation.plan import Plan
from roaddata.core.errors import BadFile, RoadDataError
from roaddata.core.output import RECORD, replace_file
from roaddata.core.text import pretty_json, read_json

RUNS = "runs"


class Record(msgspec.Struct, frozen=True):
    ablation: str  # the table's name
    test: str
    runs: list[str]
    timed: Mapping[str, int]
    files: dict[str, str] = {}  # the hashes of the finished table's files


def _record(folder: Path) -> Record | None:
    with suppress(BadFile):
        return read_json(folder / RECORD, Record)
    return None


def _tables(out: Path) -> dict[Path, Record]:
    """The tables in the folders beside `out`, and last its own."""
    folders = [*sorted(set(out.parent.glob("*")) - {out}), out]
    return {folder: record for folder in folders if (record := _record(folder))}


def timed_lengths(out: Path) -> dict[str, int]:
    return {key: n for record in _tables(out).values() for key, n in record.timed.items()}


def finished_run(out: Path, name: str) -> Path | None:
    runs = (folder / RUNS / name for folder in (out, *_tables(out)))
    return next((run for run in runs if (run / RECORD).is_file()), None)


def adopt(run: Path, out: Path, scratch: Path) -> None:
    """Copy another table's run, so that either table can be deleted."""
    if not (own := out / RUNS / run.name).exists():
        own.parent.mkdir(exist_ok=True)
        shutil.copytree(run, scratch / "new").rename(own)


def check_usable(out: Path, wanted: Record, overwrite: bool) -> None:
    """More seeds or rows extend a table. Any other change would replace it."""
    if not out.exists() or all(path.suffix == ".partial" for path in out.iterdir()):
        return
    if (earlier := _record(out)) is None:
        raise RoadDataError(f"{out} holds files that are not a table's; choose another output")
    for name, checksum in earlier.files.items():
        if (out / name).exists() and _checksum((out / name).read_bytes()) != checksum:
            raise RoadDataError(
                f"{out / name} has been edited since roaddata wrote it, so it is not replaced; "
                "move it away or choose another output"
            )
    changes = {
        f"it is the table {earlier.ablation!r}": earlier.ablation != wanted.ablation,
        "it is scored on other frames": earlier.test != wanted.test,
        "it has other settings, seeds or training data": not set(earlier.runs) <= set(wanted.runs),
    }
    if (causes := [cause for cause, changed in changes.items() if changed]) and not overwrite:
        raise RoadDataError(
            f"{out} holds another table: {causes[0]}. Choose a folder beside it, which will reuse "
            "its runs, or pass --overwrite to replace the table and keep the runs."
        )


def record_of(name: str, plan: Plan) -> Record:
    return Record(name, plan.test, [run.name for run in plan.in_order()], plan.timed)


def begin(out: Path, record: Record) -> None:
    """Take away the earlier table, which would pass for this one if this were interrupted."""
    out.mkdir(exist_ok=True)
    for name in (_record(out) or record).files:
        (out / Path(name).name).unlink(missing_ok=True)
    replace_file(out / RECORD, pretty_json(record))


def finish(out: Path, record: Record, files: Mapping[str, bytes]) -> None:
    checksums = {name: _checksum(data) for name, data in files.items()}
    replace_file(out / RECORD, pretty_json(msgspec.structs.replace(record, files=checksums)))
    for name, data in files.items():
        replace_file(out / name, data)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
