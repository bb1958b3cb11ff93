"""The commands that score."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from roaddata.cli import options
from roaddata.cli.options import INPUT, POSITIVE, load_options
from roaddata.cli.printing import print_counts, print_json, print_table

_AP = {"AP": "", "AP50": "50", "AP75": "75"}
_SIZES = {"small": "_small", "medium": "_medium", "large": "_large"}
_PER_CLASS = {
    "mask_ap": "mask AP",
    "box_ap": "box AP",
    "detection_rate": "detection rate",
    "detection_precision": "precision",
    "pq": "PQ",
    "sq": "SQ",
    "rq": "RQ",
    "iou": "IoU",
}


def print_scores(scores: Mapping[str, Any]) -> None:
    """Each kind of score that there is, under its name, and then each class."""

    def section(heading: list[str], rows: list[list[Any]]) -> None:
        if rows := [row for row in rows if any(value is not None for value in row[1:])]:
            click.echo()
            print_table([heading, *rows])

    click.echo(f"Scores on {scores['frames']:,} {scores['split']} frames")
    coco = scores["protocol"] == "coco"
    ends = _AP | _SIZES if coco else _AP
    rows = [[k, *(scores[f"{k}_ap{end}"] for end in ends.values())] for k in ("mask", "box")]
    section(["COCO AP" if coco else "Cityscapes AP", *ends], rows)
    found = ["score and IoU from 0.5", scores["detection_rate"], scores["detection_precision"]]
    section(["Detection", "rate", "precision"], [found])
    parts = {"all": "", "things": "_things", "stuff": "_stuff"}
    rows = [[k, *(scores[q + end] for q in ("pq", "sq", "rq"))] for k, end in parts.items()]
    section(["Panoptic quality", "PQ", "SQ", "RQ"], rows)
    section(["Semantic", "mIoU"], [["all", scores["miou"]]])
    classes = scores["per_class"]
    keys = [k for k in _PER_CLASS if any(own.get(k) is not None for own in classes.values())]
    rows = [[name, *map(own.get, keys)] for name, own in classes.items()]
    section(["Class", *(_PER_CLASS[key] for key in keys)], rows)
    print_counts("\nNotes:", scores["notes"])


@click.command("eval")
@click.argument("predictions", metavar="RUN|PREDICTIONS", type=INPUT)
@click.argument("data", type=INPUT)
@click.option("--split", help="[default: val]")
@click.option(
    "--protocol",
    type=click.Choice(["coco", "cityscapes"]),
    help="Whose AP.  [default: coco, but cityscapes for its own .txt lists]",
)
@click.option(
    "--values",
    type=click.Choice(["stored", "index"]),
    help="What label PNGs hold: the truth's own values, or places in its classes (train ids).",
)
@click.option("--max-detections", type=POSITIVE, default=100, help="For each frame and class.")
@options.reading
@options.device
@options.workers
@options.as_json
def evaluate(predictions: Path, data: Path, as_json: bool, **rest: Any) -> None:
    """Score a run, or anyone's predictions, on DATA.

    PREDICTIONS is a COCO results or COCO panoptic file, a folder of label PNGs or of Cityscapes'
    .txt lists, or a dataset that `roaddata predict --to` wrote.

    Example: roaddata eval runs/soloa data/coco
    """
    from roaddata.converters.reading import load
    from roaddata.training.evaluation import evaluate

    scores = evaluate(predictions, load(data, **load_options(rest)), **rest)
    (print_json if as_json else print_scores)(scores)


COMMANDS = [evaluate]
