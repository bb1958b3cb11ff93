"""Draws overview.jpg, the README's picture, from generated scenes: python docs/make_overview.py"""

from pathlib import Path

import cv2
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from roaddata.augment import CopyPaste
from roaddata.demo.streets import streets
from roaddata.report.maps import spectra_pictures
from roaddata.report.overlay import overlay, resized
from roaddata.spectra import scene_spectra

SCENES, PANEL_HW, GAP = (11, 2), (280, 560), 6
TITLES = "Labels", "Distance spectra", "Copy-paste"


def panels(scene, paste):
    farthest = spectra_pictures(scene_spectra(scene).normalised())[1]
    spectra = np.where(farthest.any(axis=2, keepdims=True), farthest, scene.pixels // 4)
    pasted = paste(scene, 1)
    photo = pasted.pixels.copy()
    for mask in pasted.pasted:
        x, y, width, height = map(int, mask.box)
        cv2.rectangle(photo, (x - 6, y - 6, width + 12, height + 12), (255, 225, 0), 3)
    return [resized(own, PANEL_HW) for own in (overlay(scene, names=False), spectra, photo)]


def main():
    dataset = streets(24, 0, size_hw=(2 * PANEL_HW[0], 2 * PANEL_HW[1]))
    paste, (height, width) = (
        CopyPaste(dataset, favour={"fence": 0, "person": 3}),
        np.add(PANEL_HW, GAP),
    )
    sheet = Image.new("RGB", (len(TITLES) * width - GAP, len(SCENES) * height - GAP), "white")
    for row, number in enumerate(SCENES):
        for column, panel in enumerate(panels(dataset[number], paste)):
            sheet.paste(Image.fromarray(panel), (column * width, row * height))
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans:bold"), 22)
    for column, title in enumerate(TITLES):
        left, _, right, _ = pen.textbbox(at := (column * width + 18, 14), title, font)
        pen.rounded_rectangle((left - 8, 10, right + 8, 44), 6, "#0f172a")
        pen.text(at, title, "white", font)
    sheet.save(Path(__file__).with_name("overview.jpg"), quality=86, subsampling=0, optimize=True)


if __name__ == "__main__":
    main()
