"""Options that several commands share."""

import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from roaddata.training.lengths import LENGTHS

Decorator = Callable[[Any], Any]
INPUT = click.Path(exists=True, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(path_type=Path)
POSITIVE = click.IntRange(min=1)
AMOUNT = click.FloatRange(min=0, min_open=True)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def pairs(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"expected {option.metavar}, not {text!r}")
    return {key.strip(): value for key, _, value in (text.partition("=") for text in texts)}


def settings(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    """Values are TOML, except that a plain word or a path needs no quotes."""
    values = {}
    for key, text in pairs(ctx, option, texts).items():
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key] = {"True": True, "False": False}.get(text, text)
    return values


def _join_cluster(ctx: click.Context, option: click.Parameter, address: str | None) -> None:
    if address:
        from roaddata.core.cluster import cluster

        ctx.with_resource(cluster(address))


def changes_of(
    config: Path | None, changes: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    """A --config file's settings under those of --set and those taken out of `options`."""
    from roaddata.core.text import read_toml

    changes = changes | given({key: options.pop(key) for key in (*LENGTHS, "copypaste")})
    stored = read_toml(config, dict[str, Any]) if config else {}
    replaced = LENGTHS if changes.keys() & LENGTHS else ()
    return {key: value for key, value in stored.items() if key not in replaced} | changes


def load_options(options: dict[str, Any]) -> dict[str, Any]:
    """Take those of `reading` out of a command's options."""
    general = ("classes", "rename", "clear_crowds", "components")
    return {
        key: options.pop(key)
        for key in (*general, "coarse", "encoding", "instance_masks", "ungrouped")
    }


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


as_json = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
seed = click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0)
device = click.option("--device", help="Such as cpu or cuda:1.  [default: the fastest]")
overwrite = click.option("--overwrite", is_flag=True, help="Replace an unedited output of ours.")
workers = click.option("--workers", type=POSITIVE, help="Processes.  [default: one a core]")
cluster = click.option(
    "--cluster",
    metavar="ADDRESS",
    callback=_join_cluster,
    expose_value=False,
    help="Work on this Dask scheduler, such as tcp://head:8786.",
)
changes = click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="KEY=VALUE",
    callback=settings,
    help="Change a setting.",
)
reading = together(
    click.option(
        "--classes", metavar="A,B|SET", help="Names in id order, or five, things, all or debris."
    ),
    click.option(
        "--rename",
        multiple=True,
        metavar="OLD=NEW",
        callback=pairs,
        help="Rename or join classes. OLD may hold *; an empty NEW drops the class.",
    ),
    click.option("--clear-crowds", is_flag=True, help="Read crowd regions as ordinary objects."),
    click.option(
        "--components", metavar="A,B", help="Make objects of these semantic classes' regions."
    ),
    click.option("--coarse", is_flag=True, help="Cityscapes: read gtCoarse, not gtFine."),
    click.option("--encoding", help="labelme, VOC: the label files' encoding, such as gbk."),
    click.option("--instance-masks", is_flag=True, help="masks: values are objects, not classes."),
    click.option("--ungrouped", is_flag=True, help="CamVid: keep all the colour labels' classes."),
)
writing = together(
    click.option(
        "--to",
        metavar="FORMAT",
        help="coco, coco-panoptic, cityscapes, labelme, voc, yolo or masks.",
    ),
    click.option(
        "--masks", type=click.Choice(["rle", "polygons"]), help="Force one form; both are exact."
    ),
    click.option(
        "--images",
        type=click.Choice(["link", "copy", "symlink"]),
        default="link",
        help="How unchanged photos and maps get into OUT.",
    ),
    click.option("--skip-bad", is_flag=True, help="Write the rest when some files are bad."),
    overwrite,
    workers,
    cluster,
    as_json,
)


def recipe(minutes: str) -> Decorator:
    """How to train, with the help for --minutes."""
    return together(
        click.option(
            "--preset",
            type=click.Choice(["standard", "light", "paper"]),
            help="[default: that of --init, or standard]",
        ),
        click.option("--epochs", type=AMOUNT),
        click.option("--steps", type=POSITIVE),
        click.option("--minutes", type=AMOUNT, help=minutes),
        click.option(
            "--copypaste",
            type=click.Choice(["none", "plain", "matched"]),
            help="Paste objects between frames as they are loaded.  [default: none]",
        ),
        click.option(
            "--init",
            metavar="RUN|FILE|NAME",
            help="Start from a run, or from torchvision's fcos_resnet50_fpn or "
            "maskrcnn_resnet50_fpn.",
        ),
        click.option("--config", type=FILE, help="A TOML file of settings."),
        changes,
    )
