"""Small label files, written without the code under test, and answers worked out without it."""

import base64
import io
import json

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

import roaddata
from roaddata.core.images import Photo

SIZE = HEIGHT, WIDTH = 48, 64
SQUARE = [[10, 10], [20, 10], [20, 20], [10, 20]]


def put(path, content):
    """Bytes as they are, text as UTF-8, an array or picture as an image, anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = Image.fromarray(content)
    if isinstance(content, Image.Image):
        content.save(path, **({"quality": 92} if path.suffix.lower() == ".jpg" else {}))
    elif isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    else:
        path.write_bytes(json.dumps(content, ensure_ascii=False, indent=1).encode())
    return path


def read(path):
    return json.loads(path.read_bytes())


def picture(seed=0, size=SIZE):
    """Smooth colours, unlike those of any other seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC))


def encoded(pixels, format="png", orientation=None):
    buffer, exif = io.BytesIO(), Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    Image.fromarray(pixels).save(buffer, format, exif=exif)
    return buffer.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


def block(x0, y0, x1, y1, size=SIZE):
    mask = np.zeros(size, bool)
    mask[y0:y1, x0:x1] = True
    return mask


def drawn(*rings, size=SIZE):
    """What pycocotools makes of polygons."""
    parts = [np.ravel(ring).astype(float).tolist() for ring in rings]
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(parts, *size))).astype(bool)


def rle(mask):
    counts = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    return {"size": list(mask.shape), "counts": counts}


def key(label, mask, crowd=False):
    """Equal for objects with the same class and pixels."""
    return label, rle(mask)["counts"], crowd


def objects(scene):
    return [(o.label, o.mask(scene.size_hw).counts, o.crowd) for o in scene.objects]


def scene_of(*found, seed=0, size=SIZE, **rest):
    """A scene of (label, mask) or (label, mask, crowd)."""
    instances = [
        roaddata.Instance.of(label, roaddata.Mask(size, rle(mask)["counts"]), crowd=any(crowd))
        for label, mask, *crowd in found
    ]
    return roaddata.Scene(size, instances, Photo.from_array(picture(seed, size)), **rest)


def dataset_of(*scenes, classes=("car", "person"), **rest):
    frames = [roaddata.Frame(f"{i}.png", "train", s.edit) for i, s in enumerate(scenes)]
    return roaddata.Dataset(frames, classes, **rest)


def shape(label="stone", points=SQUARE, kind="polygon", **rest):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind} | rest


def labelme(folder, shapes, name="a", pixels=None, **rest):
    """A photo and its file, as labelme 5 saves them."""
    pixels = picture() if pixels is None else pixels
    put(folder / f"{name}.jpg", pixels)
    file = {"version": "5.4.1", "flags": {}, "shapes": shapes}
    file |= {"imagePath": f"{name.rpartition('/')[2]}.jpg", "imageData": None}
    file |= {"imageHeight": len(pixels), "imageWidth": pixels.shape[1]}
    put(folder / f"{name}.json", {k: v for k, v in (file | rest).items() if v is not ...})
    return folder


def annotation(**changes):
    """`...` leaves a field out."""
    record = {"id": 1, "image_id": 1, "category_id": 1, "iscrowd": 0, "area": 100}
    record |= {"bbox": [10, 10, 10, 10], "segmentation": [np.ravel(SQUARE).tolist()]}
    return {k: v for k, v in (record | changes).items() if v is not ...}


def coco(folder, annotations, images=(1,), classes=("car",), split="train", seed=0, **rest):
    """Photos are named after their ids."""
    records = [{"id": i, "file_name": f"{i}.jpg", "height": HEIGHT, "width": WIDTH} for i in images]
    for number, record in enumerate(records):
        put(folder / "images" / split / record["file_name"], picture(seed + number))
    categories = [{"id": i, "name": name} for i, name in enumerate(classes, start=1)]
    file = {"images": records, "annotations": annotations, "categories": categories} | rest
    put(folder / "annotations" / f"instances_{split}.json", file)
    return folder


def cityscapes(folder, ids, split="val", name="ulm_000000_000019", kind="gtFine"):
    ids = np.asarray(ids, np.uint16)
    base = folder / kind / split / "ulm"
    put(base / f"{name}_{kind}_instanceIds.png", ids)
    put(base / f"{name}_{kind}_labelIds.png", np.where(ids > 999, ids // 1000, ids).astype("u1"))
    put(folder / "leftImg8bit" / split / "ulm" / f"{name}_leftImg8bit.png", picture(0, ids.shape))
    return folder


def voc_object(name="boat", box=(11, 11, 20, 20), extra=""):
    corners = "".join(
        f"<{t}>{v}</{t}>" for t, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>\n"


def voc(folder, entries=None, classes=None, ids=None, name="a"):
    """`classes` and `ids` are the two PNGs' values; any of the three kinds may be left out."""
    put(folder / "JPEGImages" / f"{name}.jpg", picture())
    if entries is not None:
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>\n"
        text = f"<annotation><filename>{name}.jpg</filename>\n{size}{''.join(entries)}</annotation>"
        put(folder / "Annotations" / f"{name}.xml", text)
    for kind, values in (("SegmentationClass", classes), ("SegmentationObject", ids)):
        if values is not None:
            image = Image.fromarray(np.asarray(values, np.uint8))
            if image.mode == "L":
                image.putpalette(np.random.default_rng(0).bytes(768))
            put(folder / kind / f"{name}.png", image)
    return folder


def yolo(folder, rows, names="[stone, box]", name="a"):
    put(folder / "data.yaml", f"train: images/train\nval: images/val\nnames: {names}\n")
    put(folder / "images/train" / f"{name}.jpg", picture())
    if rows is not None:
        put(folder / "labels/train" / f"{name}.txt", rows)
    return folder


def contents(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }
