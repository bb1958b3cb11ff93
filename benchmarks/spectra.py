"""Distance spectra against SciPy on crops with hull vertices.

python -m benchmarks.spectra CITYSCAPES [--frames 25]
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import ROADDATA, call, command, compare


def with_scipy(ids):
    """One distance transform for each object's crop, and all distances to its hull's corners."""
    from scipy import ndimage, spatial

    nearest, farthest = np.zeros((2, 2, *ids.shape), np.int32)
    for value, window in enumerate(ndimage.find_objects(ids), start=1):
        if window is None:
            continue
        mask = ids[window] == value
        inner = ndimage.binary_erosion(mask)
        pixels, corners = np.argwhere(mask), np.argwhere(mask & ~inner)
        # SciPy breaks ties as we do only on the transposed array.
        near = ndimage.distance_transform_edt(
            (inner | ~mask).T, return_distances=False, return_indices=True
        ).transpose(0, 2, 1)
        nearest[:, *window][:, mask] = near[:, mask] - pixels.T[::-1]
        if np.linalg.matrix_rank(corners - corners[0]) == 2:
            corners = corners[np.sort(spatial.ConvexHull(corners).vertices)]
        far = corners[spatial.distance.cdist(pixels, corners, "sqeuclidean").argmax(axis=1)]
        farthest[:, *window][:, mask] = (far - pixels).T[::-1]
    return nearest, farthest


def instances(file):
    ids = np.asarray(Image.open(file))
    return np.where(ids >= 1000, ids, 0)


def scipy_script(source, out):
    out.mkdir()
    for file in source.rglob("*instanceIds.png"):
        nearest, farthest = np.int16(with_scipy(ids := instances(file)))
        np.savez_compressed(out / file.stem, ids=ids, nearest=nearest, farthest=farthest)


def each(function, maps):
    for ids in maps:
        function(ids)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--frames", type=int, default=25)
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        return scipy_script(options.data, options.peer)
    from roaddata.spectra import distance_spectra

    files = sorted(options.data.rglob("*instanceIds.png"))
    files = files[:: max(len(files) // options.frames, 1)][: options.frames]
    maps = [instances(file) for file in files]
    for ids in maps:
        ours, (nearest, farthest) = distance_spectra(ids), with_scipy(ids)
        assert np.array_equal(ours.nearest, nearest) and np.array_equal(ours.farthest, farthest)
    for title, own in (("full size", maps), ("stride 4", [ids[::4, ::4].copy() for ids in maps])):
        rivals = {
            "distance_spectra": lambda own=own: call(lambda: each(distance_spectra, own)),
            "SciPy on crops, hull vertices": lambda own=own: call(lambda: each(with_scipy, own)),
        }
        compare(f"{len(own)} frames in memory, {title}", rivals)

    with tempfile.TemporaryDirectory() as scratch:
        source, ours, theirs = (Path(scratch, name) for name in ("source", "ours", "theirs"))
        (folder := source / "gtFine" / "val" / "city").mkdir(parents=True)
        for file in files:
            for own in file.parent.glob(file.name.replace("instanceIds", "*Ids")):
                shutil.copy(own, folder)
        peer = [sys.executable, "-m", "benchmarks.spectra", source, "--peer", theirs]
        rivals = {
            "roaddata spectra": lambda: command([*ROADDATA, "spectra", source, ours], ours),
            "SciPy and np.savez_compressed": lambda: command(peer, theirs),
        }
        compare(f"{len(files)} frames, from files to files", rivals, rounds=2)
        size = np.mean([file.stat().st_size for file in ours.rglob("*.npz")])
        print(f"\nOur files average {size / 1000:.0f} KB.")
    return None


if __name__ == "__main__":
    main()
