"""Copy-paste against scikit-image's matching, and against a plain script doing the same pastes.

python -m benchmarks.copypaste CITYSCAPES [--repeat 1]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from skimage.exposure import match_histograms

from benchmarks.measure import ROADDATA, call, command, compare


def plain_script(plan, out):
    """It is told what to cut and where to put it, and writes three of our five files a frame."""
    out.mkdir()
    for job in json.loads(plan.read_text("utf-8")):
        target, ids = cv2.imread(job["photo"]), cv2.imread(job["ids"], cv2.IMREAD_UNCHANGED)
        photo = target.copy()
        for own in job["pastes"]:
            matched = match_histograms(cv2.imread(own["photo"]), target, channel_axis=-1)
            (x, y, width, height), (to_x, to_y) = own["box"], own["to"]
            cut = np.s_[y : y + height, x : x + width]
            put = np.s_[to_y : to_y + height, to_x : to_x + width]
            source_ids = cv2.imread(own["ids"], cv2.IMREAD_UNCHANGED)[cut]
            inside = np.load(own["mask"])
            photo[put][inside] = matched[cut][inside]
            for value in np.unique(source_ids[inside]):
                new = value if value < 1000 else value // 1000 * 1000
                while new >= 1000 and (ids == new).any():
                    new += 1
                ids[put][inside & (source_ids == value)] = new
        labels = np.where(ids >= 1000, ids // 1000, ids).astype(np.uint8)
        for kind, image in (("photo", photo), ("instanceIds", ids), ("labelIds", labels)):
            cv2.imwrite(out / f"{job['name']}_{kind}.png", image)


def repeated(data, times, folder):
    """The training frames of `data`, linked under `times` names each."""
    for file in data.glob("*/train/*/*"):
        for i in range(times):
            link = folder / file.relative_to(data).with_name(f"{i}{file.name}")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.resolve())
    return folder


def write_plan(paste, scenes, folder, times):
    """Our placements, with the place of each group in its source."""
    by_photo, jobs = {str(scene.photo.path): scene for scene in scenes}, []

    def files(scene):
        return {"photo": str(scene.photo.path), "ids": str(scene.files["gtFine_instanceIds.png"])}

    for i, scene in enumerate(scenes * times):
        pastes = []
        for index, *to in paste.plan(scene, np.random.default_rng(i)):
            group = paste.bank.groups[index]
            source, (height, width) = by_photo[group.source], group.parts.shape
            y = group.lowest_row + 1 - height
            x = cv2.matchTemplate(source.pixels[y : y + height], group.pixels, cv2.TM_SQDIFF)
            np.save(mask := folder / f"{index}.npy", group.parts > 0)
            box = [int(x.argmin()), y, width, height]
            pastes.append(files(source) | {"box": box, "to": to, "mask": str(mask)})
        jobs.append(files(scene) | {"name": str(i), "pastes": pastes})
    (folder / "plan.json").write_text(json.dumps(jobs), "utf-8")
    return sum(len(job["pastes"]) for job in jobs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeat", type=int, default=1, help="Use each frame this many times.")
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        return plain_script(options.data, options.peer)
    import roaddata

    cv2.setNumThreads(1)
    paste = roaddata.augment.CopyPaste(roaddata.load(options.data), workers=1)
    scenes = [frame.load() for frame in paste.dataset.split("train").frames]

    def ours():
        for seed, scene in enumerate(scenes):
            paste(scene, seed)

    def theirs():
        for i, scene in enumerate(scenes):
            match_histograms(scenes[i - 1].pixels, scene.pixels, channel_axis=-1)

    rivals = {"CopyPaste": lambda: call(ours), "match_histograms alone": lambda: call(theirs)}
    compare(f"{len(scenes)} frames in memory", rivals, rounds=4)

    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch), Path(scratch, "out")
        groups = write_plan(paste, scenes, folder, options.repeat)
        source = repeated(options.data, options.repeat, folder / "source")
        peer = [sys.executable, "-m", "benchmarks.copypaste", folder / "plan.json", "--peer", out]
        augment = [*ROADDATA, "augment", "copypaste", source, out, "--images", "symlink"]
        rivals = {
            "roaddata augment copypaste": lambda: command(augment, out),
            "OpenCV and scikit-image": lambda: command(peer, out),
        }
        title = f"{len(scenes) * options.repeat} frames and {groups} groups, from files to files"
        compare(title, rivals, rounds=2 if options.repeat == 1 else 1)
    return None


if __name__ == "__main__":
    main()
