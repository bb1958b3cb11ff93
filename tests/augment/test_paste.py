"""Pasting in memory, judged from the pixels and labels alone."""

from collections import Counter
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage.exposure import match_histograms

import roaddata
from roaddata import Dataset, Frame, Instance, Mask, RoadDataError, Scene
from roaddata.augment import CopyPaste, Rules
from roaddata.augment.groups import cut_groups
from roaddata.augment.matching import histogram, matching_table
from roaddata.converters.cityscapes import LEGEND, THINGS
from roaddata.core.images import LabelMap, Photo
from roaddata.demo.streets import streets

IDS = {name: value for value, name in LEGEND.items()}
KERB, ANY = ("sidewalk", "terrain"), ("sidewalk", "road")
CITY_GROUNDS = {"pole": KERB, "fence": KERB, "rider": ("road",), "person": ANY}
CITY_GROUNDS |= {"motorcycle": KERB, "bicycle": KERB}
CITY_KEPT = {*THINGS.values(), "pole", "fence", "traffic light", "traffic sign", "ego vehicle"}
CAMVID_GROUNDS = {"pole": ("pavement",), "fence": ("pavement",), "bicyclist": ("road",)}
CAMVID_GROUNDS |= {"pedestrian": ("pavement", "road")}
CAMVID_KEPT = {*CAMVID_GROUNDS, "sign-symbol", "car"}


def names_at(scene, where):
    return [scene.semantic.legend.get(value, "").lower() for value in scene.semantic.values[where]]


def checked_paste(paste, before, seed, grounds, kept):
    """Paste, assert every rule, and return the classes of each group placed."""
    photo, values = before.pixels.copy(), before.semantic.values.copy()
    placements = paste.plan(before, np.random.default_rng(seed))
    after, placed = paste(before, seed), []
    assert np.array_equal(before.pixels, photo) and np.array_equal(before.semantic.values, values)
    assert len(after.pasted) == len(placements) == len({index for index, *_ in placements}) <= 5
    pasted = np.zeros(before.size_hw, bool)
    for (index, *_), mask in zip(placements, after.pasted, strict=True):
        inside, group = mask.array(), paste.bank.groups[index]
        assert group.source != str(before.photo.path) and not (pasted & inside).any()
        pasted |= inside
        present, lowest = set(names_at(after, inside)), np.flatnonzero(inside.any(axis=1))[-1]
        assert abs(lowest - group.lowest_row) <= round(10 * len(inside) / 1024)
        assert ndimage.label(mask.patch()[0], np.ones((3, 3)))[1] == 1
        ground = next(own for name, own in grounds.items() if name in present)
        support = names_at(before, (lowest + 1, inside[lowest]))
        assert np.isin(support, ground).mean() >= 0.8
        assert not kept.intersection(names_at(before, inside))
        placed.append(present)
    assert np.array_equal(after.pixels[~pasted], photo[~pasted])
    assert np.array_equal(after.semantic.values[~pasted], values[~pasted])
    assert list(after.objects[: len(before.objects)]) == list(before.objects)
    assert Mask.union(after.masks(), after.size_hw).area == sum(o.area for o in after.objects)
    things = np.zeros_like(pasted)
    for instance in after.objects[len(before.objects) :]:
        things |= (inside := instance.shape.array())
        assert set(names_at(after, inside)) == {instance.label}
        assert tuple(instance.box_xywh) == cv2.boundingRect(inside.view(np.uint8))
    assert not (things & ~pasted).any()
    assert not set(paste.dataset.classes).intersection(names_at(after, pasted & ~things))
    return placed


def test_rules_hold_on_generated_streets(paste):
    placed = [
        group
        for seed, frame in enumerate(paste.dataset.split("train").frames * 2)
        for group in checked_paste(paste, frame.load(), seed, CITY_GROUNDS, CITY_KEPT)
    ]
    assert len(placed) > 40 and {"pole", "person"} <= set().union(*placed)


def test_rules_hold_on_cityscapes_with_four_groups_a_frame(real):
    paste = CopyPaste(roaddata.load(real / "cityscapes"), workers=1)
    frames = paste.dataset.split("train").frames
    placed = [
        checked_paste(paste, frame.load(), seed, CITY_GROUNDS, CITY_KEPT)
        for seed, frame in enumerate(frames)
    ]
    assert np.mean(list(map(len, placed))) >= 4


def test_rules_hold_on_camvid(real):
    camvid = roaddata.load(real / "camvid").split("train")
    paste = CopyPaste(replace(camvid, frames=camvid.frames[::6]), workers=1)
    placed = [
        group
        for seed, frame in enumerate(camvid.frames[::20])
        for group in checked_paste(paste, frame.load(), seed, CAMVID_GROUNDS, CAMVID_KEPT)
    ]
    assert set().union(*placed) == CAMVID_KEPT - {"car"}


def test_matched_pixels_are_scikit_images_and_plain_ones_the_sources(paste, street_folder):
    plain = CopyPaste(roaddata.load(street_folder), "plain", workers=1)
    photos = {
        str(scene.photo.path): scene.pixels for scene in map(Frame.load, paste.dataset.frames)
    }
    target = paste.dataset[0]
    placements = paste.plan(target, np.random.default_rng(3))
    matched, copied = paste(target, 3), plain(target, 3)
    assert placements and matched.pasted == copied.pasted and matched.objects == copied.objects
    for (index, *_), mask in zip(placements, matched.pasted, strict=True):
        group, inside = paste.bank.groups[index], mask.array()
        source = photos[group.source]
        rows = slice(group.lowest_row + 1 - len(group.parts), group.lowest_row + 1)
        x = cv2.matchTemplate(source[rows], group.pixels, cv2.TM_SQDIFF).argmin()
        window, own = (rows, slice(x, x + group.parts.shape[1])), group.parts > 0
        assert np.array_equal(copied.pixels[inside], source[window][own])
        expected = np.dstack(
            [match_histograms(source[..., c], target.pixels[..., c]) for c in range(3)]
        )
        assert abs(matched.pixels[inside] - expected[window][own]).max() <= 0.5 + 1e-9


def test_matching_to_itself_changes_nothing_and_a_table_never_falls(paste):
    first, second = paste.dataset[0].pixels, paste.dataset[1].pixels
    assert np.array_equal(cv2.LUT(first, matching_table(histogram(first), histogram(first))), first)
    table = matching_table(histogram(first), histogram(second)).astype(int)
    assert (np.diff(table, axis=0) >= 0).all()


def test_a_dark_target_darkens_the_objects(paste):
    day = paste.dataset[0]
    night = replace(day, photo=Photo(day.photo.path, array=day.pixels // 4))
    inside = Mask.union(paste(day, 0).pasted, day.size_hw).array()
    assert paste(night, 0).pixels[inside].mean() < paste(day, 0).pixels[inside].mean() / 3


def test_only_training_frames_are_sources(paste):
    train = {str(frame.load().photo.path) for frame in paste.dataset.split("train").frames}
    assert {group.source for group in paste.bank.groups} <= train


def test_scenes_that_are_only_in_memory_paste_into_each_other_but_not_themselves():
    assert CopyPaste(pair := streets(2, 0), workers=1)(pair[0], 0).pasted
    assert not CopyPaste(alone := streets(1, 0), workers=1)(alone[0], 0).pasted


def test_an_unlabelled_scene_gets_nothing(paste):
    assert not paste(replace(paste.dataset[0], labelled=False), 0).pasted


def test_classes_are_drawn_by_their_weight_not_by_their_number(paste):
    def first_draws(favour):
        rng = np.random.default_rng(0)
        groups = [next(paste.bank.draw(rng, favour, but=""))[1] for _ in range(600)]
        return Counter(name for group in groups for name in set(group.labels))

    only = dict.fromkeys(paste.bank.holding, 0)
    assert len(paste.bank.holding["fence"]) > 3 * len(paste.bank.holding["rider"])
    even, uneven = (first_draws(only | {"fence": 1, "rider": weight}) for weight in (1, 5))
    assert even["rider"] == pytest.approx(300, abs=40) and even["pole"] == 0
    assert uneven["rider"] == pytest.approx(500, abs=40)


def sketch(*boxes):
    """A 400x200 street, sidewalk below row 100, with (label, x, y, w, h) boxes in order."""
    values = np.full((200, 400), IDS["building"], np.uint8)
    values[100:], objects = IDS["sidewalk"], []
    for label, x, y, width, height in boxes:
        name = label.removesuffix(" crowd")
        values[y : y + height, x : x + width] = IDS[name]
        if name in THINGS.values():
            mask = Mask.from_array(np.ones((height, width)), (200, 400), (x, y))
            objects.append(Instance.of(name, mask, crowd=name != label))
    photo = Photo.from_array(np.dstack([values * 7] * 3))
    return Scene((200, 400), objects, photo, LabelMap.from_array(values, LEGEND)).flattened()


POLE, PERSON = ("pole", 50, 60, 3, 60), ("person", 50, 90, 10, 30)


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([("traffic sign", 50, 110, 9, 9)], "traffic sign without pole"),
        ([("rider", 50, 90, 10, 30)], "rider without motorcycle or bicycle"),
        ([PERSON, ("person crowd", 60, 90, 20, 30)], "part of a crowd"),
        ([("person", 0, 90, 10, 30)], "cut by the frame's border"),
        ([("person", 50, 170, 10, 30)], "cut by the frame's border"),
        ([PERSON, ("car", 58, 80, 40, 45)], "partly hidden"),
        ([("person", 50, 20, 10, 30)], "not standing on the ground"),
        ([("person", 50, 110, 1, 2)], "too small or too large"),
        ([("fence", 50, 90, 100, 30)], "too small or too large"),
    ],
)
def test_groups_that_would_float_or_look_cut_are_rejected(paste, boxes, cause):
    groups, rejected = cut_groups(sketch(*boxes), paste.rules)
    assert not groups and list(rejected) == [cause]


def test_the_pieces_of_a_split_object_are_rejected(paste):
    halves = sketch(("person", 50, 105, 6, 20), ("person", 58, 105, 6, 20))
    person = Instance.of("person", Mask.union(halves.masks(), halves.size_hw))
    assert len(cut_groups(halves, paste.rules)[0]) == 2
    assert cut_groups(replace(halves, objects=[person]), paste.rules) == ([], {"partly hidden": 2})


def test_objects_that_touch_within_a_family_move_together(paste):
    rider = [("rider", 53, 80, 10, 25), ("bicycle", 53, 105, 20, 15)]  # touching the pole
    scene = sketch(POLE, ("traffic sign", 41, 51, 9, 9), *rider)  # the sign, at a corner
    groups, _ = cut_groups(scene, paste.rules)
    assert [(group.labels, group.objects) for group in groups] == [
        (("pole", "traffic sign"), 0),
        (("rider", "bicycle"), 2),
    ]


def debris(size_hw=(128, 128), frames=6):
    """Photos with one stone each, a disc at 3/4 of the height, and no semantic maps."""

    def scene(i):
        ys, xs = np.ogrid[: size_hw[0], : size_hw[1]]
        disc = np.hypot(ys - size_hw[0] * 3 // 4, xs - 30 - 10 * i) <= size_hw[0] / 16
        pixels = np.random.default_rng(i).integers(100, 160, (*size_hw, 3), np.uint8)
        pixels[disc] //= 3
        return Scene(
            size_hw, [Instance.of("stone", Mask.from_array(disc))], Photo.from_array(pixels)
        )

    return Dataset(
        [Frame(f"{i}.png", "train", partial(scene, i)) for i in range(frames)], ("stone",)
    )


def test_without_semantic_maps_objects_keep_their_row_and_find_free_space():
    before = (stones := debris())[0]
    after = CopyPaste(stones, workers=1)(before, 0)
    assert len(after.objects) > 3 and after.semantic is None
    assert np.sum([mask.array() for mask in after.masks()], axis=0).max() == 1
    for instance in after.objects:
        assert abs(instance.box_xywh[1] - before.objects[0].box_xywh[1]) <= 1
        assert instance.area == before.objects[0].area


@pytest.mark.parametrize("side", [128, 512])
def test_objects_from_another_set_are_scaled_and_lie_on_the_road(street_folder, side):
    paste = CopyPaste(roaddata.load(street_folder), objects_from=debris((side, side)), workers=1)
    assert paste.dataset.classes[-1] == paste.dataset.semantic_classes[-1] == "stone"
    after = paste(before := paste.dataset[0], 0)
    stones = after.objects[len(before.objects) :]
    assert len(stones) >= 2
    for stone in stones:
        assert stone.box_xywh[2:] == pytest.approx((33, 33), abs=1.5)
        inside = stone.shape.array()
        assert set(names_at(before, inside)) == {"road"}
        assert set(names_at(after, inside)) == {"stone"}
        # A third as bright as the ground in their own photos, and so on the road too.
        ratio = np.median(after.pixels[inside]) / before.pixels[inside].mean()
        assert ratio == pytest.approx(1 / 3, abs=0.04)


def test_nothing_is_pasted_that_the_target_could_not_label(street_folder):
    full = roaddata.load(street_folder)
    maps_only = replace(full.then(partial(Scene.edit, objects=())), classes=())
    paste = CopyPaste(full, objects_from=maps_only, workers=1)
    scenes = [paste(full[i], i) for i in range(8)]
    found = {name for s in scenes for mask in s.pasted for name in names_at(s, mask.array())}
    assert "person" in paste.bank.holding and "pole" in found and not found & set(full.classes)

    before = debris((256, 512))[0]
    after = CopyPaste(debris(), objects_from=full, workers=1)(before, 0)
    assert after.pasted and Mask.union(after.pasted, (256, 512)) == Mask.union(
        after.masks()[1:], (256, 512)
    )


def test_own_rules_choose_the_ground_and_still_spare_the_streets_objects(street_folder):
    rules = Rules(families=(("Stone",),), grounds={"STONE": ("Sidewalk",)})
    paste = CopyPaste(roaddata.load(street_folder), objects_from=debris(), rules=rules, rows=200)
    scenes = [paste.dataset[i] for i in range(8)]
    pairs = [(scene, mask.array()) for scene in scenes for mask in paste(scene, 0).pasted]
    assert len(pairs) > 15
    for scene, inside in pairs:
        lowest = np.flatnonzero(inside.any(axis=1))[-1]
        assert np.isin(names_at(scene, (lowest + 1, inside[lowest])), "sidewalk").mean() >= 0.8
        assert not CITY_KEPT.intersection(names_at(scene, inside))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "blend"}, "'matched' or 'plain'"),
        ({"group": 3}, "unknown field `group`"),
        ({"most_share": 2}, "most_share"),
        ({"favour": {"stones": 2}}, "'stones', which is not a class"),
        ({"favour": {"stone": 0}}, "weight"),
        ({"families": [["stone"], ["Stone"]]}, "twice"),
        ({"most_share": 0.001}, r"nothing to paste \(too small or too large: 6\)"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(RoadDataError, match=message):
        CopyPaste(debris(), workers=1, **options)
