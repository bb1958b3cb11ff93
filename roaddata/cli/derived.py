"""The commands that derive more training data from a dataset."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from roaddata.cli import options
from roaddata.cli.options import FILE, INPUT, OUTPUT, POSITIVE, load_options
from roaddata.cli.printing import print_counts, print_json, print_written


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
@click.option(
    "--favour",
    multiple=True,
    metavar="CLASS=WEIGHT",
    callback=options.settings,
    help="Draw a class more or less often than the others, whose weight is 1.",
)
@options.changes
@click.option("--preview", is_flag=True, help="Write before-and-after pictures to OUT/preview.")
@options.reading
@options.writing
def copypaste(
    data: Path,
    out: Path,
    objects_from: Path | None,
    favour: dict[str, float],
    changes: dict[str, Any],
    preview: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Add a copy of each training frame with objects from other frames pasted in.

    Use OUT in place of DATA: it has the same format, and val and test are untouched.

    Example: roaddata augment copypaste data/coco data/pasted --preview
    """
    from roaddata import augment
    from roaddata.converters.reading import load
    from roaddata.converters.writing import nearest_format, save
    from roaddata.core.output import check_replaceable

    check_replaceable(out, rest["overwrite"])  # before the slow part
    if unknown := changes.keys() - (fields := augment.Rules.__struct_fields__):
        raise click.UsageError(f"--set takes {', '.join(fields)}; not {min(unknown)!r}")
    changes |= {"favour": favour} if favour else {}
    dataset = load(data, workers=rest["workers"], **load_options(rest))
    own = {key: rest.pop(key) for key in ("mode", "seed", "copies", "rules")}
    source = objects_from and load(objects_from, workers=rest["workers"])
    pasted = augment.copypaste(
        dataset, **changes | own, objects_from=source, workers=rest["workers"]
    )
    if rest["to"] is None:
        pasted, rest["to"] = replace(pasted, classes_chosen=True), nearest_format(pasted)

    def previews(root: Path) -> None:
        from roaddata.report.overlay import write_paste_previews

        write_paste_previews(pasted, len(dataset), root / "preview")

    print_written(save(pasted, out, extras=previews if preview else None, **rest), out, as_json)


@click.command()
@click.argument("data", type=INPUT)
@click.argument("out", type=OUTPUT)
@click.option("--preview", is_flag=True, help="Draw some frames' spectra in OUT/preview.")
@options.reading
@click.option("--skip-bad", is_flag=True, help="Write the rest when some files are bad.")
@options.overwrite
@options.workers
@options.cluster
@options.as_json
def spectra(data: Path, out: Path, preview: bool, as_json: bool, **rest: Any) -> None:
    """Write each frame's distance spectra to OUT/<split>/<frame>.npz.

    Example: roaddata spectra data/cityscapes data/spectra --preview
    """
    from roaddata.converters.reading import load
    from roaddata.core.dataset import Dataset
    from roaddata.spectra import save_spectra

    def previews(dataset: Dataset, root: Path) -> None:
        from roaddata.report.maps import write_spectra_previews

        write_spectra_previews(dataset, root / "preview")

    dataset = load(data, workers=rest["workers"], **load_options(rest))
    summary = save_spectra(dataset, out, extras=previews if preview else None, **rest)
    if as_json:
        return print_json(summary)
    splits = ", ".join(f"{count:,} {split}" for split, count in summary.splits.items())
    click.echo(
        f"Read {summary.frames_in:,} frames. Wrote the spectra of {summary.objects:,} objects in "
        f"{summary.frames:,} frames ({splits}) to {out}, {summary.bytes / 1e6:,.1f} MB."
    )
    print_counts("Objects:", summary.classes)
    print_counts("Without spectra:", summary.dropped)
    print_counts("Notes:", summary.notes)
    return print_counts("Skipped:", dict.fromkeys(summary.skipped, 1))


@click.command()
@click.argument("subject", type=INPUT, metavar="DATA|RUN|OUT")
@click.argument("file", type=OUTPUT, metavar="FILE.html")
@options.reading
@options.overwrite
@options.workers
@options.as_json
def report(subject: Path, file: Path, as_json: bool, **rest: Any) -> None:
    """Write one page that opens offline, for a dataset, a run or an ablation's output.

    Example: roaddata report data/coco coco.html
    """
    from roaddata.report import write_report

    kind = write_report(subject, file, **rest)
    if as_json:
        return print_json({"kind": kind, "file": str(file), "bytes": file.stat().st_size})
    return click.echo(f"Wrote the {kind}'s page to {file}, {file.stat().st_size // 1000:,} KB.")


COMMANDS = [augment, spectra, report]
