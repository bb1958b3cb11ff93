"""The command line: parse, call, print. Each command imports what it needs when it runs."""

import atexit
import gc
import os
import sys
from typing import Any

import click

from roaddata.cli import applying, data, derived, learning, scoring
from roaddata.core.errors import RoadDataError
from roaddata.core.memory import keep_freed_memory

_EXTRAS = dict.fromkeys(("torch", "torchvision", "timm", "safetensors"), "train")
_EXTRAS |= {"onnx": "export", "distributed": "cluster"}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RoadDataError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:  # a full disk, or a folder that cannot be written
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{where}{error.strerror or error}") from error
        except ModuleNotFoundError as error:
            if (extra := _EXTRAS.get((error.name or "").partition(".")[0])) is None:
                raise
            raise click.ClickException(
                f'this command needs {error.name}; in the checkout, run: pip install ".[{extra}]"'
            ) from error


@click.group(
    cls=_Commands,
    commands=[
        *data.COMMANDS,
        *derived.COMMANDS,
        *learning.COMMANDS,
        *scoring.COMMANDS,
        *applying.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="roaddata")
def cli() -> None:
    """From raw road, debris and ship labels to a trained model and scores you can trust."""


def _skip_last_collection() -> None:
    if "torch" not in sys.modules:  # Triton, which it loads, reports what is left as leaks
        gc.freeze()


def main() -> None:
    # Frames are spread over processes, so NumPy's own threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    keep_freed_memory()
    # Imports make a great many objects that all live on: do not search them for garbage.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    cli(prog_name="roaddata", windows_expand_args=False)
