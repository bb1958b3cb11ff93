"""From raw road, debris and ship labels to a trained model and scores you can trust.

Names are imported on first use, so that the command line starts quickly and the data
commands work without torch.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Dataset": "core.dataset",
    "Frame": "core.dataset",
    "Instance": "core.scene",
    "Mask": "core.runs",
    "Scene": "core.scene",
    "RoadDataError": "core.errors",
    "cluster": "core.cluster",
    "load": "converters.reading",
    "save": "converters.writing",
    "merge": "converters.merging",
    "split": "converters.splitting",
    "ships": "converters.ships",
    "extract_frames": "converters.stills",
    "check": "converters.checking",
    "evaluate": "training.evaluation",
    "ablate": "ablation.running",
    "train": "training.loop",
    "predict": "training.predicting",
    "export": "training.export",
    "Predictor": "training.predictor",
}
_PACKAGES = ("augment", "metrics", "models", "report", "spectra")
__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"roaddata.{name}")
    if name in _HOMES:
        return getattr(import_module(f"roaddata.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'roaddata' has no attribute {name!r}")
