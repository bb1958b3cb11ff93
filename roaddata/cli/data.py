"""The commands that read and write datasets. None of them needs torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from roaddata.cli import options
from roaddata.cli.options import FILE, INPUT, OUTPUT, load_options
from roaddata.cli.printing import print_check, print_json, print_written


class _Sources(click.Group):
    """Each format in the table is a subcommand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        from roaddata.converters.formats import FORMATS

        return [*FORMATS, *self.commands]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return self.commands.get(name, convert_one) if name in self.list_commands(ctx) else None


@click.group(cls=_Sources, subcommand_metavar="FORMAT SRC OUT [OPTIONS]")
def convert() -> None:
    """Convert a dataset, losing nothing silently.

    Example: roaddata convert cityscapes data/cityscapes data/coco
    """


@click.command()
@click.argument("src", type=INPUT)
@click.argument("out", type=OUTPUT)
@options.reading
@options.writing
def convert_one(src: Path, out: Path, as_json: bool, **rest: Any) -> None:
    """Read SRC in this format and write OUT, as COCO by default."""
    from roaddata.converters.reading import load
    from roaddata.converters.writing import save

    format = click.get_current_context().info_name
    dataset = load(src, format, workers=rest["workers"], **load_options(rest))
    print_written(save(dataset, out, **rest), out, as_json)


SHARE = click.FloatRange(0, 1, max_open=True)
several = options.together(
    click.argument("data", type=INPUT, nargs=-1, required=True), click.argument("out", type=OUTPUT)
)


def splitting(val: float | None) -> options.Decorator:
    return options.together(
        click.option("--val", type=SHARE, default=val, help="The share of frames for val."),
        click.option("--test", type=SHARE, default=0.0, help="The share of frames for test."),
        options.seed,
        click.option(
            "--group/--no-group",
            default=True,
            help="Keep near-duplicates and a video's neighbouring frames on one side.",
        ),
    )


def _loaded(data: Sequence[Path], out: Path, rest: dict[str, Any]) -> tuple[list[Any], Any]:
    """The datasets, and the options that choose classes, which apply to them together."""
    from roaddata.converters.reading import load
    from roaddata.core.output import check_replaceable

    check_replaceable(out, rest["overwrite"])  # before the slow part
    reading = load_options(rest)
    choice = {key: reading.pop(key) for key in ("classes", "rename")}
    return [load(path, workers=rest["workers"], **reading) for path in data], choice


@convert.command()
@several
@click.option("--keep-types", is_flag=True, help="Keep each kind of ship as its own class.")
@click.option("--keep-empty", is_flag=True, help="Keep photos that show no ship.")
@click.option(
    "--licence",
    "licences",
    multiple=True,
    metavar="SOURCE=TEXT",
    callback=options.pairs,
    help="The licence of a source, by its folder's name, for photos that state none.",
)
@click.option("--val", type=SHARE, default=0.2, help="Val's share of sources without splits.")
@options.seed
@options.reading
@options.writing
def ships(data: Sequence[Path], out: Path, as_json: bool, **rest: Any) -> None:
    """Build one ship set from any mix of datasets.

    Boats, ships and their kinds are known in English and Chinese; --classes names others instead.

    Example: roaddata convert ships data/voc data/coco data/harbour data/ships
    """
    from roaddata.converters import ships
    from roaddata.converters.writing import save

    own = {k: rest.pop(k) for k in ("keep_types", "keep_empty", "licences", "val", "seed")}
    parts, choice = _loaded(data, out, rest)
    dataset = ships.ships(parts, workers=rest["workers"], **own, **choice)
    print_written(save(dataset, out, **rest), out, as_json)


@click.command()
@several
@splitting(val=None)
@options.reading
@options.writing
def merge(data: Sequence[Path], out: Path, as_json: bool, **rest: Any) -> None:
    """Join datasets, matching classes by name. Splits are kept unless --val or --test is given.

    Example: roaddata merge data/monday data/tuesday data/debris --val 0.2
    """
    from roaddata.converters import merging
    from roaddata.converters.writing import save

    own = {key: rest.pop(key) for key in ("val", "test", "seed", "group")}
    parts, choice = _loaded(data, out, rest)
    dataset = merging.merge(parts, **choice)
    if own["val"] or own["test"]:
        from roaddata.converters.splitting import split

        dataset = split(dataset, workers=rest["workers"], **options.given(own))
    print_written(save(dataset, out, **rest), out, as_json)


@click.command()
@click.argument("data", type=INPUT)
@click.argument("out", type=OUTPUT)
@splitting(val=0.2)
@options.reading
@options.writing
def split(data: Path, out: Path, as_json: bool, **rest: Any) -> None:
    """Split into train, val and test, balanced by class, with like photos on one side.

    Example: roaddata split data/labelled data/debris --val 0.2
    """
    from roaddata.converters.splitting import split
    from roaddata.converters.writing import save
    from roaddata.core.selection import select

    own = {key: rest.pop(key) for key in ("val", "test", "seed", "group")}
    (dataset,), choice = _loaded([data], out, rest)
    dataset = split(select(dataset, **choice), workers=rest["workers"], **own)
    print_written(save(dataset, out, **rest), out, as_json)


@click.command()
@click.argument("video", type=FILE)
@click.argument("out", type=OUTPUT)
@click.option(
    "--every", type=click.FloatRange(0), default=1.0, help="Seconds between frames; 0 for all."
)
@click.option(
    "--threshold",
    type=click.FloatRange(0, 255),
    default=12.0,
    help="By how many levels a spot must change; 0 keeps unchanged frames too.",
)
@click.option(
    "--ignore",
    type=(int, int, int, int),
    multiple=True,
    metavar="X Y W H",
    help="A box, such as the camera's clock, in which changes do not count.",
)
@options.overwrite
@options.as_json
def frames(video: Path, out: Path, as_json: bool, **rest: Any) -> None:
    """Pick distinct frames of a video for labelling.

    Example: roaddata frames gate.mp4 data/stills --every 2
    """
    from roaddata.converters.stills import extract_frames

    stills = extract_frames(video, out, **rest)
    if as_json:
        print_json(stills)
    else:
        click.echo(
            f"Looked at {stills.looked_at:,} frames, skipped {stills.unchanged:,} in which nothing "
            f"changed, and wrote {stills.frames:,}."
        )


@click.command()
@click.argument("data", type=INPUT)
@options.reading
@options.workers
@options.as_json
def check(data: Path, as_json: bool, **rest: Any) -> None:
    """List a dataset's faults and counts. Exits with 1 if a fault would harm training.

    Example: roaddata check data/debris
    """
    from roaddata.converters.checking import check

    report = check(data, **rest)
    (print_json if as_json else print_check)(report)
    click.get_current_context().exit(0 if report.ok else 1)


COMMANDS = [convert, merge, split, frames, check]
