"""The page of an ablation, from its `table.json`."""

from collections.abc import Mapping
from typing import Any

import msgspec

from roaddata.report.page import render

TABLE = "table.json"
VERSION = 1


class _Difference(msgspec.Struct):
    value: float
    low: float | None
    high: float | None
    verdict: str


class _Row(msgspec.Struct):
    name: str
    baseline: str | None
    difference: _Difference | None


class _Grid(msgspec.Struct):
    header: list[str]
    rows: list[list[str]]


class _Table(msgspec.Struct):
    title: str
    paper: str | None
    data: str
    split: str
    frames: int | None
    preset: str | None
    steps: int | None
    seeds: list[int]
    device: str | None
    metric_title: str
    grids: list[_Grid]
    notes: list[str]
    rows: list[_Row]


def table_page(saved: Mapping[str, Any]) -> str:
    """The table, and a plot of each row's difference from its baseline."""
    from matplotlib.ticker import MaxNLocator  # slow to import

    if (version := saved.get("version")) != VERSION:
        raise ValueError(f"its format is version {version}, and this roaddata reads {VERSION}")
    table = msgspec.convert(saved, _Table)
    changes = [row.difference for row in table.rows if row.difference]
    ends = [0, *(end for d in changes for end in (d.low, d.value, d.high) if end is not None)]
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(min(ends) - 0.05, max(ends) + 0.05)
    facts = {
        "data": table.data,
        "split": table.split,
        "frames": table.frames,
        "preset": table.preset,
        "steps": table.steps,
        "seeds": len(table.seeds),
        "device": table.device,
        "paper": table.paper,
    }
    return render(
        "table.html",
        title=table.title,
        facts=facts,
        table=table,
        compared=[row for row in table.rows if row.difference],
        ticks=[round(tick, 6) + 0.0 for tick in ticks],
        at=lambda value: f"{(value - ticks[0]) / (ticks[-1] - ticks[0]):.2%}",
    )
