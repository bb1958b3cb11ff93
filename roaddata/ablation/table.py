"""A table's TOML file: its rows, and what they are scored on."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import msgspec

from roaddata.core.errors import RoadDataError
from roaddata.core.text import read_toml
from roaddata.metrics.figures import TITLES
from roaddata.training.lengths import LENGTHS

_BUILT_IN = Path(__file__).with_name("tables")
SHARED = ("seed", *LENGTHS)  # no row may have its own


class Row(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Either a model to train, or `predictions` that were made elsewhere."""

    name: str
    model: str | None = None  # by default, the table's
    set: dict[str, Any] = {}
    predictions: str | None = None  # anything that `eval` takes; relative to the table's file
    against: str | None = None  # the row to compare with; by default the first
    claim: str | None = None  # what the paper reports

    def __post_init__(self) -> None:
        if self.predictions and (self.model or self.set):
            raise ValueError(f"row {self.name!r} has predictions, so it takes no model or set")
        if own := self.set.keys() & SHARED:
            raise ValueError(f"row {self.name!r} sets {min(own)}, which all rows must share")


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rows: Annotated[list[Row], msgspec.Meta(min_length=1)]
    metrics: Annotated[list[str], msgspec.Meta(min_length=1)]  # rows are compared on the first
    name: str = ""
    title: str = ""
    paper: str | None = None
    model: str | None = None
    set: dict[str, Any] = {}  # for every row
    per_class: bool = False
    speed: bool = False  # whether to show parameters and frames per second

    def __post_init__(self) -> None:
        names = [row.name for row in self.rows]
        if unknown := [key for key in self.metrics if key not in TITLES]:
            raise ValueError(f"unknown metric {unknown[0]!r}; the metrics are {', '.join(TITLES)}")
        for row in self.rows:
            if names.count(row.name) > 1:
                raise ValueError(f"two rows are named {row.name!r}")
            if row.against and row.against not in names:
                raise ValueError(f"row {row.name!r} is against {row.against!r}, which is no row")
            if not (row.predictions or self.model_of(row)):
                raise ValueError(f"row {row.name!r} needs a model or predictions")

    def model_of(self, row: Row) -> str | None:
        return None if row.predictions else row.model or self.model

    def baseline_of(self, row: Row) -> str | None:
        """None for a row that is against itself, as the first is by default."""
        against = row.against or self.rows[0].name
        return None if against == row.name else against


def built_in() -> Mapping[str, Table]:
    names = sorted(path.stem for path in _BUILT_IN.glob("*.toml"))
    return {name: read_table(_BUILT_IN / f"{name}.toml") for name in names}


def read_table(name: str | PathLike[str]) -> Table:
    """A built-in table by its name, or a TOML file."""
    path = Path(name)
    if path.suffix.lower() != ".toml":
        if str(name) not in (tables := built_in()):
            raise RoadDataError(
                f"{str(name)!r} is neither a .toml file nor a built-in table: {', '.join(tables)}"
            )
        return tables[str(name)]
    table = read_toml(path, Table)
    rows = [
        msgspec.structs.replace(row, predictions=str(path.parent / row.predictions))
        if row.predictions
        else row
        for row in table.rows
    ]
    name = table.name or path.stem
    return msgspec.structs.replace(table, rows=rows, name=name, title=table.title or name)
