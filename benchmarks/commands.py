"""Every data command and its Python call, on generated inputs, beside its floor and its peers.

python -m benchmarks.commands [--most 50000] [--only JOB...] [--inputs NAME...] [--peers PYTHON...]

The floor reads and parses the input's labels, decodes its images where the job needs their pixels,
and encodes and writes, or links, the files that the command wrote. One PYTHON has hotcoco,
labelme2coco, pycocotools, supervision and ultralytics; datumaro, with its older OpenCV, another.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import cv2
import msgspec
import numpy as np
from isal import isal_zlib

import roaddata
from benchmarks.measure import ROADDATA, Cost, call, command, least_cpu
from benchmarks.peers import PEERS
from roaddata.core.images import Photo, pack_colours, read_labels
from roaddata.core.memory import keep_freed_memory
from roaddata.core.png import label_png, photo_png
from roaddata.core.runs import masks_of

FORMATS = ("labelme", "voc", "yolo", "masks", "cityscapes")
CLASSES = ("person", "car", "bus")
MOST_SECONDS = 40  # for a peer; RLIMIT_CPU would round its CPU clock to whole ticks


def write_input(folder, frames, size_wh, objects, suffix):
    """A COCO folder of distinct photos with 12-sided objects, a results file, and a video."""
    rng, (width, height) = np.random.default_rng(0), size_wh
    (photos := folder / "coco/images/train").mkdir(parents=True)
    film = cv2.VideoWriter(str(folder / "a.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 25, size_wh)
    angles, images, annotations = np.linspace(0, 2 * np.pi, 12, endpoint=False), [], []
    circle = np.stack((np.cos(angles), np.sin(angles)), 1) * height / (4 + 3 * objects**0.5)
    grain = rng.integers(0, 12, (height, width, 3), np.uint8)
    for number in range(1, frames + 1):
        pixels = cv2.resize(rng.integers(0, 240, (9, 16, 3), np.uint8), size_wh) + grain
        for centre in rng.uniform(0.2, 0.8, (objects, 2)) * size_wh:
            points = (centre + circle * rng.uniform(0.6, 1, (12, 1))).round(1)
            cv2.fillPoly(pixels, [points.astype(np.int32)], rng.integers(0, 255, 3).tolist())
            box = [*points.min(0).tolist(), *np.ptp(points, 0).round(1).tolist()]
            record = {"id": len(annotations) + 1, "image_id": number, "bbox": box, "iscrowd": 0}
            record |= {"category_id": len(annotations) % 3 + 1, "area": box[2] * box[3] * 0.7}
            annotations.append(record | {"segmentation": [points.ravel().tolist()]})
        name = f"{rng.bytes(6).hex()}x{suffix}"
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        cv2.imwrite(photos / name, pixels)
        film.write(pixels)
    film.release()
    categories = [{"id": i, "name": name} for i, name in enumerate(CLASSES, start=1)]
    index = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "coco/annotations").mkdir()
    (folder / "coco/annotations/instances_train.json").write_bytes(msgspec.json.encode(index))
    results = [own | {"score": float(rng.random())} for own in annotations]
    (folder / "found.json").write_bytes(msgspec.json.encode(results))


@dataclass(frozen=True)
class Job:
    words: list  # of the command
    python: Callable[[], object]
    sources: list[Path]
    decodes: bool = False  # whether it needs the photos' pixels


def jobs(folder, out):
    coco, one = folder / "coco", {"workers": 1}
    jpeg = any(coco.rglob("*.jpg"))

    def saved(make, to=None, target=out):
        return lambda: roaddata.save(make(), target, to, **one)

    def load(path=coco):
        return roaddata.load(path, **one)

    for to in (*FORMATS, "coco-panoptic"):
        words = ["convert", "coco", coco, out, "--to", to]
        yield f"convert --to {to}", Job(words, saved(load, to), [coco], to == "cityscapes" and jpeg)
    for name in FORMATS:
        source = folder / name
        job = Job(["convert", name, source, out], saved(partial(load, source), "coco"), [source])
        yield f"convert {name}", job
    words = ["convert", "ships", coco, out, "--classes", "car"]
    ships = saved(lambda: roaddata.ships([load()], classes=["car"], **one))
    yield "convert ships", Job(words, ships, [coco])
    merged = saved(lambda: roaddata.merge([load(), load()]))
    yield "merge", Job(["merge", coco, coco, out], merged, [coco, coco])
    yield (
        "split",
        Job(["split", coco, out], saved(lambda: roaddata.split(coco, **one)), [coco], True),
    )
    yield "check", Job(["check", coco], lambda: roaddata.check(coco, **one), [coco], True)
    spectra = lambda: roaddata.spectra.save_spectra(load(), out, **one)  # noqa: E731
    yield "spectra", Job(["spectra", coco, out], spectra, [coco])
    pasted = saved(lambda: roaddata.augment.copypaste(load(), **one))
    yield "augment copypaste", Job(["augment", "copypaste", coco, out], pasted, [coco], True)
    stills = partial(roaddata.extract_frames, folder / "a.mp4", out)
    yield "frames", Job(["frames", folder / "a.mp4", out], stills, [folder / "a.mp4"])
    page = partial(roaddata.report.write_report, coco, out / "a.html", **one)
    yield "report", Job(["report", coco, out / "a.html"], page, [coco], True)
    sources = [folder / "found.json", coco / "annotations"]
    scores = partial(roaddata.evaluate, sources[0], coco, split="train", **one)
    yield "eval", Job(["eval", sources[0], coco, "--split", "train"], scores, sources)


def files(path):
    return [path] if path.is_file() else [own for own in path.rglob("*") if own.is_file()]


def is_photo(path):
    return path.suffix == ".jpg" or bool({"images", "leftImg8bit", "labelme"} & set(path.parts))


def read(path, decodes):
    if path.suffix == ".mp4":
        capture = cv2.VideoCapture(str(path))
        while capture.grab():
            pass
    elif path.name.endswith(("_color.png", "_polygons.json")):  # not read beside instanceIds.png
        pass
    elif path.name.endswith("_labelIds.png") or "semantic" in path.parts:  # linked, not decoded
        path.read_bytes()
    elif path.suffix == ".png" and not is_photo(path):
        read_labels(path)
    elif path.suffix in (".jpg", ".png") and decodes:
        Photo(path).stored_pixels()
    else:
        parsers = {".json": msgspec.json.decode, ".xml": ElementTree.fromstring}
        parsers[".txt"] = lambda data: path.parent.name == "train" and [*map(float, data.split())]
        parsers.get(path.suffix, len)(path.read_bytes())


def maker(path):
    """A call that gives the file's bytes from what they hold."""
    if path.suffix == ".json":
        return partial(msgspec.json.encode, msgspec.json.decode(path.read_bytes()))
    if path.suffix == ".png":
        return partial(photo_png if is_photo(path) else label_png, read_labels(path))
    if path.suffix == ".jpg":
        return lambda pixels=cv2.imread(path): cv2.imencode(".jpg", pixels)[1]  # noqa: B008
    if path.suffix == ".npz":
        arrays = b"".join(own.tobytes() for own in np.load(path).values())
        return partial(isal_zlib.compress, arrays, 1)
    return partial(bytes, path.read_bytes())


def floor(job, out, copy):
    """CPU seconds."""
    seconds = call(lambda: [read(f, job.decodes) for own in job.sources for f in files(own)]).cpu
    for path in files(out):
        target = copy / path.relative_to(out)
        target.parent.mkdir(parents=True, exist_ok=True)
        make = path.stat().st_nlink == 1 and maker(path)
        started = time.process_time()
        target.write_bytes(make()) if make else os.link(path, target)
        seconds += time.process_time() - started
    shutil.rmtree(copy, ignore_errors=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most", type=int, default=50_000, help="Frames in the largest input.")
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--inputs", nargs="+", default=["few", "crowded", "many", "most"])
    parser.add_argument("--peers", nargs="+", default=[], help="Pythons that have other tools.")
    given = parser.parse_args()
    if "most" in given.inputs and "many" not in given.inputs[: given.inputs.index("most")]:
        parser.error("the input `most` is compared with `many`, which must come before it")
    inputs = {
        "few": (10, (1500, 1000), 1, ".png"),
        "crowded": (10, (1920, 1080), 1000, ".jpg"),
        "many": (given.most // 10, (200, 120), 4, ".jpg"),
        "most": (given.most, (200, 120), 4, ".jpg"),
    }
    cv2.setNumThreads(1)
    keep_freed_memory()
    started = min(command([*ROADDATA, "--help"]).wall for _ in range(9))
    bare = min(command([sys.executable, "-c", ""]).wall for _ in range(9))
    print(f"--help takes {started:.3f} s, of which Python's own start is {bare:.3f} s.")
    with TemporaryDirectory() as scratch:
        for name in given.inputs:
            folder = Path(scratch, name)
            write_input(folder, *inputs[name])
            print(f"\n{name}: frames, size, objects a frame, type = {inputs[name]}")
            last = f"{'s x':>7}{'CPU x':>7}{'user x':>8}{'MB more':>9}"
            last = last if name == "most" else f"{'call CPU s':>12}{'floor':>8}{'x':>7}"
            print(f"{'':27}{'command s':>10}{'CPU s':>8}{'MB':>6}{last}")
            for title, job in jobs(folder, out := folder / "out"):
                fits = not (name == "crowded" and title.endswith("voc"))  # it holds 254 masks
                if fits and any(title.startswith(own) for own in given.only):
                    if name == "most":
                        line = beside_a_tenth(title, folder, folder.with_name("many"))
                    else:
                        line = columns(run(title, folder))
                        line += beside_floor_and_peers(title, job, out, given.peers)
                    print(f"{title:27}{line}", flush=True)
                    if (to := title.removeprefix("convert --to ")) in FORMATS:
                        out.rename(folder / to)


def run(title, folder):
    words = dict(jobs(folder, folder / "out"))[title].words
    return command([*ROADDATA, *words], folder / "out", (0, 1) if title == "check" else (0,))


def columns(cost):
    return f"{cost.wall:10.2f}{cost.cpu:8.2f}{cost.megabytes:6.0f}"


def beside_a_tenth(title, folder, smaller):
    """The smaller input runs twice before and twice after, as the machine's speed drifts."""
    costs = [run(title, own) for own in (smaller, smaller, folder, smaller, smaller)]
    cost = costs.pop(2)
    tenth = Cost(*np.mean([astuple(own) for own in costs], axis=0))
    line = f"{cost.wall / tenth.wall:7.1f}{cost.cpu / tenth.cpu:7.1f}{cost.user / tenth.user:8.1f}"
    return f"{columns(cost)}{line}{cost.megabytes - tenth.megabytes:9.0f}"


def beside_floor_and_peers(title, job, out, pythons):
    least = floor(job, out, out.with_name("copy"))
    seconds = least_cpu(job.python, partial(shutil.rmtree, out, ignore_errors=True))
    line = f"{seconds:12.3f}{least:8.3f}{seconds / least:7.1f}"
    for name in PEERS.get(title, ()):
        tried = (peer(python, title, name, out, seconds) for python in pythons)
        line += f"\n    {name}: {next(filter(None, tried), 'not installed')}" * bool(pythons)
    return line


def peer(python, title, name, out, our_seconds):
    """Its time over ours and, for a small dataset, how many of our masks it wrote exactly."""
    theirs = out.with_name("theirs")
    words = [python, "-m", "benchmarks.peers", title, name, out.parent, theirs]
    try:
        done = subprocess.run(words, capture_output=True, text=True, timeout=MOST_SECONDS)
        if "ModuleNotFoundError" in done.stderr:
            return None
        if done.returncode:
            return f"failed with {done.returncode}: {done.stderr.strip().rpartition('\n')[2][:80]}"
        seconds = float(done.stdout.split()[-1])
        text = f"{seconds:.4f} s, {seconds / our_seconds:.2f} times ours"
        if title not in ("spectra", "check", "eval") and len(files(out)) < 100:
            ours = masks_in(out)
            text += f"; {(ours & masks_in(theirs)).total():,} of {ours.total():,} masks exact"
        return text
    except subprocess.TimeoutExpired:
        return f"stopped after {MOST_SECONDS} s"
    finally:
        shutil.rmtree(theirs, ignore_errors=True)


def masks_in(folder):
    """From the object maps where there are any: Datumaro's classes do not read back."""
    places = "SegmentationObject/*", "annotations/panoptic_*/*", "gtFine/**/*_instanceIds.png"
    if maps := [read_labels(path) for place in places for path in folder.glob(place)]:
        maps = [pack_colours(own) if own.ndim == 3 else own for own in maps]
        return Counter(mask for own in maps for mask in masks_of(own).values())
    return Counter(mask for scene in roaddata.load(folder) for mask in scene.masks())


if __name__ == "__main__":
    main()
