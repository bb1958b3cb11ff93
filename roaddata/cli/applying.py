"""The commands that put a trained model to work."""

from pathlib import Path
from typing import Any

import click

from roaddata.cli import options
from roaddata.cli.options import INPUT, OUTPUT, POSITIVE
from roaddata.cli.printing import print_counts, print_json

_limit = click.option("--max-detections", type=POSITIVE, default=100, help="In a photo or tile.")


@click.command()
@click.argument("run", type=INPUT)
@click.argument("source", metavar="INPUT", type=INPUT)
@click.argument("out", type=OUTPUT)
@click.option("--to", metavar="FORMAT", help="Also write labels, in any format that convert does.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    help="The least score of an object.  [default: 0.3, but COCO labels keep all]",
)
@click.option("--tile", is_flag=True, help="Also look at large photos piece by piece, unshrunk.")
@click.option("--overlays/--no-overlays", default=True)
@_limit
@click.option("--batch-size", type=POSITIVE, help="[default: by device]")
@options.device
@options.cluster
@click.option("--skip-bad", is_flag=True, help="Write the rest when some photos are bad.")
@options.overwrite
@options.as_json
def predict(run: Path, source: Path, out: Path, as_json: bool, **rest: Any) -> None:
    """Run a model on a photo, a folder of photos or a video.

    Example: roaddata predict runs/soloa photos found --to labelme
    """
    from roaddata.training.predicting import predict

    summary = predict(run, source, out, **rest)
    if as_json:
        return print_json(summary)
    click.echo(f"Predicted {summary['frames']:,} frames: {out}")
    for heading in ("found", "dropped", "notes"):
        print_counts(f"{heading.capitalize()}:", summary.get(heading, {}))
    return print_counts("Skipped:", dict.fromkeys(summary["skipped"], 1))


@click.command()
@click.argument("run", type=INPUT)
@click.argument("out", metavar="FILE.onnx", type=OUTPUT)
@_limit
@options.overwrite
@options.as_json
def export(run: Path, out: Path, as_json: bool, **rest: Any) -> None:
    """Write a run as ONNX, with its preprocessing and class names inside.

    Example: roaddata export runs/soloa soloa.onnx
    """
    from roaddata.training.export import export

    summary = export(run, out, **rest)
    if as_json:
        return print_json(summary)
    return click.echo(f"Wrote {out}: photo in; {', '.join(summary['outputs'])} out.")


COMMANDS = [predict, export]
