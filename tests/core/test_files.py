"""Photos, label images, names and class spellings."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from roaddata.core.classes import nearly_equal, usual_spellings
from roaddata.core.errors import BadFile
from roaddata.core.images import Photo, pack_colours, read_colours, read_labels
from roaddata.core.names import safe_name
from roaddata.core.png import check_chunks, label_png
from roaddata.core.sequences import sequence_of
from tests.converters.files import SIZE, encoded, picture, put


def test_16_bit_labels_keep_both_bytes(tmp_path):
    ids = np.array([[26, 26000], [26001, 65535]], np.uint16)
    assert (read_labels(put(tmp_path / "theirs.png", ids)) == ids).all()


@pytest.mark.parametrize("size_hw", [(1, 1), (1, 63), (32, 1), (7, 9), (300, 500)])
@pytest.mark.parametrize("kind", ["L", "I;16", "RGB", "P"])
def test_label_pngs_open_alike_in_pillow_and_opencv(size_hw, kind):
    rng, dtype = np.random.default_rng(0), np.uint16 if kind == "I;16" else np.uint8
    shape = (*size_hw, 3) if kind == "RGB" else size_hw
    values = rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)[::-1]
    palette = rng.integers(0, 256, (256, 3), np.uint8) if kind == "P" else None
    check_chunks(data := label_png(values, palette))
    image = Image.open(io.BytesIO(data))
    assert image.mode == kind and np.array_equal(image, values)
    theirs = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    theirs = theirs[..., ::-1] if theirs.ndim == 3 else theirs
    assert np.array_equal(theirs, values if palette is None else palette[values])


def test_a_palette_gives_indices_or_colours_as_asked(tmp_path):
    image = Image.fromarray(np.array([[1, 15, 255]], np.uint8))
    image.putpalette(bytes(range(256)) * 3)
    path = put(tmp_path / "a.png", image)
    assert read_labels(path).tolist() == [[1, 15, 255]]
    assert pack_colours(read_colours(path))[0, 0] == 3 + 256 * 4 + 65536 * 5


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_transparent_colour_changes_no_value(tmp_path, mode):
    image, path = Image.fromarray(picture()).convert(mode), tmp_path / "a.png"
    image.save(path, transparency=0 if mode == "L" else (0, 0, 0))
    assert (read_labels(path) == np.array(image)).all()
    assert (read_colours(path) == np.array(image.convert("RGB"))).all()
    assert (Photo(path).pixels == np.array(image.convert("RGB"))).all()


def test_a_jpeg_is_never_taken_as_labels(tmp_path):
    with pytest.raises(BadFile, match="JPEG cannot hold exact labels"):
        read_labels(put(tmp_path / "a.jpg", picture()))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_upright_as_pillow_turns_them(tmp_path, orientation):
    path = put(tmp_path / "a.jpg", encoded(picture(), "jpeg", orientation))
    upright = np.array(ImageOps.exif_transpose(Image.open(path)))
    photo = Photo(path)
    assert photo.header.size_hw == upright.shape[:2]
    assert np.abs(photo.pixels - upright.astype(int)).max() <= 2


@pytest.mark.parametrize("format", ["png", "jpeg", "bmp", "webp"])
@pytest.mark.parametrize("use", [lambda photo: photo.pixels, lambda photo: photo.verify(SIZE)])
def test_a_cut_photo_is_a_bad_file(tmp_path, format, use):
    data = encoded(picture(), format)
    with pytest.raises(BadFile, match="cut"):
        use(Photo(put(tmp_path / f"cut.{format}", data[: len(data) * 3 // 4])))


@pytest.mark.parametrize(
    ("name", "safe"),
    [
        ("ulm/é 1.jpg", "ulm/é 1.jpg"),
        ("..\\..\\a.jpg", "a.jpg"),
        ("/etc/a.jpg", "a.jpg"),
        ("C:\\photos\\a.jpg", "a.jpg"),
        ("a/..", "_."),
        ("a?.jpg", "a_.jpg"),
    ],
)
def test_safe_names(name, safe):
    assert safe_name(name) == safe


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("0016E5_07959.png", ("0016E5_", 7959)),
        ("Seq05VD_f02610.jpg", ("Seq05VD_f", 2610)),
        ("ulm/ulm_000001_000294_leftImg8bit.png", ("ulm/ulm_000001_", 294)),
        ("gate_f000050-paste1.png", ("gate_f", 50)),
        ("north/0012.JPG", ("north/", 12)),
        ("road_mp4-17_jpg.rf.49882cdb272111f43a6656b1494a4918.jpg", ("road_mp4-", 17)),
        ("000032.jpg", None),
        ("IMG_0412.jpg", None),
        ("harbour.jpg", None),
    ],
)
def test_a_frames_place_in_its_video(name, found):
    assert sequence_of(name) == found


def test_the_commonest_spelling_wins():
    names = ["Box", "Box", "box ", "\uff42\uff4f\uff58"]  # the last is typed full-width
    assert usual_spellings(names) == dict.fromkeys(names, "Box")


def test_slips_are_told_from_other_words():
    assert all(nearly_equal("stone", slip) for slip in ("stones", "stnoe", "ston", "st one"))
    assert not any(map(nearly_equal, ("car", "class1", "box"), ("cat", "class2", "dust")))


def test_a_png_is_refused_wherever_pillow_finds_it_damaged(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 5, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    whole = path.read_bytes()
    for at in range(len(whole)):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            try:
                Image.open(io.BytesIO(data)).verify()
            except (OSError, SyntaxError, ValueError):
                with pytest.raises(BadFile):
                    Photo(path, data).verify((6, 5))
            else:
                Photo(path, data).verify((6, 5))
