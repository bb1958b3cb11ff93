"""Names from label files, made safe to write."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from roaddata.core.dataset import Frame

# On Windows; the same rule holds everywhere.
_FORBIDDEN = re.compile(r'[<>:"|?*\x00-\x1f\udc80-\udcff]')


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
