import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cdist

import roaddata
from roaddata import RoadDataError
from roaddata.spectra import distance_spectra


def brute_force(ids, most=None):
    """Yield (ys, xs, nearest, farthest) for each instance, trying every edge pixel."""
    rng = np.random.default_rng(0)
    for value in np.unique(ids[ids != 0]):
        mask = np.pad(ids == value, 1)
        inner = mask[:-2, 1:-1] & mask[2:, 1:-1] & mask[1:-1, :-2] & mask[1:-1, 2:]
        pixels, edges = np.argwhere(ids == value), np.argwhere((ids == value) & ~inner)
        if most and len(pixels) > most:
            pixels = rng.choice(pixels, most, replace=False)
        # Edges are in reading order and argmin takes the first, which is the tie rule.
        squared = cdist(pixels, edges, "sqeuclidean")
        ends = edges[squared.argmin(axis=1)], edges[squared.argmax(axis=1)]
        yield *pixels.T, *((end - pixels).T[::-1] for end in ends)


def assert_exact(ids, most=None):
    spectra = distance_spectra(ids)
    for ys, xs, nearest, farthest in brute_force(ids, most):
        np.testing.assert_array_equal(spectra.nearest[:, ys, xs], nearest)
        np.testing.assert_array_equal(spectra.farthest[:, ys, xs], farthest)
    assert not (spectra.nearest.any(axis=0) | spectra.farthest.any(axis=0))[ids == 0].any()


@st.composite
def id_maps(draw):
    """Few ids on many shapes, which makes holes, split objects, rings, specks and ties."""
    height, width = draw(st.integers(1, 48)), draw(st.integers(1, 48))
    ys, xs = np.mgrid[:height, :width]
    ids = np.full((height, width), draw(st.integers(0, 1)))
    for _ in range(draw(st.integers(0, 8))):
        dy, dx = abs(ys - draw(st.integers(0, height))), abs(xs - draw(st.integers(0, width)))
        distance = draw(st.sampled_from([np.hypot, np.maximum, np.add, np.minimum]))(dy, dx)
        radius = draw(st.integers(0, 24))
        hole = draw(st.integers(-radius - 1, radius - 1))
        ids[(distance <= radius) & (distance > hole)] = draw(st.integers(0, 4))
    return ids


@settings(max_examples=300)
@given(id_maps())
def test_equals_brute_force_on_shapes(ids):
    assert_exact(ids)


@pytest.mark.parametrize("share", [0.02, 0.5, 0.98])
def test_equals_brute_force_on_noise(share):
    rng = np.random.default_rng(1)
    assert_exact((rng.random((40, 56)) < share) * rng.choice([1, 2], (40, 56), p=[0.97, 0.03]))


def test_concentric_rings_differ_although_they_share_a_centre():
    ids = (np.hypot(*np.mgrid[-40:41, -40:41]) // 8 + 1).astype(int)
    assert_exact(ids)
    assert distance_spectra(ids).farthest[0, 40, [44, 52, 60]].tolist() == [-11, -27, -43]


def test_equals_brute_force_on_real_frames(real):
    files = sorted((real / "cityscapes-val-labels").rglob("*instanceIds.png"))
    for file in files[::125]:
        ids = np.asarray(Image.open(file))
        assert_exact(np.where(ids >= 1000, ids, 0), most=3000)


def test_values_worked_out_on_paper():
    box = distance_spectra(np.ones((5, 7), int))
    for (x, y), nearest, farthest in [
        ((3, 2), [0, -2], [-3, -2]),
        ((0, 0), [0, 0], [6, 4]),
        ((5, 3), [1, 0], [-5, -3]),
    ]:
        assert (box.nearest[:, y, x].tolist(), box.farthest[:, y, x].tolist()) == (
            nearest,
            farthest,
        )
    split = distance_spectra([[1, 1, 1, 0, 0, 0, 1, 1, 1]] * 3)
    assert split.nearest[:, 1, 1].tolist() == [0, -1]
    assert split.farthest[:, 1, 1].tolist() == [7, -1]


@given(id_maps(), st.sampled_from([1, 4]))
def test_normalised_channels_and_weights(ids, stride):
    spectra = distance_spectra(ids)
    expected, weights = np.zeros((6, *ids.shape)), np.zeros(ids.shape)
    for ys, xs, nearest, farthest in brute_force(ids):
        size = np.array([[np.ptp(xs) + 1], [np.ptp(ys) + 1]])
        expected[:4, ys, xs] = np.vstack((farthest / size, nearest / size))
        expected[4:, ys, xs], weights[ys, xs] = np.log2(size * stride) / 12, len(ys) ** -0.5
    found = spectra.normalised(stride)
    assert found.dtype == spectra.weights().dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_allclose(spectra.weights(), weights, rtol=1e-6)
    assert abs(found[:2]).max() < 1 and abs(found[2:4]).max() < 0.5


@pytest.mark.parametrize("dtype", ["?", "u1", ">u2", "i4", "u8"])
def test_any_integer_type_and_layout(dtype):
    ids = np.zeros((20, 30), dtype)
    ids[3:15, 4:22] = 1 if dtype == "?" else np.iinfo(dtype).max
    ids.flags.writeable = False
    for view in (ids, ids.T, ids[::-2, ::3]):
        assert_exact(view)


def test_offsets_past_16_bits():
    spectra = distance_spectra(np.ones((3, 70_000), np.uint8))
    assert spectra.farthest[:, 0, 0].tolist() == [69_999, 2]


@pytest.mark.parametrize("ids", [np.ones((3, 3)), np.ones((2, 3, 3), int), np.ones((0, 3), int)])
def test_other_arrays_are_refused(ids):
    with pytest.raises(RoadDataError, match=r"\(H, W\) integer map"):
        distance_spectra(ids)


def test_compiled_code_is_cached_where_it_can_be_and_runs_where_it_cannot(tmp_path):
    package = tmp_path / "roaddata"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(roaddata.__file__).parent, package, ignore=ignore)
    # A file in a folder's place stops root too, which permissions would not.
    blocked = package / "spectra" / "__pycache__"
    blocked.touch()
    script = (
        "import numpy as np; from roaddata.spectra import kernels; planes = np.zeros((1, 1, 2));"
        "kernels.paint(planes, np.array([[0, 1, 1, 0]]), np.ones((1, 1))); print(planes.ravel())"
    )
    env = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    env |= {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}

    def output():
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env)

    assert output().strip() == b"[0. 1.]"
    blocked.unlink()
    output()
    assert list(blocked.glob("kernels.paint*.nbi"))
