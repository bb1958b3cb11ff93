import json
import shutil

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import roaddata
from roaddata import Instance, Mask, Predictor, Scene
from roaddata.core.images import LabelMap
from roaddata.core.video import Video
from roaddata.training.pixels import paste_mask, winners
from roaddata.training.prelabels import editable
from roaddata.training.tiles import joined, tile_windows
from tests.models.scenes import block, disc, iou

FAMILIES = ["soloa", "debrismask", "maskrcnn", "spectranet", "dualpath"]


@pytest.fixture(scope="module")
def photos(street_folder):
    return street_folder / "leftImg8bit/val"


@pytest.fixture(scope="module")
def pixels(street_folder):
    return [frame.load().pixels for frame in roaddata.load(street_folder).split("val").frames]


@pytest.mark.parametrize("seed", range(5))
def test_coarse_maps_are_stretched_as_torch_stretches_them(seed):
    rng = np.random.default_rng(seed)
    smooth = F.interpolate(torch.tensor(rng.normal(size=(1, 5, 4, 5))), (12, 17), mode="bicubic")
    extent_hw = rng.integers(8, 150, 2)
    height, width = extent_hw - rng.integers(0, 4, 2)
    full = F.interpolate(smooth, extent_hw.tolist(), mode="bilinear")[0, :, :height, :width].numpy()
    assert (winners(smooth[0], extent_hw, (height, width)) != full.argmax(0)).sum() <= 1
    extent = np.array([0, 0, *extent_hw[::-1]])
    mask = paste_mask(smooth[0, 0].float().numpy(), extent, (int(height), int(width))).array()
    assert np.abs(full[0] - 0.5)[mask != (full[0] > 0.5)].max(initial=0) < 0.02


def assert_alike(first, second):
    assert [o.label for o in first.objects[:3]] == [o.label for o in second.objects[:3]]
    for a, b in zip(first.objects[:3], second.objects, strict=False):
        assert a.score == pytest.approx(b.score, abs=1e-4)
        assert iou(a.shape.array(), b.shape.array()) > 0.99
    if first.semantic:
        assert (first.semantic.values == second.semantic.values).mean() > 0.9999


@pytest.mark.parametrize("model", FAMILIES)
def test_results_do_not_depend_on_the_batch(trained, pixels, model):
    mixed = [pixels[0], pixels[1][:, :500], pixels[2], pixels[3][:, :200], pixels[3]]
    alone, together = ([*Predictor(trained(model), batch_size=n).stream(mixed)] for n in (1, 4))
    assert any(scene.objects or scene.semantic for scene in together[:3])  # these share a batch
    for pair in zip(alone, together, strict=True):
        assert_alike(*pair)


def test_a_photo_is_predicted_upright(trained, pixels, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels[0])).save(tmp_path / "turned.png", exif=exif)
    predictor = Predictor(trained("dualpath"))
    assert_alike(predictor(tmp_path / "turned.png"), predictor(pixels[0]))


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize("size_hw", [(1, 1), (3, 700)])
def test_any_size_is_predicted(trained, model, size_hw):
    scene = Predictor(trained(model))(np.zeros((*size_hw, 3), np.uint8))
    assert scene.size_hw == size_hw
    assert not scene.semantic or scene.semantic.values.shape == size_hw


@pytest.mark.parametrize(
    ("model", "to", "keys"),
    [
        ("soloa", "coco", ["mask_ap", "box_ap", "mask_ar", "detection_rate"]),
        ("debrismask", "coco", ["mask_ap", "box_ap", "box_ar", "detection_rate"]),
        ("spectranet", "coco", ["mask_ap", "box_ap", "miou"]),
        ("spectranet", "coco-panoptic", ["pq", "sq"]),
        ("dualpath", "masks", ["miou"]),
    ],
)
def test_written_labels_score_as_the_run_does(
    run, trained, street_folder, photos, tmp_path, model, to, keys
):
    run("predict", trained(model), photos, tmp_path, "--to", to)
    direct, written = (run.json("eval", path, street_folder) for path in (trained(model), tmp_path))
    assert [written[key] for key in keys] == pytest.approx([direct[key] for key in keys])
    assert any(direct[key] for key in keys)
    assert len(list((tmp_path / "overlays").rglob("*.jpg"))) == 4


@pytest.mark.parametrize("to", ["labelme", "yolo", "voc", "cityscapes", "masks"])
def test_every_format_reads_back(run, trained, photos, tmp_path, to):
    arguments = [trained("debrismask"), photos, tmp_path, "--to", to, "--threshold=0.2"]
    summary = run.json("predict", *arguments, "--max-detections=3")
    dataset = roaddata.load(tmp_path)
    assert (dataset.format, len(dataset)) == (to, 4)
    assert sum(len(frame.load().objects) for frame in dataset.frames) == summary["objects"] > 0


def test_outlines_for_labelme_are_few_points_and_still_fit():
    size = (300, 400)
    round_one = disc(size, 100, 120, 70) & ~disc(size, 100, 120, 2) | block(size, 390, 5, 392, 7)
    masks = [round_one, block(size, 250, 200, 256, 230)]
    values = np.where(block(size, 0, 0, 400, 90), 1, 0).astype(np.uint8)
    objects = [Instance.of("car", Mask.from_array(mask)) for mask in masks]
    scene = Scene(size, objects, semantic=LabelMap.from_array(values, {0: "road", 1: "sky"}))
    simple = editable(scene, ["car"])
    assert [o.label for o in simple.objects] == ["road", "sky", "car", "car"]
    for instance, mask in zip(simple.objects, [values == 0, values == 1, *masks], strict=True):
        assert sum(map(len, instance.shape.parts)) <= 2 * 20
        assert iou(instance.mask(size).array(), mask) > 0.95


def test_tiles_give_each_object_once_and_whole():
    size, rng = (500, 900), np.random.default_rng(0)
    places = [
        (x + rng.uniform(0, 20), y + rng.uniform(0, 20))
        for x in range(15, 880, 55)
        for y in (15, 150, 215)
    ]
    masks = [disc(size, x, y, 12) for x, y in places] + [block(size, 100, 300, 700, 480)]
    values = rng.integers(0, 3, size, np.uint8)

    def seen(window, least):
        """What a perfect model finds, cut pieces included."""
        pieces = [Mask.from_array(m[window]) for m in masks if m[window].sum() >= least]
        objects = [Instance.of("car", piece, score=rng.random()) for piece in pieces]
        return Scene(
            values[window].shape, objects, semantic=LabelMap.from_array(values[window], {})
        )

    windows = tile_windows(size, 128, 256)
    scene = joined(seen(np.s_[:, :], 1000), [seen(window, 1) for window in windows], windows)
    expected = [Instance.of("car", Mask.from_array(mask)) for mask in masks]
    found, wanted = (
        [(o.shape.counts, o.box_xywh) for o in own] for own in (scene.objects, expected)
    )
    assert sorted(found) == sorted(wanted)
    np.testing.assert_array_equal(scene.semantic.values, values)


@pytest.mark.parametrize("model", ["debrismask", "spectranet"])
def test_a_tiled_photo_is_seen_at_its_own_scale(trained, pixels, model):
    small = cv2.resize(pixels[0], (192, 96), interpolation=cv2.INTER_AREA)
    predictor = Predictor(trained(model), tile=True, max_detections=20)
    alone, large = predictor(small), predictor(np.tile(small, (2, 2, 1)))
    corner = {o.shape.array().tobytes() for o in alone.objects}
    assert corner & {o.shape.array()[:96, :192].tobytes() for o in large.objects}
    assert bool(large.panoptic) == (model == "spectranet")


def test_a_video_gives_a_video_and_its_labelled_frames(run, trained, pixels, tmp_path):
    film = cv2.VideoWriter(
        str(tmp_path / "road.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 12, (512, 256)
    )
    for frame in pixels * 2:
        film.write(frame[..., ::-1].copy())
    film.release()
    run("predict", trained("dualpath"), tmp_path / "road.avi", tmp_path / "out", "--to=labelme")
    marked = Video(tmp_path / "out/overlays/road.mp4")
    assert (len(list(marked)), marked.fps, marked.size_hw) == (8, 12, (256, 512))
    files = sorted((tmp_path / "out").rglob("road_*.json"))
    assert len(files) == 8
    assert "road" in {shape["label"] for shape in json.loads(files[0].read_bytes())["shapes"]}
    assert np.abs(roaddata.load(tmp_path / "out")[1].pixels.astype(int) - pixels[1]).mean() < 6


def test_bad_photos_are_listed_and_clashing_names_kept_apart(run, trained, photos, tmp_path):
    source, out = tmp_path / "photos", tmp_path / "out"
    source.mkdir()
    for name in ("a.png", "cut.png"):
        shutil.copy(next(photos.rglob("*.png")), source / name)
    Image.open(source / "a.png").save(source / "a.JPG")
    (source / "cut.png").write_bytes((source / "a.png").read_bytes()[:5000])
    (source / "text.jpg").write_text("not a photo")
    message = run.error("predict", trained("soloa"), source, out)
    assert "cut.png" in message and "text.jpg" in message
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]
    summary = run.json("predict", trained("soloa"), source, out, "--skip-bad")
    assert (summary["frames"], len(summary["skipped"])) == (2, 2)
    assert len(list((out / "overlays").iterdir())) == 2


def test_a_broken_or_newer_checkpoint_is_named(run, trained, photos, tmp_path):
    whole = (trained("soloa") / "weights.safetensors").read_bytes()
    for data, cause in [
        (whole[: len(whole) // 2], "not a whole safetensors file"),
        (whole.replace(rb"\"version\":1", rb"\"version\":2"), "format version 2"),
    ]:
        (tmp_path / "weights.safetensors").write_bytes(data)
        assert cause in run.error(
            "predict", tmp_path / "weights.safetensors", photos, tmp_path / "out"
        )


def test_a_format_that_cannot_hold_the_classes_is_refused_first(
    run, trained, photos, tmp_path, monkeypatch
):
    folder = trained("dualpath")
    monkeypatch.delattr(Predictor, "stream")
    assert "only semantic maps" in run.error("predict", folder, photos, tmp_path / "a", "--to=yolo")


def test_a_run_says_when_frames_have_more_objects_than_it_predicts(trained, street_folder):
    scores = roaddata.evaluate(trained("soloa"), street_folder, max_detections=1)
    assert any("than the 1 that a run predicts" in note for note in scores["notes"])


@pytest.mark.parametrize("model", ["soloa", "debrismask"])
def test_a_least_score_only_leaves_out_the_objects_below_it(trained, pixels, model):
    everything = Predictor(trained(model))(pixels[0]).objects
    least = (everything[2].score + everything[3].score) / 2
    sure = Predictor(trained(model), least_score=least)(pixels[0]).objects
    assert [o.shape for o in sure] == [o.shape for o in everything[:3]]
    assert [o.score for o in sure] == pytest.approx([o.score for o in everything[:3]], rel=1e-4)
