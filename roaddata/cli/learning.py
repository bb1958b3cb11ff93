"""The commands that train."""

import os
from pathlib import Path
from typing import Any

import click

from roaddata.cli import options
from roaddata.cli.options import AMOUNT, INPUT, OUTPUT, given, load_options
from roaddata.cli.printing import print_json
from roaddata.cli.scoring import print_scores
from roaddata.core.errors import RoadDataError


@click.command()
@click.argument("model")
@click.argument("data", type=INPUT)
@click.argument("run", type=OUTPUT)
@options.recipe(minutes="Turned once into a number of steps.")
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), help="[default: 0]")
@options.reading
@options.device
@click.option(
    "--workers", type=click.IntRange(min=0), help="Loader processes.  [default: by device]"
)
@click.option(
    "--cache",
    type=click.FloatRange(min=0),
    default=1.0,
    metavar="GB",
    help="Memory for decoded frames.",
)
@options.overwrite
@options.as_json
def train(
    model: str,
    data: Path,
    run: Path,
    config: Path | None,
    changes: dict[str, Any],
    as_json: bool,
    **rest: Any,
) -> None:
    """Train MODEL on DATA into the folder RUN. The same command resumes it.

    MODEL is soloa, solo-attention, debrismask, spectranet or dualpath, or one of the baselines
    solov2, centermask, upsnet and maskrcnn.

    Example: roaddata train soloa data/coco runs/soloa --preset light --minutes 15
    """
    from roaddata.converters.reading import load

    changes = options.changes_of(config, changes | given({"seed": rest.pop("seed")}), rest)
    if misplaced := changes.keys() & {"model", "data", "run", *rest}:
        raise RoadDataError(
            f"{min(misplaced)!r} is not a setting; it has its own argument or option"
        )
    dataset = load(data, **load_options(rest))

    from roaddata.training.loop import train

    summary = train(model, dataset, run, **rest, **changes)
    if os.environ.get("RANK", "0") != "0":  # under torchrun, one process speaks
        return None
    if as_json:
        return print_json(summary)
    click.echo(
        f"Trained {model} for {summary['steps']:,} steps in {summary['seconds']:,.0f} s: {run}"
    )
    return print_scores(summary["val"]) if summary["val"] else None


@click.command()
@click.argument("out", type=OUTPUT, default="demo")
@click.option("--minutes", type=AMOUNT, default=3.0, help="Of training.")
@click.option("--frames", type=click.IntRange(min=8), default=300, help="Training scenes.")
@options.overwrite
@options.as_json
def demo(out: Path, as_json: bool, **rest: Any) -> None:
    """Run the whole job on generated street scenes. It needs no data."""
    from roaddata.demo.job import run_demo

    summary = run_demo(out, **rest)
    if as_json:
        return print_json(summary)
    print_scores(summary["val"])
    pages = f"{out / 'dataset.html'} and {out / 'run' / 'report.html'}"
    return click.echo(f"\nPictures are in {out / 'pictures'}. Open {pages} in a browser.")


COMMANDS = [train, demo]
