"""File and split names: reading them as people write them, and making them safe to write."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from roaddata.core.dataset import Frame

_SPLITS = {
    "train_extra": "train_extra",
    "trainval": "trainval",
    "training": "train",
    "train": "train",
    "validation": "val",
    "valid": "val",
    "minival": "val",
    "val": "val",
    "testing": "test",
    "test": "test",
}
_SPLIT_WORD = re.compile(f"(?<![a-z])({'|'.join(_SPLITS)})(?![a-z])")
_FORBIDDEN = re.compile(r'[<>:"|?*\x00-\x1f]')  # on Windows; the same rule holds everywhere


def split_in(text: str) -> str | None:
    """The split that a name such as "instances_val2017" or "valid" mentions."""
    found = _SPLIT_WORD.search(text.lower())
    return found and _SPLITS[found[1]]


def split_named(folder: str) -> str | None:
    """The split that a folder is named after, as "valid" and "train2017" are."""
    return _SPLITS.get(folder.lower().rstrip("0123456789"))


def split_order(frame: Frame) -> tuple[int, str]:
    return {"train": 0, "val": 1, "test": 2}.get(frame.split, 3), frame.split


def files_below(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Files with these suffixes in any case, in order, without hidden ones or archive litter."""
    seen = set()
    pending = [folder] if folder.is_dir() else []
    while pending:
        current = pending.pop()
        if (real := current.resolve()) in seen:  # a link back up the tree
            continue
        seen.add(real)
        names = sorted(entry.name for entry in current.iterdir())
        folders = []
        for name in names:
            if name.startswith(".") or name == "__MACOSX":
                continue
            if name.lower().endswith(suffixes):
                yield current / name
            elif (current / name).is_dir():
                folders.append(current / name)
        pending += reversed(folders)


def safe_name(name: str) -> str:
    """A relative path that stays below the folder that it is joined to."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts or name.startswith(("/", "\\")) or name[1:2] == ":":
        parts = parts[-1:]
    cleaned = (re.sub(r"^\.", "_", _FORBIDDEN.sub("_", part)) for part in parts)
    return "/".join(cleaned) or "_"


def with_distinct_names(
    frames: Sequence[Frame], stem_of: Callable[[Frame], str]
) -> tuple[list[Frame], Counter[str]]:
    """Frames whose files cannot clash on any file system, and a count of those renamed."""

    def key(frame: Frame) -> str:
        return unicodedata.normalize("NFC", stem_of(frame)).casefold()

    notes: Counter[str] = Counter()
    safe = []
    for frame in frames:
        name, split = safe_name(frame.name), safe_name(frame.split).replace("/", "_")
        if (name, split) != (frame.name, frame.split):
            notes["file names made safe to write"] += name != frame.name.replace("\\", "/")
            frame = replace(frame, name=name, split=split)
        safe.append(frame)
    keys = [key(frame) for frame in safe]
    taken, uses, distinct = set(keys), Counter[str](), []
    for own, frame in zip(keys, safe, strict=True):
        uses[own] += 1
        while uses[own] > 1:
            renamed = frame.tagged(str(uses[own]))
            if key(renamed) not in taken:
                frame = renamed
                taken.add(key(frame))
                notes["frames renamed to keep equal file names apart"] += 1
                break
            uses[own] += 1
        distinct.append(frame)
    return distinct, +notes
