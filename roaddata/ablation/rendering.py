"""A table as text: grids of cells, and the Markdown, LaTeX and CSV files."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from roaddata.core.text import pretty_json
from roaddata.metrics.figures import TITLES
from roaddata.metrics.intervals import per_class_key

Summary = Mapping[str, Any]
Grid = dict[str, Any]  # a header and rows, all text
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # each means something after \\
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
    }
)


def grids_of(summary: Summary) -> list[Grid]:
    """The comparison, then any other scores, then any classes."""
    rows, metric = summary["rows"], summary["metric"]
    main = {summary["metric_title"]: [_spread(row["scores"][metric]) for row in rows]}
    differences = [row["difference"] for row in rows]
    if {row["baseline"] for row in rows} - {None, rows[0]["name"]}:
        main["Against"] = [row["baseline"] or "" for row in rows]
    if len(rows) > 1:
        main["Difference"] = [_signed(d["value"]) if d else "" for d in differences]
        main["95% interval"] = [_interval(difference) for difference in differences]
        main["Verdict"] = [_verdict(row) for row in rows]
    if any(row["claim"] for row in rows):
        main["Paper's claim"] = [row["claim"] or "" for row in rows]
    others = [key for key in rows[0]["scores"] if key != metric]
    # Masks and boxes each get a grid, as twelve columns fit neither a page nor a terminal.
    groups = [others[:-6], others[-6:]] if len(others) > 7 else [others]
    more = [{TITLES[k]: [_spread(row["scores"][k]) for row in rows] for k in g} for g in groups]
    if any(row["fps"] for row in rows):
        millions = [row["parameters"] and row["parameters"] / 1e6 for row in rows]
        more[-1]["Parameters (M)"] = [_number(count, 2) for count in millions]
        more[-1]["FPS"] = [_number(row["fps"]) for row in rows]
    names = [row["name"] for row in rows]
    grids = [_grid("Row", names, list(columns.items())) for columns in (main, *more) if columns]
    if classes := list(dict.fromkeys(name for row in rows for name in row["per_class"])):
        columns = []
        for row in rows:
            own = [row["per_class"].get(name, {}) for name in classes]
            columns.append((row["name"], [_spread(scores) for scores in own]))
            if row["difference"]:
                columns.append(("Difference", [_in_brief(s.get("difference")) for s in own]))
        grids.append(_grid("Class", classes, columns))
    return grids


def _grid(corner: str, names: Sequence[str], columns: Sequence[tuple[str, list[str]]]) -> Grid:
    header, cells = zip((corner, names), *columns, strict=True)
    return {"header": list(header), "rows": [list(row) for row in zip(*cells, strict=True)]}


def _number(value: float | None, places: int = 1) -> str:
    return "-" if value is None else f"{value:.{places}f}"


def _signed(value: float) -> str:
    return f"{value:+z.1f}" if abs(value) >= 0.05 else f"{value:+z.2f}"


def _spread(scores: Mapping[str, Any]) -> str:
    std = scores.get("std")
    return _number(scores.get("mean")) + ("" if std is None else f" ± {std:.1f}")


def _interval(difference: Mapping[str, Any] | None) -> str:
    if not difference or difference["low"] is None:
        return ""
    return f"{_signed(difference['low'])} to {_signed(difference['high'])}"


def _verdict(row: Mapping[str, Any]) -> str:
    if row["failures"] and not row["runs"]:
        return "failed"
    if not (difference := row["difference"]):
        return "not compared" if row["baseline"] else "baseline"
    return difference["verdict"] + " (one run)" * (difference["seeds"] == 1)


def _in_brief(difference: Mapping[str, Any] | None) -> str:
    return f"{_signed(difference['value'])}, {difference['verdict']}" if difference else ""


def files_of(summary: Summary) -> dict[str, bytes]:
    from roaddata.report import table_page

    return {
        "table.html": table_page(dict(summary)).encode(),
        "table.json": pretty_json(summary),
        "table.md": markdown(summary).encode(),
        "table.tex": latex(summary).encode(),
        "table.csv": spreadsheet(summary).encode("utf-8-sig"),  # the mark tells Excel it is UTF-8
    }


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def markdown(summary: Summary) -> str:
    def text(words: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(words))

    lines = [f"# {text(summary['title'])}", ""]
    for grid in summary["grids"]:
        rule = [":--", *["--:"] * (len(grid["header"]) - 1)]
        lines += [
            f"| {' | '.join(map(text, row))} |" for row in (grid["header"], rule, *grid["rows"])
        ]
        lines.append("")
    return "\n".join([*lines, *(f"- {text(note)}" for note in summary["notes"]), ""])


def latex(summary: Summary) -> str:
    """A `table` environment that needs no package."""

    def text(words: str) -> str:
        return re.sub("-(?=-)", "-{}", _one_line(words).translate(_LATEX))

    lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{text(summary['title'])}}}"]
    for grid in summary["grids"]:
        header, *rows = (" & ".join(map(text, r)) + r" \\" for r in (grid["header"], *grid["rows"]))
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(grid['header']) - 1)}}}", r"\hline", header]
        lines += [r"\hline", *rows, r"\hline", r"\end{tabular}", r"\par\medskip"]
    notes = text(" ".join(summary["notes"]))
    return "\n".join([*lines, rf"{{\footnotesize {notes}\par}}", r"\end{table}", ""])


def spreadsheet(summary: Summary) -> str:
    """One line for each row, score and class, with unrounded numbers."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        # A spreadsheet would run text that starts like a formula.
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + _one_line(value)

    buffer = io.StringIO()
    writer, metric = csv.writer(buffer), summary["metric"]
    columns = "row", "metric", "class", "mean", "std", "runs", "against"
    writer.writerow((*columns, "difference", "low", "high", "verdict", "paper_claim"))
    for row in summary["rows"]:
        lines = [(key, None, scores) for key, scores in row["scores"].items()]
        lines[0] = (
            metric,
            None,
            row["scores"][metric] | {k: row[k] for k in ("difference", "claim")},
        )
        lines += [(key, None, {"mean": row[key]}) for key in ("parameters", "fps") if row[key]]
        lines += [(per_class_key(metric), name, own) for name, own in row["per_class"].items()]
        for key, name, own in lines:
            difference = own.get("difference") or {}
            values = [row["name"], key, name, own["mean"], own.get("std")]
            values += [len(own["values"]) if "values" in own else None]
            values += [row["baseline"] if difference else None]
            values += [*map(difference.get, ("value", "low", "high", "verdict")), own.get("claim")]
            writer.writerow(map(cell, values))
    return buffer.getvalue()
