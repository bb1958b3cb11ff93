"""The commands that score."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from roaddata.cli import options
from roaddata.cli.options import INPUT, OUTPUT, POSITIVE, given, load_options
from roaddata.cli.printing import print_counts, print_json, print_table
from roaddata.core.errors import RoadDataError

_AP = {"AP": "", "AP50": "50", "AP75": "75"}
_SIZES = {"small": "_small", "medium": "_medium", "large": "_large"}
_DIFFERENCE = "value", "low", "high", "verdict"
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
    if "against" in scores:
        _print_differences(scores)
    print_counts("\nNotes:", scores["notes"])


def _print_differences(scores: Mapping[str, Any]) -> None:
    from roaddata.metrics.figures import TITLES

    other = scores["against"]
    rows = [
        [TITLES[key], scores[key], other["scores"][key], *map(own.get, _DIFFERENCE)]
        for key, own in other["differences"].items()
    ]
    click.echo(f"\nAgainst {other['path']}")
    print_table([["", "this", "other", "difference", "95% from", "to", "verdict"], *rows])
    click.echo(
        "The interval counts the variation between test frames, but not between seeds: it speaks\n"
        "of these two runs. `roaddata ablate` compares methods."
    )


_scoring = options.together(
    click.option("--split", help="The split to score on.  [default: val]"),
    click.option(
        "--protocol",
        type=click.Choice(["coco", "cityscapes"]),
        help="Whose AP.  [default: coco, but cityscapes for `eval` of its own .txt lists]",
    ),
    click.option(
        "--max-detections",
        type=POSITIVE,
        default=100,
        help="Scored in a frame for each class, and predicted by a run in a frame.",
    ),
)


@click.command("eval")
@click.argument("predictions", metavar="RUN|PREDICTIONS", type=INPUT)
@click.argument("data", type=INPUT)
@click.option("--against", type=INPUT, help="Another run or other predictions, to compare with.")
@_scoring
@click.option(
    "--values",
    type=click.Choice(["stored", "index"]),
    help="What label PNGs hold: the truth's own values, or places in its classes (train ids).",
)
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


def _list_tables(ctx: click.Context, option: click.Parameter, asked: bool) -> None:
    if asked:
        from roaddata.ablation import built_in

        for name, table in built_in().items():
            click.echo(f"{name:24}{table.title}" + (f" [{table.paper}]" if table.paper else ""))
        ctx.exit()


@click.command()
@click.argument("table")
@click.argument("data", type=INPUT)
@click.argument("out", type=OUTPUT)
@click.option(
    "--list",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_tables,
    help="List the built-in tables.",
)
@click.option("--dry-run", is_flag=True, help="List the runs and estimate their time.")
@click.option("--seeds", type=POSITIVE, default=3, help="Runs of each row.")
@click.option("--seed", type=click.IntRange(0, 2**30), default=0, help="The first seed.")
@_scoring
@options.recipe(minutes="Of one run of the first row; all take its steps.")
@options.reading
@options.device
@click.option("--workers", type=click.IntRange(min=0), help="Loader processes.")
@options.cluster
@click.option("--overwrite", is_flag=True, help="Replace another table in OUT; its runs are kept.")
@options.as_json
def ablate(
    table: str,
    data: Path,
    out: Path,
    config: Path | None,
    changes: dict[str, Any],
    as_json: bool,
    **rest: Any,
) -> None:
    """Train, score and print an ablation table, with error bars. The same command resumes it.

    TABLE is a name from --list, or a TOML file. --set MODEL.KEY=VALUE changes only that model's
    rows. Finished runs in OUT, and in the tables beside it, are reused.

    Example: roaddata ablate copypaste data/camvid tables/copypaste --preset light --split test
    """
    from roaddata.ablation import ablate, read_table
    from roaddata.converters.reading import load

    changes, reading = options.changes_of(config, changes, rest), load_options(rest)
    if misplaced := changes.keys() & {"table", "model", "data", "out", *rest}:
        raise RoadDataError(f"{min(misplaced)!r} is not a setting; see roaddata ablate --help")
    summary = ablate(read_table(table), load(data, **reading), out, **given(rest), **changes)
    if as_json:
        print_json(summary)
    elif rest["dry_run"]:
        _print_estimate(summary)
    else:
        _print_ablation(summary, out)
    if any(row["failures"] for row in summary.get("rows", ())):
        raise RoadDataError("some runs failed; the same command tries them again")


def _print_estimate(estimate: Mapping[str, Any]) -> None:
    rows = [
        [r["row"], r["model"], r["seed"], "reused" if r["reused"] else r["seconds"] / 60]
        for r in estimate["runs"]
    ]
    print_table([["Row", "model", "seed", "minutes"], *rows])
    left, minutes = sum(not run["reused"] for run in estimate["runs"]), estimate["seconds"] / 60
    time = f"{minutes / 60:,.1f} hours" if minutes > 120 else f"{minutes:.1f} minutes"
    click.echo(f"To train: {left} runs of {estimate['steps'] or 0:,} steps, about {time}.")


def _print_ablation(summary: Mapping[str, Any], out: Path) -> None:
    print_table([[summary["title"]]])
    for grid in summary["grids"]:
        click.echo()
        print_table([grid["header"], *grid["rows"]])
    click.echo()
    print_table([[note] for note in summary["notes"]])
    click.echo(f"\nWrote table.md, .csv, .tex, .json and .html to {out}")


COMMANDS = [evaluate, ablate]
