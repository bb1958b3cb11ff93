"""Summaries, for people and as JSON."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from roaddata.converters.checking import Report
    from roaddata.converters.writing import Summary


def print_json(value: Any) -> None:
    import msgspec

    click.echo(msgspec.json.encode(value))


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    """The first row is the heading, and the first column holds names."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *rest in cells:
        figures = (text.rjust(width) for text, width in zip(rest, widths[1:], strict=True))
        click.echo("  ".join([name.ljust(widths[0]), *figures]).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else _plain(value)


def _plain(text: str) -> str:
    """A name from a label file must not steer the terminal, nor fail in its encoding."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_counts(heading: str, counts: Mapping[str, int]) -> None:
    if counts:
        click.echo(heading)
    for cause, count in counts.items():
        click.echo(f"  {count:>7,}  {_plain(cause)}")


def print_check(report: "Report", shown: int = 10) -> None:
    sizes = {name: own | report.sizes[name] for name, own in report.classes.items()}
    tables = {"split": report.splits, "objects": sizes, "frames that show": report.semantic}
    for heading, table in tables.items():
        if rows := [[name, *own.values()] for name, own in table.items() if any(own.values())]:
            print_table([[heading, *next(iter(table.values()))], *rows])
            click.echo()
    print_counts("Notes:", report.notes)
    for finding in report.findings:
        click.echo(f"{finding.level.capitalize()}: {finding.message}: {finding.count:,}")
        most = None if finding.kind == "bad_file" else shown
        for example in finding.examples[:most]:
            click.echo(f"  {_plain(example)}")
        if most and len(finding.examples) > most:
            click.echo(f"  and {len(finding.examples) - most:,} more, which --json lists")
    click.echo("Nothing found would harm training." if report.ok else "The errors harm training.")


def print_written(summary: "Summary", out: Path, as_json: bool) -> None:
    if as_json:
        return print_json(summary)
    s = summary
    splits = ", ".join(f"{count:,} {split}" for split, count in s.splits.items())
    click.echo(
        f"Read {s.frames_in:,} frames and {s.objects_in:,} objects and crowds ({s.source_format})."
    )
    click.echo(
        f"Wrote {s.frames:,} frames ({_plain(splits)}), {s.objects:,} objects and {s.crowds:,} "
        f"crowds to {_plain(str(out))} ({s.format})."
    )
    print_counts("Objects:", s.classes)
    print_counts("Dropped:", s.dropped)
    print_counts("Notes:", s.notes)
    if s.skipped:
        click.echo("\n  ".join(["Skipped:", *map(_plain, s.skipped)]))
    return None
