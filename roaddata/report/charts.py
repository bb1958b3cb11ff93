"""Charts as SVG. Names stay out of them: the page prints each legend as ordinary text."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from roaddata.core.runs import Array

COLOURS = (
    *("#2563eb", "#ea580c", "#16a34a", "#dc2626", "#9333ea"),
    *("#92400e", "#db2777", "#64748b", "#a3a300", "#0891b2"),
)
_STYLE: Any = {
    "svg.hashsalt": "roaddata",  # the same chart gives the same bytes
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#94a3b8",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e2e8f0",
    "axes.formatter.min_exponent": 4,
    "font.size": 10,
}


@dataclass
class Chart:
    title: str
    legend: Mapping[str, str] = field(default_factory=dict)  # each name's colour
    svg: bytes = b""


@contextmanager
def _axes(chart: Chart, **settings: Any) -> Iterator[Any]:
    from matplotlib import style  # slow to import, and most commands draw no chart
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]):
        figure, buffer = Figure((4.8, 2.9)), io.BytesIO()
        figure.subplots_adjust(0.14, 0.17, 0.96, 0.96)
        axes = figure.add_subplot()
        yield axes
        axes.set(**settings)
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    chart.svg = buffer.getvalue()


def lines(
    title: str, series: Mapping[str, tuple[ArrayLike, ArrayLike]], **settings: Any
) -> list[Chart]:
    """Each name's (x, y), over as many charts as keep the colours apart. `settings` set axes."""
    names, charts = list(series), []
    for start in range(0, len(names), len(COLOURS)):
        chart = Chart(title, dict(zip(names[start:], COLOURS, strict=False)))
        with _axes(chart, **settings) as axes:
            axes.locator_params("x", nbins=5, integer=True)
            for name, colour in chart.legend.items():
                x, y = (np.array(values, float) for values in series[name])
                axes.plot(x, y, color=colour, marker="o" if len(x) < 20 else "", markersize=4)
        charts.append(chart)
    return charts


def log_histogram(title: str, values: Array, marks: Sequence[float], xlabel: str) -> Chart:
    """Counts of positive values, on an axis of powers of two with a dashed line at each mark."""
    chart, powers = Chart(title), np.log2(values)
    low, high = np.floor(powers.min()), np.floor(powers.max()) + 1
    with _axes(chart, xlabel=xlabel, ylabel="objects") as axes:
        counts, edges = np.histogram(powers, int(high - low) * 4, (low, high))
        axes.stairs(counts, edges, fill=True, color=COLOURS[0])
        ticks = np.arange(low, high + 1, 1 + (high - low) // 9)
        axes.set_xticks(ticks, [f"{2**tick:g}" for tick in ticks])
        axes.locator_params("y", integer=True)
        for mark in np.log2(marks):
            axes.axvline(mark, color="#0f172a", linestyle="--", linewidth=0.8)
        axes.set_xlim(low, high)
    return chart
