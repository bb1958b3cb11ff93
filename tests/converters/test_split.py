from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

import roaddata
from roaddata.converters import likeness
from roaddata.core.images import Photo
from tests.converters.files import block, contents, encoded, labelme, picture, scene_of, shape

TEN = block(10, 10, 20, 20)


def frame(name, pixels, *found, split="train"):
    scene = replace(scene_of(*found), photo=Photo.from_array(pixels))
    return roaddata.Frame(name, split, scene.edit)


def sides(frames, **options):
    dataset = roaddata.split(
        roaddata.Dataset(frames, ("stone", "box", "dust")), workers=1, **options
    )
    assert len(dataset) == len(frames)
    return {own.name: own.split for own in dataset.frames}


def stills(count):
    return [frame(f"{i:06}.png", picture(i), ("stone", TEN)) for i in range(count)]


def noisy(pixels, seed):
    return (
        (pixels + np.random.default_rng(seed).normal(0, 2, pixels.shape)).clip(0, 255).astype("u1")
    )


def test_shares_are_met_and_the_seed_alone_decides():
    frames = stills(50)
    first = sides(frames, val=0.2, test=0.1)
    assert Counter(first.values()) == {"train": 35, "val": 10, "test": 5}
    assert first == sides(frames[::-1], val=0.2, test=0.1)
    assert first != sides(frames, val=0.2, test=0.1, seed=1)


@pytest.mark.parametrize("seed", range(5))
def test_rare_classes_get_their_share(seed):
    labels = ["dust"] * 5 + ["box"] * 10 + ["stone"] * 65
    frames = [frame(f"{i}.png", picture(i), (label, TEN)) for i, label in enumerate(labels)]
    found = sides(frames, seed=seed)
    val = Counter(label for i, label in enumerate(labels) if found[f"{i}.png"] == "val")
    assert val == {"dust": 1, "box": 2, "stone": 13}


def test_resaved_copies_stay_together_whatever_their_names():
    frames = stills(30)
    for i in range(30):
        darker = Image.fromarray(picture(i)).point(lambda v: 0.8 * v).resize((96, 72))
        photo = Photo("copy.jpg", encoded(np.array(darker), "jpeg"))
        frames.append(
            roaddata.Frame(
                f"{hash((i, 1)):x}z.jpg", "train", roaddata.Scene((72, 96), photo=photo).edit
            )
        )
    for group, together in ((True, True), (False, False)):
        found = sides(frames, group=group)
        assert (
            all(
                found[a.name] == found[b.name]
                for a, b in zip(frames[:30], frames[30:], strict=True)
            )
            == together
        )


def test_whole_videos_are_held_out_when_there_are_enough():
    frames = []
    for video in range(5):
        street = picture(video, (48, 64 * 3))
        wide = np.hstack([picture(10 * video + i) for i in range(3)]) // 2 + street // 2
        frames += [
            frame(f"cam{video}/{i:04}.png", wide[:, i : i + 64], ("stone", TEN))
            for i in range(0, 24, 2)
        ]
    found = sides(frames)
    assert sorted(Counter((name[:4], side) for name, side in found.items()).values()) == [12] * 5
    assert Counter(found.values())["val"] == 12


def test_frames_that_say_they_are_frames_stay_together_even_if_unlike():
    frames = [frame(f"clip{i // 6}_f{i:06}.png", picture(i)) for i in range(30)]
    assert len({(name[:5], side) for name, side in sides(frames).items()}) == 5


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("pattern", ["gate_f{:06}.png", "{}.png"])
def test_one_fixed_camera_is_cut_between_the_times_for_which_objects_lie(seed, pattern):
    rng, frames, events = np.random.default_rng(seed), [], []
    for event in range(12):
        for _ in range(rng.integers(6, 14)):
            stone = block(5 * event, 20, 5 * event + 3, 23)
            pixels = noisy(np.where(stone[..., None], 0, picture()), len(frames))
            frames.append(frame(pattern.format(len(frames)), pixels, ("stone", stone)))
            events.append(event)
    found = sides(frames, seed=seed)
    in_order = [found[own.name] for own in frames]
    assert len(set(zip(events, in_order, strict=True))) == 12
    assert 0.12 < in_order.count("val") / len(frames) < 0.3
    assert sum(a != b for a, b in pairwise(in_order)) <= 4


def test_a_fixed_camera_is_split_even_if_one_object_lies_there_throughout():
    frames = [frame(f"f_{i}.png", noisy(picture(), i), ("box", TEN)) for i in range(40)]
    found = sides(frames)
    in_order = [found[own.name] for own in frames]
    assert in_order.count("val") == 8
    assert sum(a != b for a, b in pairwise(in_order)) <= 4


def test_an_existing_test_split_stays_held_out():
    frames = [replace(own, split="test" if i < 5 else "train") for i, own in enumerate(stills(25))]
    found = sides(frames)
    assert [name for name, side in found.items() if side == "test"] == [
        own.name for own in frames[:5]
    ]
    assert Counter(found.values())["val"] == 4


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"augmented": True}, {}, "is augmented"),
        ({}, {"val": 0.6, "test": 0.4}, "between 0 and 1"),
        ({"frames": stills(1)}, {}, "too few"),
        ({"frames": stills(1) * 5}, {}, "too few different photos"),
    ],
)
def test_what_cannot_be_split_is_refused(changes, options, message):
    with pytest.raises(roaddata.RoadDataError, match=message):
        roaddata.split(replace(roaddata.Dataset(stills(5), ("stone",)), **changes), **options)


def test_the_commands_write_the_same_split_and_refuse_an_augmented_folder(
    run, street_coco, tmp_path
):
    for i in range(10):
        labelme(tmp_path / "in", [shape()], str(i), picture(i))
    assert run.json("split", tmp_path / "in", tmp_path / "a")["splits"] == {"train": 8, "val": 2}
    run("merge", tmp_path / "in", tmp_path / "b", "--val", 0.2)
    assert contents(tmp_path / "a").keys() == contents(tmp_path / "b").keys()
    roaddata.save(replace(roaddata.load(street_coco), augmented=True), tmp_path / "pasted", "yolo")
    run("merge", tmp_path / "pasted", tmp_path / "in", tmp_path / "both")
    assert "is augmented" in run.error("split", tmp_path / "both", tmp_path / "c")


def test_the_search_finds_what_comparing_all_pairs_finds():
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 30, (3000, len(likeness.blank(0).signature)))
    rows[:300] = rows[300:600] + rng.normal(0, 8, rows[:300].shape)
    prints = [
        likeness.Print(b"%d" % i, r.clip(-127, 127).astype("i1").tobytes())
        for i, r in enumerate(rows)
    ]
    vectors = likeness.unit_vectors(prints)
    brute = {tuple(p) for p in np.argwhere(np.triu(vectors @ vectors.T >= 0.9, 1)).tolist()}
    assert set(likeness.near_duplicates(prints)) == brute
    assert len(brute) == 300


def test_pairs_stay_few_when_all_photos_are_alike():
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 30, len(likeness.blank(0).signature)) + rng.normal(0, 1, (2000, 1))
    prints = [likeness.Print(b"%d" % i, row.astype("i1").tobytes()) for i, row in enumerate(rows)]
    pairs = likeness.near_duplicates(prints)
    assert len(pairs) < 10 * len(prints)
    assert len(likeness.connected(len(prints), pairs)) == 1


def test_real_camvid_is_split_by_recording(real):
    frames = roaddata.split(real / "camvid", val=0.2, test=0.2, workers=1).frames
    in_order = [(own.name[:6], own.split) for own in sorted(frames, key=lambda own: own.name)]
    assert sum(a != b for a, b in pairwise(in_order)) <= 6
    assert len({side for _, side in in_order}) == 3
