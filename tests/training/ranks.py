"""Run by test_processes.py, alone or under torchrun: every model's first steps, into OUT."""

import sys
from pathlib import Path

import torch

import roaddata
from roaddata.models.dualpath import DualPath
from roaddata.training.team import assembled
from tests.tiny import TINY


def without_norms_or_dropout(self, mode=True):
    return torch.nn.Module.train(self, False)


def main(data, out, weights):
    DualPath.train = without_norms_or_dropout
    data = roaddata.load(data)
    # Frames without objects, so that a process or a whole batch has none.
    frames = [
        frame.then(emptied) if i % 2 and frame.split == "train" else frame
        for i, frame in enumerate(data.frames)
    ]
    data = type(data)(**{**vars(data), "frames": frames})
    with assembled("cpu"):
        for model, tiny in TINY.items():
            # Pretrained, since its batch norms are then frozen.
            changes = tiny | ({"weights": weights} if "weights" in tiny else {})
            changes |= {"optimiser": "sgd", "learning_rate": 0.003, "steps": 4, "validations": 1}
            changes |= {"tiled": 0.0} | ({"most_masks": 3} if "tower_depth" in tiny else {})
            roaddata.train(model, data, Path(out) / model, preset="light", device="cpu", **changes)


def emptied(scene):
    return scene.edit(objects=[])


if __name__ == "__main__":
    main(*sys.argv[1:])
