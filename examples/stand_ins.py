"""Generated stand-ins for your own data, so that every walk-through runs as it is written.

python examples/stand_ins.py cityscapes|ships|video|labels PATH [COUNT]
"""

import json
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import roaddata
from roaddata import Dataset, Frame, Instance, Mask, Scene
from roaddata.core.images import Photo
from roaddata.core.sequences import sequence_of
from roaddata.demo.streets import streets

SIZE_HW = (256, 512)
FPS = 2
DEBRIS = {
    "stone": (150, 145, 140),
    "box": (190, 140, 80),
    "cloth": (60, 90, 200),
    "dust": (120, 90, 60),
}
HULL = np.array(
    [
        (-1, -0.3),
        (-0.3, -0.3),
        (-0.3, -0.7),
        (0.3, -0.7),
        (0.3, -0.3),
        (1.1, -0.35),
        (0.8, 0),
        (-0.9, 0),
    ]
)


def cityscapes(folder: Path, count: int = 200) -> None:
    roaddata.save(streets(count, count // 4), folder, "cityscapes")


def ships(folder: Path, count: int = 60) -> None:
    """Two collections that differ in format and in what they call a ship."""
    for seed, (name, label) in enumerate([("voc", "boat"), ("labelme", "cargo ship")]):
        frames = [
            Frame(f"{name}{i}x.png", "train", partial(_sea, label, seed, i)) for i in range(count)
        ]
        roaddata.save(Dataset(frames, (label,), unsplit=True), folder / name, name)


def _sea(label: str, *seed: int) -> Scene:
    rng = np.random.default_rng(seed)
    swell = cv2.resize(rng.normal(0, 14, (16, 12, 1)), SIZE_HW[::-1], interpolation=cv2.INTER_CUBIC)
    pixels = (
        (swell[..., None] + rng.uniform((30, 80, 110), (70, 130, 170)))
        .clip(0, 255)
        .astype(np.uint8)
    )
    objects = []
    for x in rng.choice([70, 190, 320, 440], rng.integers(1, 4), replace=False):
        outline = HULL * (rng.choice([-1, 1]), 1) * rng.uniform(20, 50) + (x, rng.uniform(60, 240))
        inside = cv2.fillPoly(np.zeros(SIZE_HW, np.uint8), [outline.astype(np.int32)], 1)
        pixels[inside > 0] = rng.integers(150, 256, 3)
        objects.append(Instance.of(label, Mask.from_array(inside)))
    return Scene(SIZE_HW, objects, Photo.from_array(pixels))


def video(file: Path, count: int = 120) -> None:
    """A fixed camera, for `count` seconds, over a road on which the debris keeps changing."""
    road = streets(1, 0)[0].pixels
    file.parent.mkdir(parents=True, exist_ok=True)
    film = cv2.VideoWriter(str(file), cv2.VideoWriter.fourcc(*"mp4v"), FPS, SIZE_HW[::-1])
    for number in range(count * FPS):
        pixels = road.copy()
        for label, points in _debris(file.stem, number):
            cv2.fillPoly(pixels, [points], DEBRIS[label])
        film.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    film.release()


def labels(stills: Path) -> None:
    """The files that you would save from labelme for the stills of `video`."""
    for photo in sorted(stills.rglob("*.jpg")):
        sequence, number = sequence_of(photo.name)
        shapes = [
            {"label": label, "points": points.tolist(), "shape_type": "polygon"}
            for label, points in _debris(sequence.removesuffix("_f"), number)
        ]
        size = {"imageHeight": SIZE_HW[0], "imageWidth": SIZE_HW[1]}
        record = {"shapes": shapes, "imagePath": photo.name, "imageData": None} | size
        photo.with_suffix(".json").write_text(json.dumps(record), "utf-8")


def _debris(video: str, frame_number: int) -> list[tuple[str, np.ndarray]]:
    rng, found = np.random.default_rng([frame_number // FPS, *video.encode()]), []
    for x in rng.choice([150, 220, 290, 360], 2, replace=False):
        turns = np.linspace(0, 2 * np.pi, 7)[:-1] + rng.uniform(0, 1)
        ring = np.stack((np.cos(turns), 0.6 * np.sin(turns)), axis=1) * rng.uniform(12, 22, (6, 1))
        points = ring + rng.uniform((x - 10, 185), (x + 10, 220))
        found.append((str(rng.choice(list(DEBRIS))), points.astype(np.int32)))
    return found


if __name__ == "__main__":
    makers = {"cityscapes": cityscapes, "ships": ships, "video": video, "labels": labels}
    kind, path = sys.argv[1], Path(sys.argv[2])
    if path.exists() and kind != "labels":
        print(f"{path} exists, and is used as it is.")
    else:
        makers[kind](path, *map(int, sys.argv[3:]))
