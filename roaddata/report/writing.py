"""`write_report`: the page for whatever a path holds."""

from os import PathLike
from pathlib import Path
from typing import Any

from roaddata.core.dataset import Dataset
from roaddata.core.errors import RoadDataError, blame
from roaddata.core.output import read_record, staged_file
from roaddata.core.text import read_json
from roaddata.report.page import is_unedited
from roaddata.report.run import METRICS, run_page
from roaddata.report.table import TABLE, table_page


def write_report(
    subject: Dataset | str | PathLike[str],
    file: str | PathLike[str],
    *,
    overwrite: bool = False,
    workers: int | None = None,
    **reading: Any,
) -> str:
    """Write the page of a dataset, a run or an ablation, and return which of them it was.

    `reading` are the options of `roaddata.load`, for a dataset.
    """
    file = Path(file)
    _check_replaceable(file, overwrite)
    folder = None if isinstance(subject, Dataset) else Path(subject)
    if folder and (folder / TABLE).is_file():
        with blame(folder / TABLE):
            kind, page = "ablation", table_page(read_json(folder / TABLE, dict[str, Any]))
    elif folder and (folder / METRICS).is_file():
        kind, page = "run", run_page(folder)
    elif folder and "ablation" in read_record(folder):
        raise RoadDataError(f"{folder} holds an unfinished table; the same `ablate` resumes it")
    else:
        from roaddata.converters.reading import load
        from roaddata.report.dataset import dataset_page

        kind, page = "dataset", dataset_page(load(subject, workers=workers, **reading), workers)
    with staged_file(file) as new:
        _check_replaceable(file, overwrite)
        new.write_bytes(page.encode())
    return kind


def _check_replaceable(file: Path, overwrite: bool) -> None:
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise RoadDataError(f"{file} is not the name of an .html file")
    if file.exists() and not is_unedited(file.read_bytes()):
        raise RoadDataError(f"{file} is not an unedited page of ours; choose another name")
    if file.exists() and not overwrite:
        raise RoadDataError(f"{file} already exists; pass --overwrite to replace it")
