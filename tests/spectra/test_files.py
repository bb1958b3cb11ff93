import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import roaddata
from roaddata import Dataset, Frame, Instance, Mask, RoadDataError, Scene
from roaddata.core import parallel
from roaddata.report import spectrum_picture
from roaddata.spectra import distance_spectra, read_spectra, save_spectra, scene_spectra

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "spectra_v1.npz"


@pytest.fixture(scope="module")
def written(run, street_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("spectra") / "out"
    return out, run.json("spectra", street_folder, out, "--preview", "--workers", 1)


def assert_files_match_labels(out, source):
    """NumPy alone opens each file, and finds the spectra of the source's own id map."""
    files = sorted(out.rglob("*.npz"))
    for path in files:
        name = path.relative_to(out).as_posix().replace("leftImg8bit.npz", "gtFine_instanceIds.png")
        ids = np.asarray(Image.open(source / "gtFine" / name))
        things = np.isin(ids // 1000, (24, 25, 26, 27, 28, 31, 32, 33))
        stuff = np.isin(ids, (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23))
        expected = distance_spectra(ids * things)
        with np.load(path) as arrays:
            assert arrays["version"] == 1 and arrays["nearest"].dtype == np.int16
            assert np.array_equal(arrays["nearest"], expected.nearest)
            assert np.array_equal(arrays["farthest"], expected.farthest)
            assert np.array_equal(np.sign(arrays["ids"]), things * 2 + stuff - 1)
        assert np.array_equal(read_spectra(path).normalised(), expected.normalised())
    return files


def test_files_are_lossless(written, street_folder):
    out, summary = written
    files = assert_files_match_labels(out, street_folder)
    assert summary["splits"] == {"train": 8, "val": 4} and len(files) == 12
    assert summary["bytes"] == sum(path.stat().st_size for path in files)
    assert summary["objects"] == sum(len(read_spectra(path).labels) for path in files)


def test_real_files_are_lossless_and_small(run, real, tmp_path):
    summary = run.json("spectra", real / "cityscapes", tmp_path / "out", "--workers", 1)
    assert len(assert_files_match_labels(tmp_path / "out", real / "cityscapes")) == 17
    assert summary["bytes"] / 17 < 400_000
    assert summary["notes"] == {"frames without ground truth, left out": 1}


def test_bytes_do_not_depend_on_the_workers(run, written, street_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "_WORTH_A_POOL_SECONDS", 0)
    run("spectra", street_folder, tmp_path / "out", "--workers", 2)
    for path in written[0].rglob("*.npz"):
        assert (tmp_path / "out" / path.relative_to(written[0])).read_bytes() == path.read_bytes()


def test_each_members_own_header_agrees_with_the_archives_directory(written):
    """Python reads only the directory, but other programs stream the members."""
    data = min(written[0].rglob("*.npz")).read_bytes()
    for member in zipfile.ZipFile(io.BytesIO(data)).infolist():
        assert data[member.header_offset :].startswith(member.FileHeader())


def test_a_version_1_file_opens():
    spectra = read_spectra(VERSION_1)
    assert spectra.labels == ["car", "person"] and spectra.ids[7, :5].tolist() == [-1] * 4 + [0]
    assert spectra.nearest[:, 3, 4].tolist() == [0, -2]
    assert spectra.farthest[:, 3, 10].tolist() == [7, -1]
    assert spectra.instances.boxes_xywh.tolist() == [[1, 1, 7, 5], [9, 2, 9, 3]]
    assert spectra.normalised()[:2, 3, 10] == pytest.approx([7 / 9, -1 / 3])
    assert spectra.weights()[[3, 7], [4, 0]] == pytest.approx([35**-0.5, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*upgrade roaddata"),
        ({"ids": np.ones((30, 30), int)}, "ids must be"),
        ({"labels": np.array([{}])}, "allow_pickle"),
    ],
)
def test_other_contents_get_a_clear_message(tmp_path, change, message):
    with np.load(VERSION_1) as arrays:
        np.savez(tmp_path / "other.npz", **dict(arrays) | change)
    with pytest.raises(RoadDataError, match=f"other.npz: .*{message}"):
        read_spectra(tmp_path / "other.npz")


def test_a_cut_or_missing_file_is_named(tmp_path):
    (tmp_path / "cut.npz").write_bytes(VERSION_1.read_bytes()[:500])
    for name in ("cut.npz", "missing.npz"):
        with pytest.raises(RoadDataError, match=name):
            read_spectra(tmp_path / name)


def block(label, x, width, **details):
    return Instance.of(label, Mask.from_array(np.ones((4, width)), (4, 12), (x, 0)), **details)


def test_only_visible_pixels_count_and_unknown_ones_are_marked():
    box = Instance("car", None, (7, 0, 3, 4), 12)
    objects = [block("hidden", 4, 1), block("car", 0, 5), block("bus", 3, 5), box]
    spectra = scene_spectra(Scene((4, 12), [*objects, block("car", 11, 1, crowd=True)]))
    assert spectra.ids[0].tolist() == [1, 1, 1, 2, 2, 2, 2, 2, -1, -1, 0, -1]
    assert spectra.labels == ["car", "bus"] and spectra.farthest[:, 0, 0].tolist() == [2, 3]


def test_many_objects_empty_frames_and_unsafe_names(tmp_path):
    specks = [Mask.from_array(np.ones((1, 1)), (1, 128), (x, 0)) for x in range(128)]
    full = Scene((1, 128), [Instance.of("石", mask) for mask in specks])
    frames = [
        Frame("../../a.jpg", "train", lambda: full),
        Frame("a.png", "train", lambda: Scene((2, 2))),
    ]
    save_spectra(Dataset(frames, ("石",)), tmp_path / "out", workers=1)
    many, empty = (read_spectra(tmp_path / "out/train" / name) for name in ("a.npz", "a-2.npz"))
    assert many.ids[0].tolist() == list(range(1, 129)) and many.labels == ["石"] * 128
    assert empty.labels == [] and not empty.normalised().any()


def test_a_set_without_masks_is_refused(tmp_path):
    scene = Scene((4, 4), [Instance("car", None, (0, 0, 2, 2), 4)])
    with pytest.raises(RoadDataError, match="no object masks"):
        save_spectra(Dataset([Frame("a.png", "train", lambda: scene)], ("car",)), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_bad_files_and_a_used_output(run, written, street_folder, tmp_path):
    source, out = shutil.copytree(street_folder, tmp_path / "source"), tmp_path / "out"
    (broken := min(source.rglob("*instanceIds.png"))).write_bytes(b"not a PNG")
    max(source.rglob("*leftImg8bit.png")).write_bytes(b"nor is this")
    assert broken.name in run.error("spectra", source, out) and not out.exists()
    assert broken.name in run("spectra", source, out, "--skip-bad", "--preview").stdout
    assert len(list(out.rglob("*.npz"))) == 11
    assert "--overwrite" in run.error("spectra", source, out)


def test_hue_is_direction_and_brightness_length():
    turn = np.radians([0, 120, 240, 0, 0])
    field = np.array([[np.cos(turn)], [np.sin(turn)]]) * [1, 1, 3, 0.5, 0]
    expected = [[255, 0, 0], [0, 255, 0], [0, 0, 255], [128, 0, 0], [0, 0, 0]]
    np.testing.assert_allclose(spectrum_picture(field)[0], expected, atol=2)


def test_previews_show_both_spectra_under_the_photo(written, street_folder):
    scene = roaddata.load(street_folder)[0]
    preview = np.asarray(Image.open(min((written[0] / "preview").iterdir()))).astype(int)
    fields = scene_spectra(scene).normalised()
    expected = np.hstack((spectrum_picture(fields[2:4], 0.5), spectrum_picture(fields[:2])))
    assert abs(preview[256:] - expected).mean() < expected.mean() / 3
    assert abs(preview[:256, :512] - scene.pixels).mean() < 4
