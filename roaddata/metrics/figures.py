"""How every score is reported: from 0 to 100, and None where it is undefined."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from roaddata.core.runs import Array

Scores = dict[str, Any]

# The scores that two runs can be compared on, each with its name in print.
TITLES = {
    **{
        f"{kind}_{key}": f"{kind} {title}"
        for kind in ("mask", "box")
        for key, title in {
            "ap": "AP",
            "ap50": "AP50",
            "ap75": "AP75",
            "ap_small": "APs",
            "ap_medium": "APm",
            "ap_large": "APl",
        }.items()
    },
    "detection_rate": "detection rate",
    "detection_precision": "precision",
    **{
        key + part: key.upper() + part.replace("_", " ")
        for part in ("", "_things", "_stuff")
        for key in ("pq", "sq", "rq")
    },
    "miou": "mIoU",
}


def ratio(above: Array, below: Array) -> Array:
    """NaN where `below` is zero."""
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below != 0)


def percent(shares: Array) -> float | None:
    """100 times the mean of the shares that are not NaN."""
    defined = np.asarray(shares)[~np.isnan(shares)]
    return 100 * float(defined.mean()) if defined.size else None


def by_class(classes: Sequence[str], shares: Mapping[str, Array]) -> Scores:
    """{class: {score: percent}}, from arrays whose first axis is the class."""
    return {
        name: {key: percent(values[i]) for key, values in shares.items()}
        for i, name in enumerate(classes)
    }
