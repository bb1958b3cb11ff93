"""The commands that read and write datasets. None of them needs torch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from roaddata.cli import options
from roaddata.cli.options import FILE, INPUT, OUTPUT, POSITIVE, load_options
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


@click.group()
def augment() -> None:
    """Write a larger training set."""


@augment.command()
@click.argument("data", type=INPUT)
@click.argument("out", type=OUTPUT)
@click.option("--mode", type=click.Choice(["matched", "plain"]), default="matched")
@options.seed
@click.option("--copies", type=POSITIVE, default=1, help="Pasted copies of each training frame.")
@click.option(
    "--objects-from", type=INPUT, help="Take the objects from this dataset's train split."
)
@click.option("--rules", type=FILE, help="A TOML file of classes, groups and grounds.")
@options.changes
@click.option("--preview", is_flag=True, help="Write before-and-after pictures to OUT/preview.")
@options.reading
@options.writing
def copypaste(
    data: Path,
    out: Path,
    objects_from: Path | None,
    changes: dict[str, Any],
    preview: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Add a copy of each training frame with objects from other frames pasted in.

    OUT replaces DATA: it has the same format, and val and test are untouched.

    Example: roaddata augment copypaste data/coco data/pasted --preview
    """
    from roaddata import augment
    from roaddata.converters.reading import load
    from roaddata.converters.writing import nearest_format, save
    from roaddata.core.output import check_replaceable
    from roaddata.report.overlay import write_paste_previews

    check_replaceable(out, rest["overwrite"])  # before the slow part
    dataset = load(data, workers=rest["workers"], **load_options(rest))
    own = {key: rest.pop(key) for key in ("mode", "seed", "copies", "rules")}
    own |= {key: rest[key] for key in ("workers", "skip_bad")}
    pasted = augment.copypaste(
        dataset, **changes | own, objects_from=objects_from and load(objects_from)
    )
    if rest["to"] is None:
        pasted, rest["to"] = replace(pasted, classes_chosen=True), nearest_format(pasted)

    def previews(root: Path) -> None:
        write_paste_previews(pasted, len(dataset), root / "preview")

    print_written(save(pasted, out, extras=previews if preview else None, **rest), out, as_json)


COMMANDS = [convert, augment]
