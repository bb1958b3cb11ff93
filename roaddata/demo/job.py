"""The whole job, on generated scenes: convert, augment, train, evaluate and draw."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from roaddata.augment import copypaste
from roaddata.converters.reading import load
from roaddata.converters.writing import save
from roaddata.core.output import seal, staged
from roaddata.demo.streets import streets
from roaddata.report import write_report
from roaddata.report.overlay import overlay, save_picture, write_paste_previews
from roaddata.training.loop import train
from roaddata.training.predictor import Predictor

_PICTURES = 6
# From scratch, so that nothing is downloaded, and at the scenes' own size.
_SETTINGS: dict[str, Any] = {
    "backbone": "resnet10t",
    "weights": "none",
    "grids": (24, 20, 16, 12, 8),
    "short_side": 256,
    "long_side": 512,
    "scale": (0.9, 1.1),
    "learning_rate": 2e-3,
    "validations": 1,
}


def run_demo(out: Path, *, minutes: float, frames: int, overwrite: bool = False) -> dict[str, Any]:
    with staged(out, (), overwrite=overwrite) as root:
        _announce("1/5 Generating street scenes in the Cityscapes layout")
        save(streets(frames, max(frames // 5, 1)), root / "cityscapes", "cityscapes")
        _announce("2/5 Converting them to COCO")
        save(load(root / "cityscapes"), root / "coco")
        _announce("3/5 Pasting objects between the training frames")
        coco = load(root / "coco")
        pasted = copypaste(coco)
        save(pasted, root / "augmented")
        write_paste_previews(pasted, len(coco), root / "pictures" / "copypaste")
        _announce("4/5 Training SOLOA, and scoring it on unseen scenes")
        run = root / "run"
        trained = train(
            "soloa", root / "augmented", run, preset="light", minutes=minutes, **_SETTINGS
        )
        _announce("5/5 Drawing its predictions")
        predictor = Predictor(run)
        for i, frame in enumerate(coco.split("val").frames[:_PICTURES], start=1):
            truth = replace(frame.load(), semantic=None)
            pair = overlay(truth), overlay(predictor(truth.pixels))
            save_picture(root / "pictures" / f"truth_and_prediction_{i}.jpg", [pair])
        write_report(root / "augmented", root / "dataset.html")
        summary = {"steps": trained["steps"], "val": trained["val"]}
        seal(root, summary)
    return summary


def _announce(stage: str) -> None:
    print(stage, file=sys.stderr)
