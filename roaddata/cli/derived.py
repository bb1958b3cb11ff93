"""The commands that derive more training data from a dataset."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from roaddata.cli import options
from roaddata.cli.options import FILE, INPUT, OUTPUT, POSITIVE, load_options
from roaddata.cli.printing import print_written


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


COMMANDS = [augment]
