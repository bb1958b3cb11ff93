"""The commands that read and write datasets. None of them needs torch."""

from pathlib import Path
from typing import Any

import click

from roaddata.cli import options
from roaddata.cli.options import INPUT, OUTPUT, load_options
from roaddata.cli.printing import print_written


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


COMMANDS = [convert]
