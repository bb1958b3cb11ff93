"""Street scenes with exact labels, made from a seed."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from roaddata.converters.cityscapes import LEGEND, THINGS, label_ids, objects_in
from roaddata.core.classes import CLASS_SETS
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.images import LabelMap, Photo
from roaddata.core.runs import Array, Size
from roaddata.core.scene import Scene
from roaddata.demo import figures
from roaddata.demo.canvas import Canvas, box

_NEAR, _FAR = 1.5, 90.0
Figure = tuple[Callable[[Canvas, float, float], None], float, float]  # what, x, z


def streets(train: int, val: int, *, size_hw: Size = (256, 512), seed: int = 0) -> Dataset:
    """A dataset with Cityscapes' classes and names."""
    frames = [
        Frame(
            f"{city}/{city}_{i:06}_000019_leftImg8bit.png",
            split,
            partial(street, size_hw, (seed, number, i)),
        )
        for number, (split, city, count) in enumerate(
            [("train", "north", train), ("val", "south", val)]
        )
        for i in range(count)
    ]
    return Dataset(frames, tuple(THINGS.values()), CLASS_SETS["all"], LEGEND, format="cityscapes")


def street(size_hw: Size, seed: tuple[int, ...]) -> Scene:
    canvas = Canvas(size_hw, np.random.default_rng(seed))
    rng = canvas.rng
    kerbs = -rng.uniform(4.6, 5.6), rng.uniform(2.0, 5.4)
    _backdrop(canvas, kerbs)
    for paint, x, z in sorted(_figures(rng, kerbs), key=lambda figure: -figure[2]):
        paint(canvas, x, z)
    height, width = size_hw
    bonnet = (width // 2, round(1.08 * height)), (round(0.45 * width), round(0.14 * height))
    for layer, fill in ((canvas.pixels, (28, 30, 36)), (canvas.ids, canvas.stuff("ego vehicle"))):
        cv2.ellipse(layer, *bonnet, 0, 0, 360, fill, cv2.FILLED)
    photo = Photo.from_array(_exposed(canvas.pixels, rng))
    semantic = LabelMap.from_array(label_ids(canvas.ids), LEGEND)
    return Scene(size_hw, objects_in(canvas.ids), photo, semantic)


def _backdrop(canvas: Canvas, kerbs: tuple[float, float]) -> None:
    rng, along = canvas.rng, (_NEAR, _FAR)
    fade = np.linspace(0, 2.2, canvas.size_hw[0]).clip(0, 1)[:, None, None]
    canvas.pixels[:] = canvas.colour((125, 165, 220)) * (1 - fade) + fade * np.array(
        [222, 226, 232]
    )
    building = canvas.stuff("building")
    for x in range(-100, 100, 10):
        skyline = box(0, 10, 0, rng.uniform(6, 16))
        canvas.upright((x, _FAR), skyline, canvas.colour((165, 165, 172)), building)
    canvas.ground((-200, 200), along, canvas.colour((112, 140, 72)), canvas.stuff("terrain"))
    canvas.ground(kerbs, along, canvas.colour((88, 88, 94), 9), canvas.stuff("road"))
    for x in np.arange(-1.7, kerbs[1] - 1, 3.4):
        for z in np.arange(rng.uniform(2, 7), 60, 6):
            canvas.ground((x - 0.06, x + 0.06), (z, z + 2.5), (225, 225, 218), None)
    paving = canvas.colour((168, 160, 152))
    for kerb in kerbs:
        out = np.sign(kerb)
        canvas.ground((kerb, kerb + 3 * out), along, paving, canvas.stuff("sidewalk"))
        canvas.ground((kerb + 0.05 * out, kerb + 0.2 * out), along, paving * 1.2, None)
        front, z = kerb + out * rng.choice([3, 7.5]), _FAR
        while z > _NEAR:
            near, height = max(z - rng.uniform(8, 18), _NEAR), rng.uniform(6, 14)
            render = canvas.colour(
                rng.choice([(196, 176, 150), (160, 100, 82), (205, 203, 196)]), 16
            )
            canvas.upright((front, near), box(0, 30 * out, 0, height), render * 0.8, building)
            canvas.wall(front, (near, z), (0, height), render, building)
            for floor in np.arange(1.2, height - 1.8, 3):
                for bay in np.arange(near + 1, z - 2, 3):
                    canvas.wall(front, (bay, bay + 1.4), (floor, floor + 1.5), (66, 80, 98), None)
            z = near


def _figures(rng: np.random.Generator, kerbs: tuple[float, float]) -> list[Figure]:
    found: list[Figure] = []
    for lane in np.arange(-3.4, kerbs[1] - 1, 3.4):
        z = rng.uniform(7, 22)
        while z < 32:
            kind = str(rng.choice(["car", "truck", "bus", "cyclist"], p=[0.55, 0.13, 0.13, 0.19]))
            if kind == "cyclist":
                found += [(figures.cyclist, lane + rng.uniform(-0.6, 0.6), z)] * (z < 20)
            else:
                found.append(
                    (partial(figures.vehicle, kind=kind), lane + rng.uniform(-0.3, 0.3), z)
                )
            z += figures.VEHICLES.get(kind, (0, 0, 2))[2] + rng.uniform(4, 20)
    for kerb in kerbs:
        for paint, count, nearest, farthest, offsets in (
            (figures.person, rng.integers(0, 3), 7, 20, (0.6, 2.4)),
            (figures.pole, rng.integers(0, 3), 9, 24, (0.3, 0.6)),
            (figures.tree, rng.integers(0, 3), 14, 45, (2.5, 2.8)),
            (figures.fence, rng.integers(0, 2), 20, 26, (2.8, 2.9)),
            (figures.crowd, rng.random() < 0.15, 34, 45, (1.2, 1.8)),
        ):
            for z in rng.uniform(nearest, farthest, int(count)):
                found.append((paint, kerb + np.sign(kerb) * rng.uniform(*offsets), z))
    return found


def _exposed(pixels: Array, rng: np.random.Generator) -> Array:
    """The camera and the hour: soft focus, mottled light, exposure, tint and noise."""
    height, width = pixels.shape[:2]
    mottle = cv2.resize(
        rng.normal(1, 0.06, (6, 12)), (width, height), interpolation=cv2.INTER_CUBIC
    )
    gain = rng.uniform(0.5, 1.15) * (1 + rng.normal(0, 0.07) * np.array([1, 0, -1]))
    lit = cv2.GaussianBlur(pixels, (0, 0), 0.6) * (mottle[..., None] * gain).astype(np.float32)
    noise = 2.5 * rng.standard_normal((height, width, 1), np.float32)
    return (lit + noise).clip(0, 255).astype(np.uint8)
