"""Runs and polygons, against NumPy and pycocotools."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from roaddata.core.polygons import Polygons, one_ring, trace, within_frame
from roaddata.core.runs import Mask, all_fill, all_run_lengths, label_runs, masks_of, paint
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


def test_checking_many_masks_at_once_agrees_with_checking_each():
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(300):
        texts = [rle(rng.random((9, 7)) < rng.random() ** 3)["counts"] for _ in range(3)]
        which = rng.integers(3)
        at = rng.integers(len(texts[which]))
        if rng.random() < 0.6:
            new = rng.choice(["", "0", "5", "O", "a", "~", "é", "11"])
            texts[which] = texts[which][:at] + new + texts[which][at + 1 :]
        masks = [Mask((9, 7), text) for text in texts]
        try:
            sound = all(len(mask.run_lengths()) for mask in masks)
        except ValueError:
            sound = False
        assert all_fill(masks, (9, 7)) == sound
        verdicts.add(sound)
        for mask, counts in zip(masks, all_run_lengths(masks), strict=True) if sound else ():
            assert counts.tolist() == mask.run_lengths().tolist()
    assert verdicts == {True, False}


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
