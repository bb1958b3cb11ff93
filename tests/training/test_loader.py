from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pytest
import torch

import roaddata
from roaddata import Dataset, Frame
from roaddata.augment.geometry import Silhouette, View
from roaddata.core.images import Photo
from roaddata.core.runs import Mask
from roaddata.training.planning import Setup
from tests.models.scenes import block, disc, scene_of
from tests.tiny import TINY


def batches(model, data, **changes):
    return Setup.of(model, data, "light", None, TINY[model] | changes, workers=1).batches(1)


def tensors(batch):
    found = []
    batch.apply(found.append)
    return found


def spots(count=6, radius=6):
    """Black frames with one white disc each."""

    def scene(i):
        mask = disc((128, 192), 15 + 30 * i, 110 - 18 * i, radius)
        photo = Photo.from_array(np.repeat(mask[..., None], 3, 2).astype(np.uint8) * 255)
        return replace(scene_of(mask.shape, [mask]), photo=photo)

    return Dataset([Frame(f"{i}.png", "train", partial(scene, i)) for i in range(count)], ("car",))


@pytest.mark.parametrize("seed", range(8))
def test_coverage_is_the_mean_of_the_flipped_and_cropped_mask(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random((40, 60)) < 0.4
    view = View.draw(mask.shape, (80, 120), (48, 64), rng)
    (y, x), large = view.origin_yx, np.kron(mask, np.ones((2, 2)))
    seen = (large[:, ::-1] if view.flip else large)[y : y + 48, x : x + 64]
    canvas = np.zeros((12, 16), np.uint8)
    Silhouette(Mask.from_array(mask), view).draw_on(canvas, 4)
    np.testing.assert_allclose(canvas, 255 * seen.reshape(12, 4, 16, 4).mean((1, 3)), atol=0.51)
    np.testing.assert_array_equal(view.labels(mask), seen)


@pytest.mark.parametrize("tiled", [0, 1])
def test_masks_and_boxes_lie_on_their_pixels(tiled):
    source = batches("solov2", spots(), short_side=128, long_side=192, tiled=tiled)
    for step in range(6):
        batch = source[step]
        for image, targets in zip(batch.images, batch.targets, strict=True):
            assert len(targets.labels) == 4 if tiled else len(targets.labels) <= 1
            white = torch.nn.functional.avg_pool2d(image[:1].float(), 4)[0] > 200
            assert (targets.masks.sum(0) + targets.ignore)[white].gt(150).all()
            for mask, (x0, y0, x1, y1) in zip(targets.masks, targets.boxes_xyxy, strict=True):
                assert image[0, int(y0 + y1) // 2, int(x0 + x1) // 2] > 100
                assert mask[int(y0 + y1) // 8, int(x0 + x1) // 8] > 0


def test_frames_with_large_objects_are_never_tiled():
    source = batches("solov2", spots(radius=40), short_side=128, long_side=192, tiled=1)
    assert max(len(targets.labels) for step in range(6) for targets in source[step].targets) == 1


def test_an_epoch_shows_each_frame_once(street_folder):
    source = batches("solov2", street_folder)
    epochs = [[f.name for s in range(e, e + 4) for f in source.frames_at(s)] for e in (0, 4)]
    assert epochs[0] != epochs[1]
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(f.name for f in source.frames)


def test_batches_do_not_depend_on_the_workers(street_folder):
    source = batches("spectranet", street_folder, copypaste="matched")
    alone, shared = (list(source.stream(range(3), n, torch.device("cpu"))) for n in (0, 2))
    torch.testing.assert_close(list(map(tensors, alone)), list(map(tensors, shared)))


def test_pasting_changes_only_what_it_pastes(street_folder):
    size = {"short_side": 256, "long_side": 512, "gamma": 1, "loss_stride": 1}
    none, plain, matched = (
        batches("dualpath", street_folder, copypaste=mode, **size)
        for mode in ("none", "plain", "matched")
    )
    changed = []
    for step in range(6):
        torch.testing.assert_close(tensors(plain[step])[1:], tensors(matched[step])[1:])
        changed += (none[step].images != plain[step].images).float().mean((1, 2, 3)).tolist()
    assert min(changed) == 0 < max(changed) < 0.2


def test_a_smaller_fraction_lies_within_a_larger_and_alone_feeds_the_bank(street_folder):
    small, large = (batches("dualpath", street_folder, fraction=f) for f in (0.25, 0.5))
    assert (len(small.frames), len(large.frames)) == (2, 4)
    assert {f.name for f in small.frames} < {f.name for f in large.frames}
    pasting = batches("dualpath", street_folder, fraction=0.5, copypaste="plain")
    photos = {str(frame.load().photo.path) for frame in large.frames}
    assert {group.source for group in pasting.paste.bank.groups} <= photos


def test_semantic_labels_are_never_interpolated():
    scene = partial(scene_of, (100, 150), [block((100, 150), 20, 40, 90, 70)], ["bus"])
    names = ("road", "car", "sky", "bus")
    data = Dataset([Frame("a.png", "train", scene)], ("bus",), names, dict(enumerate(names)))
    source = batches("dualpath", data, scale=(0.6, 1.9))
    seen = torch.cat([t.semantic.flatten() for step in range(5) for t in source[step].targets])
    assert seen.unique().tolist() == [0, 2, 3, 255]


def test_spectra_are_those_of_the_flipped_and_scaled_objects(street_folder):
    source, checked = batches("spectranet", street_folder, short_side=256, long_side=512), 0
    for targets in (targets for step in range(3) for targets in source[step].targets):
        ids = targets.segments.numpy()
        assert not targets.spectra[:, targets.segments < 19].any()
        for value in np.unique(ids[ids >= 19]):
            ys, xs = np.nonzero(ids == value)
            size_wh = np.array([[np.ptp(xs) + 1], [np.ptp(ys) + 1]])
            planes, outside = (
                targets.spectra[:, ys, xs].numpy(),
                np.pad(ids != value, 1, constant_values=1),
            )
            np.testing.assert_allclose(2 ** (12 * planes[4:6, :1]), 4 * size_wh, rtol=1e-4)
            for field in (planes[0:2], planes[2:4]):
                x, y = np.rint(field * size_wh).astype(int) + np.array([xs, ys]) + 1
                on_edge = (
                    outside[y - 1, x] | outside[y + 1, x] | outside[y, x - 1] | outside[y, x + 1]
                )
                assert on_edge.all()
                assert not outside[y, x].any()
            checked += 1
    assert checked > 10


def test_a_box_without_a_mask_is_ignored():
    def boxed(scene):
        bare = msgspec.structs.replace(scene.objects[0], shape=None, box_xywh=(0, 0, 64, 64))
        return scene.edit(objects=[*scene.objects, bare])

    targets = batches("solov2", spots().then(boxed), scale=(1, 1), tiled=0)[0].targets[0]
    assert len(targets.labels) == 1
    assert targets.ignore.sum() == 255 * 8 * 8


def test_bad_photos_are_all_listed_before_training(street_coco, tmp_path):
    roaddata.save(roaddata.load(street_coco), tmp_path / "data", images="copy")
    first, second, *_ = sorted((tmp_path / "data/images/train").rglob("*.png"))
    first.write_bytes(first.read_bytes()[:999])
    second.unlink()
    with pytest.raises(roaddata.RoadDataError, match=f"(?s){first.name}.*{second.name}"):
        batches("solov2", tmp_path / "data")


@pytest.mark.parametrize(("gigabytes", "kept"), [(0.002, 3), (1, 8)])
def test_cached_frames_give_the_same_batches_within_their_bound(street_folder, gigabytes, kept):
    changes = TINY["spectranet"] | {"copypaste": "matched"}
    setup = Setup.of("spectranet", street_folder, "light", None, changes)
    plain, cached = setup.batches(cache=0), setup.batches(cache=gigabytes)
    assert (len(plain.scenes.decoded), len(cached.scenes.decoded)) == (0, kept)
    assert cached.scenes.decoded.nbytes <= gigabytes * 1e9
    for step, batch in enumerate(cached.stream(range(4), 2, torch.device("cpu"))):
        assert torch.equal(batch.images, plain[step].images)
        for own, theirs in zip(batch.targets, plain[step].targets, strict=True):
            torch.testing.assert_close(vars(own), vars(theirs), rtol=0, atol=0)
