"""File and split names, as people write them."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from roaddata.core.dataset import Frame
from roaddata.core.output import RECORD

_SPLITS = {
    "train_extra": "train_extra",
    "trainval": "trainval",
    "training": "train",
    "train": "train",
    "validation": "val",
    "valid": "val",
    "minival": "val",
    "val": "val",
    "eval": "val",
    "holdout": "test",
    "testing": "test",
    "test": "test",
}
_SPLIT_WORD = re.compile(f"(?<![a-z])({'|'.join(_SPLITS)})(?![a-z])")


def split_in(text: str) -> str | None:
    """The split that a name such as "instances_val2017" or "valid" mentions."""
    found = _SPLIT_WORD.search(text.lower())
    return found and _SPLITS[found[1]]


def split_named(folder: str) -> str | None:
    """The split that a folder is named after, as "valid" and "train2017" are."""
    return _SPLITS.get(re.sub(r"20\d\d$", "", folder.lower()))


def split_off(name: str, known: Collection[str] = ()) -> tuple[str, str]:
    """The split that a folder in the path `name` stands for, or "", and the path without it."""
    parts = name.split("/")
    for i, folder in enumerate(parts[:-1]):
        if split := folder if folder in known else split_named(folder):
            return split, "/".join(parts[:i] + parts[i + 1 :])
    return "", name


def relative(file: Path, folder: Path) -> str:
    """`file.relative_to(folder).as_posix()`, ten times faster."""
    return file.as_posix()[len(folder.as_posix()) :].lstrip("/")


def split_order(frame: Frame) -> tuple[int, str]:
    return {"": 0, "train": 0, "val": 1, "test": 2}.get(frame.split, 3), frame.split


def files_below(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Files with these suffixes in any case, in order, without hidden ones or archive litter."""
    seen = set()
    pending = [folder] if folder.is_dir() else []
    while pending:
        current = pending.pop()
        if (real := current.resolve()) in seen:  # a link back up the tree
            continue
        seen.add(real)
        with os.scandir(current) as entries:
            listing = sorted((entry.name, entry.is_dir()) for entry in entries)
        # Beside our record lie pictures for people, which are no part of the dataset.
        litter = ("__MACOSX", RECORD, *("overlays", "preview") * ((RECORD, False) in listing))
        folders = []
        for name, is_folder in listing:
            if name.startswith(".") or name in litter:
                continue
            if is_folder:
                folders.append(current / name)
            elif name.lower().endswith(suffixes):
                yield current / name
        pending += reversed(folders)
