"""Runs and polygons, against NumPy and pycocotools."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask
from scipy import ndimage

from roaddata.core.polygons import Polygons, one_ring, trace, within_frame
from roaddata.core.runs import (
    Mask,
    all_run_lengths,
    label_runs,
    masks_of,
    paint,
    topmost_runs,
)
from tests.converters.files import SIZE, SQUARE, block, drawn, rle

shapes = array_shapes(min_dims=2, max_dims=2, max_side=14)
bitmaps = arrays(bool, shapes, fill=st.nothing())


def noise(seed):
    rng = np.random.default_rng(seed)
    return rng.random(rng.integers(1, 40, 2)) < rng.uniform(0.2, 0.9)


@given(bitmaps)
def test_a_mask_is_pycocotools_rle_and_comes_back(bitmap):
    mask = Mask.from_array(bitmap)
    assert mask.rle == rle(bitmap)
    assert mask.area == bitmap.sum()
    assert (mask.array() == bitmap).all()
    runs = mask.run_lengths()
    assert (np.repeat(np.arange(len(runs)) % 2, runs) == bitmap.T.ravel()).all()


@given(bitmaps, st.integers(-20, 20), st.integers(-20, 20))
def test_a_patch_is_placed_and_clipped(patch, x, y):
    canvas = np.zeros((70, 70), bool)
    canvas[y + 25 : y + 25 + len(patch), x + 25 : x + 25 + patch.shape[1]] = patch
    assert Mask.from_array(patch, (9, 12), (x, y)).rle == rle(canvas[25:34, 25:37])


@settings(max_examples=150)
@given(
    arrays(np.uint16, shapes, elements=st.sampled_from([0, 7, 23, 24, 26001])), st.integers(0, 25)
)
def test_one_pass_equals_a_mask_per_value(ids, lowest):
    found = {value: mask.rle for value, mask in masks_of(ids, lowest).items()}
    assert found == {v: rle(ids == v) for v in np.unique(ids).tolist() if v >= lowest}
    edges, values = label_runs(ids)
    assert (np.repeat(values, np.diff(edges)) == ids.T.ravel()).all()


def test_union_difference_and_painting():
    first, second = np.random.default_rng(0).random((2, *SIZE)) < 0.4
    a, b = Mask.from_array(first), Mask.from_array(second)
    assert Mask.union([a, b], SIZE).rle == rle(first | second)
    assert a.without(b).rle == rle(first & ~second)
    assert a.overlaps(b)
    assert not a.without(b).overlaps(b)
    assert (paint([a, b], [1, 2], SIZE, "u1") == np.where(second, 2, first)).all()


@given(st.lists(st.integers(0, 30), max_size=12))
def test_runs_of_no_length_change_nothing(cuts):
    counts = np.diff([0, *sorted(cuts), 30])
    bitmap = np.repeat(np.arange(len(counts)) % 2, counts).reshape(6, 5).T
    mask = Mask.from_counts(counts.tolist(), (5, 6))
    assert (mask.array() == bitmap).all()
    assert (mask.area, mask.box) == (bitmap.sum(), tuple(coco_mask.toBbox(rle(bitmap))))


@given(arrays(bool, st.tuples(st.integers(0, 6), st.integers(1, 12), st.integers(1, 12))))
def test_the_topmost_runs_are_those_of_the_painted_map(stack):
    ids = np.zeros(stack.shape[1:], int)
    for number, bitmap in enumerate(stack, start=1):
        ids[bitmap] = number
    edges, values = topmost_runs([Mask.from_array(bitmap) for bitmap in stack], ids.shape)
    assert (np.repeat(values, np.diff(edges)) == ids.T.ravel()).all()
    assert np.diff(values).all()


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_masks_start_no_thread_that_a_fork_would_lose():
    code = """
import os, numpy as np
from roaddata.core.polygons import Mask, Polygons
mask = Mask.from_array(np.random.default_rng(0).random((900, 900)) < 0.5)
before = os.listdir("/proc/self/task")
mask.check(), Polygons((900, 900), [[0, 0, 900, 0, 0, 900]] * 50).rasterise()
mask.area, mask.patch(), mask.overlaps(*[mask] * 50), mask.without(mask)
assert os.listdir("/proc/self/task") == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def plain_runs(text):
    """COCO's string, read a character at a time. None if it is malformed."""
    counts, number, shift = [], 0, 0
    for code in (ord(character) - 48 for character in text):
        if not 0 <= code < 64 or shift > 30:
            return None
        number, shift = number | (code & 31) << shift, shift + 5
        if code < 32:
            counts.append(number - ((code >> 4) << shift) + (counts[-2] if len(counts) > 2 else 0))
            number = shift = 0
    return None if shift else counts


def test_a_mutated_string_is_refused_unless_its_runs_fill_the_frame():
    rng, verdicts = np.random.default_rng(0), set()
    changes = ["", "0", "5", "O", "a", "~", "é", "11", "PPPPPP4", "PPPPPPL", "PPPPPPPP0", "\0"]
    for _ in range(3000):
        text = rle(rng.random((9, 7)) < rng.random() ** 3)["counts"]
        at = rng.integers(len(text) + 1)
        mask = Mask((9, 7), text[:at] + changes[rng.integers(12)] + text[at + rng.integers(2) :])
        counts = plain_runs(mask.counts)
        verdicts.add(sound := bool(counts) and min(counts) >= 0 and sum(counts) == 63)
        if sound:
            mask.check()
            found = all_run_lengths([mask, Mask((9, 7), text), mask])
            assert [own.tolist() for own in found] == [counts, plain_runs(text), counts]
        else:
            with pytest.raises(ValueError):
                mask.check()
    assert verdicts == {True, False}


@pytest.mark.parametrize("reach", [60, 400, 20_000])
def test_polygons_have_pycocotools_pixels(reach):
    rng = np.random.default_rng(0)
    for _ in range(200):
        shape = rng.integers(1, 4), 2 * rng.integers(3, 9)
        parts = rng.uniform(-reach / 3, reach, shape).round(rng.integers(3)).tolist()
        expected = coco_mask.merge(coco_mask.frPyObjects(parts, *SIZE))["counts"].decode()
        assert Polygons(SIZE, parts).rasterise().counts == expected


def test_a_square_of_side_10_has_100_pixels():
    mask = Polygons(SIZE, [np.ravel(SQUARE).tolist()]).rasterise()
    assert (mask.area, mask.box) == (100, (10, 10, 10, 10))


@pytest.mark.parametrize("side", [1, 3, 10, 32])
def test_tracing_follows_pixel_edges_and_so_does_not_shrink(side):
    (part,) = trace(Mask.from_array(block(5, 5, 5 + side, 5 + side))).parts
    assert part == [5, 5, 5 + side, 5, 5 + side, 5 + side, 5, 5 + side]


def test_a_hole_is_bridged_and_an_island_in_it_is_its_own_part():
    bitmap = block(2, 2, 30, 30) & ~block(8, 8, 22, 22) | block(12, 12, 15, 15)
    parts = trace(Mask.from_array(bitmap)).parts
    assert len(parts) == 2
    assert (drawn(*parts) == bitmap).all()


def test_traced_noise_is_exact_in_parts_and_as_one_ring():
    for bitmap in filter(np.any, map(noise, range(300))):
        polygons = trace(Mask.from_array(bitmap))
        assert len(polygons.parts) == ndimage.label(bitmap)[1]
        assert (drawn(*polygons.parts, size=bitmap.shape) == bitmap).all()
        assert (drawn(one_ring(polygons), size=bitmap.shape) == bitmap).all()


def test_clipping_keeps_the_pixels():
    for ring in np.random.default_rng(0).uniform(-30, 90, (40, 10)):
        inside = within_frame(Polygons(SIZE, [ring.tolist()]))
        if isinstance(inside, Polygons):
            points = np.concatenate(inside.parts).reshape(-1, 2)
            assert ((points >= 0) & (points <= SIZE[::-1])).all()
            inside = inside.rasterise()
        assert inside.rle == rle(drawn(ring))


@pytest.mark.parametrize("far", [1e12, float("nan"), -float("inf")])
def test_an_absurd_coordinate_is_refused_before_rasterising(far):
    with pytest.raises(ValueError, match="coordinate"):
        Polygons(SIZE, [[0, 0, 5, far, 9, 9]]).rasterise()
