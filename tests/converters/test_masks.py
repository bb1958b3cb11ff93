import numpy as np
import pytest
from PIL import Image

import roaddata
from tests.converters.files import block, cityscapes, key, objects, picture, put

A, B = block(10, 10, 20, 20).astype(np.uint8), block(30, 30, 40, 40).astype(np.uint8)


def areas(dataset):
    values = dataset[0].semantic.indices(dataset.semantic_classes)
    return {name: int((values == i).sum()) for i, name in enumerate(dataset.semantic_classes)}


@pytest.mark.parametrize(
    ("photo", "mask", "split"),
    [
        ("images/a.jpg", "masks/a.png", "train"),
        ("images/val/a.png", "annotations/val/a.png", "val"),
        ("valid/img/a.JPG", "valid/labels/a_label.PNG", "val"),
        ("test/a.jpg", "test/a_mask.png", "test"),
        ("images/a.png", "images/a_mask.png", "train"),
        ("a.jpg", "a.png", "train"),
    ],
)
def test_the_usual_layouts(tmp_path, photo, mask, split):
    put(tmp_path / photo, picture())
    put(tmp_path / mask, A + 2 * B)
    put(tmp_path / "classes.txt", "_background_\nstone\nbox\n")
    dataset = roaddata.load(tmp_path)
    assert (dataset.format, dataset.splits, len(dataset)) == ("masks", (split,), 1)
    assert areas(dataset) == {"background": 2872, "stone": 100, "box": 100}
    assert dataset[0].photo.path == tmp_path / photo


@pytest.mark.parametrize(
    ("values", "listing", "name"),
    [
        (A * 255, {}, "object"),
        (A.astype(bool), {}, "class_1"),
        (A * 255, {"classes.txt": "crack"}, "crack"),
        (A * 3, {}, "class_3"),
        (A[..., None] * np.uint8([255, 0, 16]), {}, "#ff0010"),
        (
            A[..., None] * np.uint8([255, 0, 16]),
            {"labelmap.txt": "#\nbackground:0,0,0::\nb:255,0,16::"},
            "b",
        ),
    ],
)
def test_values_and_colours_get_names(tmp_path, values, listing, name):
    for path, content in {"images/a.jpg": picture(), "masks/a.png": values, **listing}.items():
        put(tmp_path / path, content)
    assert areas(roaddata.load(tmp_path)) == {"background": 2972, name: 100}


def test_a_value_that_the_list_does_not_name_is_an_error(run, tmp_path):
    put(tmp_path / "in/images/a.jpg", picture())
    put(tmp_path / "in/masks/a.png", A + 2 * B)
    put(tmp_path / "in/classes.txt", "stone\nbox\n")
    assert "a.png: value 2 has no name" in run.error(
        "convert", "masks", tmp_path / "in", tmp_path / "o"
    )


def test_instance_maps_take_their_classes_from_the_class_map_if_there_is_one(tmp_path):
    put(tmp_path / "images/a.jpg", picture())
    put(tmp_path / "masks/a.png", A * np.uint16(300) + B)
    found = roaddata.load(tmp_path, instance_masks=True)
    assert objects(found[0]) == [key("object", B), key("object", A)]
    (tmp_path / "masks").rename(tmp_path / "instances")
    put(tmp_path / "semantic/a.png", A + 3 * B)
    put(tmp_path / "classes.txt", "road\nstone\nsky\nbox\n")
    dataset = roaddata.load(tmp_path)
    assert (dataset.classes, objects(dataset[0])) == (
        ("stone", "box"),
        [key("box", B), key("stone", A)],
    )


def test_a_mask_of_another_size_or_without_a_photo_is_an_error(run, tmp_path):
    put(tmp_path / "in/images/a.jpg", picture())
    put(tmp_path / "in/masks/a.png", A[:40])
    put(tmp_path / "in/masks/b.png", A)
    error = run.error("convert", "masks", tmp_path / "in", tmp_path / "out")
    assert "a.png: the image is 64x40" in error
    assert "b.png: no photo" in error


def test_our_pictures_for_people_are_not_frames(run, tmp_path):
    source = cityscapes(tmp_path / "in", A * np.uint16(26000))
    run("convert", "cityscapes", source, tmp_path / "out", "--to", "masks")
    put(tmp_path / "out/overlays/a.jpg", picture())
    assert len(roaddata.load(tmp_path / "out")) == 1


def test_cityscapes_is_written_as_train_ids(run, tmp_path):
    source = cityscapes(tmp_path / "in", np.select([A > 0, B > 0], [26000, 1], 7))
    run("convert", "cityscapes", source, tmp_path / "out", "--to", "masks")
    (path,) = (tmp_path / "out/semantic").rglob("*.png")
    assert (np.array(Image.open(path)) == 13 * A + 255 * B).all()
