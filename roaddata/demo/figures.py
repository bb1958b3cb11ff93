"""What stands in a generated street. Each function paints one figure with its foot at (x, z)."""

from typing import Any

import numpy as np

from roaddata.demo.canvas import Canvas, box, oval

_DARK, _GLASS, _STEEL = (24, 24, 26), (52, 68, 84), (120, 122, 126)
# Half the width, height and length.
VEHICLES = {"car": (0.9, 1.45, 4.2), "truck": (1.2, 3.2, 7.0), "bus": (1.25, 3.0, 10.0)}


def vehicle(canvas: Canvas, x: float, z: float, kind: str) -> None:
    half, height, length = np.multiply(VEHICLES[kind], canvas.rng.uniform(0.92, 1.08))
    value, at = canvas.thing(kind), (x, z)
    paint = canvas.rng.uniform(30, 235, 3) if kind == "car" else canvas.colour((215, 215, 205), 18)
    if kind == "bus":
        paint = canvas.colour(canvas.rng.choice([(225, 185, 40), (190, 45, 40), (40, 120, 190)]))
    waist = 0.62 * height if kind == "car" else height
    canvas.ground((x - half - 0.1, x + half + 0.1), (z - 0.2, z + length), (38, 38, 42), None)
    if abs(x) > half:  # the side that faces the camera
        side = x - np.copysign(half, x)
        for axle in (z + 0.18 * length, z + 0.8 * length):
            canvas.polygon([(side, y, d) for d, y in oval(axle, 0.34, 0.34, 0.34)], _DARK, value)
        canvas.wall(side, (z, z + length), (0.3, waist), paint * 0.72, value)
        if kind == "bus":
            canvas.wall(side, (z + 0.4, z + length - 0.4), (1.5, 2.5), _GLASS, None)
    for wheel in (-half + 0.05, half - 0.33):
        canvas.upright(at, box(wheel, wheel + 0.28, 0, 0.4), _DARK, value)
    if kind == "car":
        top = [(x + dx, waist, d) for dx, d in box(-half, half, z, z + length)]
        canvas.polygon(top, paint * 1.1, value)
        cabin = np.array(
            [(-half, waist), (half, waist), (0.75 * half, height), (-0.75 * half, height)]
        )
        for depth in np.linspace(0.7 * length, 0.4, 6):
            canvas.upright((x, z + depth), cabin, paint * (0.6 if depth > 0.5 else 0.95), value)
        canvas.upright((x, z + 0.4), cabin.mean(0) + 0.75 * (cabin - cabin.mean(0)), _GLASS, None)
    canvas.upright(at, box(-half, half, 0.3, waist), paint, value)
    if kind == "bus":
        canvas.upright(at, box(-0.85 * half, 0.85 * half, 1.6, 2.6), _GLASS, None)
    if kind == "truck":
        canvas.upright(at, box(-half, half, 0.3, 0.95), (45, 45, 48), None)
        canvas.upright(at, box(-0.02, 0.02, 0.95, height), paint * 0.5, None)
    for lamp in (-half + 0.06, half - 0.36):
        canvas.upright(at, box(lamp, lamp + 0.3, 0.62, 0.78), (205, 30, 25), None)
    canvas.upright(at, box(-0.25, 0.25, 0.42, 0.54), (230, 230, 225), None)


def _body(canvas: Canvas, at: tuple[float, float], lift: float, stride: float, value: int) -> None:
    rng, scale = canvas.rng, canvas.rng.uniform(0.92, 1.1)
    coat, trousers = rng.uniform(20, 230, 3), canvas.colour((45, 50, 75), 18)
    skin = np.multiply((235, 190, 160), rng.uniform(0.45, 1.0))
    limbs: list[tuple[Any, Any]] = [
        (box(-0.23, 0.23, 0.82, 1.5), coat),
        (oval(0, 1.62, 0.12, 0.15), skin),
    ]
    for side in (-1, 1):
        leg = [(0, 0.9), (0.21, 0.9), (0.19 + stride, 0), (0.03 + stride, 0)]
        arm = [(0.2, 1.48), (0.31, 1.44), (0.36, 0.85), (0.26, 0.85)]
        limbs[:0] = [
            (np.multiply(leg, (side, 1)), trousers),
            (np.multiply(arm, (side, 1)), coat * 0.8),
        ]
    for outline, colour in limbs:
        canvas.upright(at, np.multiply(outline, scale) + np.array([0, lift]), colour, value)


def person(canvas: Canvas, x: float, z: float) -> None:
    _body(canvas, (x, z), 0, canvas.rng.uniform(0, 0.14), canvas.thing("person"))


def crowd(canvas: Canvas, x: float, z: float) -> None:
    for dx in (-0.5, 0, 0.5):
        _body(canvas, (x + dx, z), 0, 0.05, canvas.stuff("person"))


def cyclist(canvas: Canvas, x: float, z: float) -> None:
    value, frame = canvas.thing("bicycle"), canvas.rng.uniform(40, 220, 3)
    for hub in (-0.58, 0.58):
        canvas.upright((x, z), oval(hub, 0.36, 0.36, 0.36), _DARK, value)
        canvas.upright((x, z), oval(hub, 0.36, 0.27, 0.27), _STEEL, None)
    canvas.upright((x, z), [(-0.58, 0.36), (-0.3, 0.85), (0.5, 0.95), (0.58, 0.36)], frame, value)
    _body(canvas, (x, z), 0.3, 0, canvas.thing("rider"))
    canvas.upright((x, z), oval(0, 1.98, 0.14, 0.09), (245, 235, 60), None)


def pole(canvas: Canvas, x: float, z: float) -> None:
    rng, at = canvas.rng, (x, z)
    height = rng.uniform(2.6, 3.4)
    canvas.upright(at, box(-0.08, 0.08, 0, height), canvas.colour(_STEEL), canvas.stuff("pole"))
    if rng.random() < 0.35:
        housing = box(-0.22, 0.22, height - 0.3, height + 0.8)
        canvas.upright(at, housing, _DARK, canvas.stuff("traffic light"))
        lit = rng.integers(3)
        lamp = [(60, 230, 110), (250, 190, 40), (245, 50, 40)][lit]
        canvas.upright(at, oval(0, height - 0.1 + 0.35 * lit, 0.13, 0.13), lamp, None)
    else:
        rim = rng.choice([(205, 35, 35), (30, 80, 190)])
        canvas.upright(at, oval(0, height, 0.42, 0.42), rim, canvas.stuff("traffic sign"))
        canvas.upright(at, oval(0, height, 0.27, 0.27), (240, 240, 235), None)


def tree(canvas: Canvas, x: float, z: float) -> None:
    rng, value = canvas.rng, canvas.stuff("vegetation")
    canvas.upright((x, z), box(-0.18, 0.18, 0, 3.2), (78, 58, 40), value)
    for _ in range(7):
        leaves = oval(rng.uniform(-1.1, 1.1), rng.uniform(3.5, 5.6), *rng.uniform(0.8, 1.4, 2))
        canvas.upright((x, z), leaves, canvas.colour((62, 112, 48)), value)


def fence(canvas: Canvas, x: float, z: float) -> None:
    wood, length = canvas.colour((160, 125, 85)), canvas.rng.uniform(3, 6)
    canvas.wall(x, (z - length, z), (0, 1.1), wood, canvas.stuff("fence"))
    for slat in np.arange(z - length + 0.3, z - 0.2, 0.6):
        canvas.wall(x, (slat, slat + 0.1), (0.05, 1.05), wood * 0.55, None)
