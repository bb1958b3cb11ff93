"""The commands that score."""

from pathlib import Path
from typing import Any

import click

from roaddata.cli import options
from roaddata.cli.options import INPUT, POSITIVE, load_options
from roaddata.cli.printing import print_json, print_scores


@click.command("eval")
@click.argument("predictions", metavar="RUN|PREDICTIONS", type=INPUT)
@click.argument("data", type=INPUT)
@click.option("--split", help="[default: val]")
@click.option("--max-detections", type=POSITIVE, default=100, help="For each frame and class.")
@options.reading
@options.device
@options.workers
@options.as_json
def evaluate(predictions: Path, data: Path, as_json: bool, **rest: Any) -> None:
    """Score a run, or a COCO results file, on DATA.

    Example: roaddata eval runs/soloa data/coco
    """
    from roaddata.converters.reading import load
    from roaddata.training.evaluation import evaluate

    scores = evaluate(predictions, load(data, **load_options(rest)), **rest)
    (print_json if as_json else print_scores)(scores)


COMMANDS = [evaluate]
