"""Class names: the named sets, and when two spellings mean one class."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from cityscapesscripts.helpers.labels import labels as _labels

CITYSCAPES = [label for label in _labels if label.id >= 0]
CITYSCAPES_NAMES = {label.id: label.name for label in CITYSCAPES}
CITYSCAPES_IDS = {label.name: label.id for label in CITYSCAPES}
CLASS_SETS = {
    "five": ("person", "rider", "car", "truck", "bus"),
    "things": tuple(c.name for c in CITYSCAPES if c.hasInstances and not c.ignoreInEval),
    "all": tuple(c.name for c in CITYSCAPES if not c.ignoreInEval),
    "debris": ("stone", "box", "cloth", "dust"),
}


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """Equal for names that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each spelling in `names`, the commonest one of its class; lower case wins a tie."""
    counts = Counter(names)
    usual: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name != name.lower(), name)):
        usual.setdefault(class_key(name), " ".join(name.split()))
    return {name: usual[class_key(name)] for name in counts}


def nearly_equal(first: str, second: str) -> bool:
    """Whether one name looks like a slip of the fingers for the other, or like its plural."""
    short, long = sorted(
        ("".join(filter(str.isalnum, class_key(name))) for name in (first, second)), key=len
    )
    if long in (short, f"{short}s", f"{short}es"):
        return bool(short)
    if len(short) < 3 or len(long) - len(short) > 1:
        return False
    at = next((i for i in range(len(short)) if short[i] != long[i]), len(short))
    if len(long) > len(short):
        return short[at:] == long[at + 1 :]
    swapped = short[at : at + 2] == long[at : at + 2][::-1] and short[at + 2 :] == long[at + 2 :]
    # One other letter makes another short word (car, cat), and another digit another class.
    mistyped = len(short) > 4 and short[at + 1 :] == long[at + 1 :] and not short[at].isdigit()
    return swapped or mistyped
