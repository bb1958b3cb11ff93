"""CamVid, as SegNet's index PNGs or as the original colour ones."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from roaddata.converters import legends
from roaddata.converters.contract import Format, ReadOptions
from roaddata.converters.names import files_below, split_in, split_order
from roaddata.core.classes import class_key
from roaddata.core.dataset import Dataset, Frame
from roaddata.core.errors import BadFile
from roaddata.core.images import PHOTO_SUFFIXES, VOID, LabelMap, Photo, check_size
from roaddata.core.scene import Scene
from roaddata.core.text import read_lines

# The usual 11 classes in id order, each with its members among the original ones.
GROUPS = {
    "sky": {"Sky": (128, 128, 128)},
    "building": {
        "Building": (128, 0, 0),
        "Wall": (64, 192, 0),
        "Bridge": (0, 128, 64),
        "Tunnel": (64, 0, 64),
        "Archway": (192, 0, 128),
    },
    "pole": {"Column_Pole": (192, 192, 128), "TrafficCone": (0, 0, 64)},
    "road": {
        "Road": (128, 64, 128),
        "LaneMkgsDriv": (128, 0, 192),
        "LaneMkgsNonDriv": (192, 0, 64),
    },
    "pavement": {
        "Sidewalk": (0, 0, 192),
        "ParkingBlock": (64, 192, 128),
        "RoadShoulder": (128, 128, 192),
    },
    "tree": {"Tree": (128, 128, 0), "VegetationMisc": (192, 192, 0)},
    "sign-symbol": {
        "SignSymbol": (192, 128, 128),
        "Misc_Text": (128, 128, 64),
        "TrafficLight": (0, 64, 64),
    },
    "fence": {"Fence": (64, 64, 128)},
    "car": {
        "Car": (64, 0, 128),
        "SUVPickupTruck": (64, 128, 192),
        "Truck_Bus": (192, 128, 192),
        "Train": (192, 64, 128),
        "OtherMoving": (128, 64, 64),
    },
    "pedestrian": {
        "Pedestrian": (64, 64, 0),
        "Child": (192, 128, 64),
        "CartLuggagePram": (64, 0, 192),
        "Animal": (64, 128, 64),
    },
    "bicyclist": {"Bicyclist": (0, 128, 192), "MotorcycleScooter": (192, 0, 192)},
}
_GROUP_OF = {class_key(member): group for group, members in GROUPS.items() for member in members}
_COLOURS = {legends.packed(*rgb): name for own in GROUPS.values() for name, rgb in own.items()}
_SPLITS = ("train", "val", "test")


def recognise(path: Path) -> bool:
    return bool(_label_folders(path))


def _label_folders(path: Path) -> list[Path]:
    folders = sorted(f for f in path.iterdir() if f.is_dir()) if path.is_dir() else []
    index = [f for f in folders if f.name.lower().removesuffix("annot") + "annot" == f.name.lower()]
    labels = [f for f in folders if "label" in f.name.lower() and next(f.glob("*_L.*"), None)]
    return [f for f in index if f.name.lower()[:-5] in _SPLITS] or labels


def read(path: Path, options: ReadOptions) -> Dataset:
    folders = _label_folders(path)
    if not folders:
        return Dataset([], ())
    coloured = not folders[0].name.lower().endswith("annot")
    classes, notes = tuple(GROUPS), Counter[str]()
    values = None
    if coloured:
        classes, values = _colour_classes(path, grouped=not options.ungrouped)
        cause = "frames whose classes are grouped into the usual 11; --ungrouped keeps them apart"
    legend = dict(enumerate(classes))

    photos: dict[tuple[str, str], Path] = {}
    for file in files_below(path, PHOTO_SUFFIXES):
        if file.parent not in folders:
            photos[split_in(file.parent.name) or "", file.stem] = file
            photos.setdefault(("", file.stem), file)
    # The lists hold paths of the machine that wrote them, so only the last part counts.
    listed = {
        Path(line.split()[0].replace("\\", "/")).stem: (split, file)
        for split in _SPLITS
        if (file := path / f"{split}.txt").is_file()
        for line in read_lines(file)
        if line
    }
    frames, labelled = [], set()
    for folder in folders:
        for file in files_below(folder, (".png",)):
            stem = file.stem.removesuffix("_L")
            own = split_in(folder.name.lower().removesuffix("annot")) or ""
            photo = photos.get((own, stem)) or photos.get(("", stem))
            split = own or (listed[stem][0] if stem in listed else "")
            scene = partial(_scene, file, photo, legend, values)
            frames.append(Frame(photo.name if photo else f"{stem}.png", split, scene))
            labelled.add(stem)
    if coloured and not options.ungrouped:
        notes[cause] = len(frames)
    notes["photos left out, as they have no label PNG"] = len({s for _, s in photos} - labelled)
    faults = [BadFile(listed[s][1], f"{s} has no label PNG") for s in listed if s not in labelled]
    frames.sort(key=split_order)
    return Dataset(frames, (), classes, legend, faults=tuple(faults), notes=+notes)


def _colour_classes(path: Path, *, grouped: bool) -> tuple[tuple[str, ...], dict[int, int]]:
    """The classes, and the value of each colour."""
    file = legends.find_list(path, legends.COLOUR_LISTS)
    names = legends.read_colour_names(file) if file else _COLOURS | {0: "Void"}
    named = {colour: name for colour, name in names.items() if not legends.is_void(name)}
    if grouped:
        named = {c: _GROUP_OF.get(class_key(name), class_key(name)) for c, name in named.items()}
    classes = tuple(dict.fromkeys((*GROUPS, *named.values()) if grouped else named.values()))
    return classes, {c: classes.index(named[c]) if c in named else VOID for c in names}


def _scene(
    path: Path, photo_path: Path | None, legend: Mapping[int, str], values: Mapping[int, int] | None
) -> Scene:
    if photo_path is None:
        raise BadFile(path, "no photo has this name")
    photo, notes = Photo(photo_path), Counter[str]()
    size_hw = photo.header.size_hw
    if values is None:
        semantic = LabelMap.from_file(path, legend, size_hw)
        if strays := legends.values_in(semantic.values) - {*legend, len(legend), VOID}:
            raise BadFile(path, f"value {min(strays)} is not one of CamVid's 11 classes or void")
    else:
        semantic = LabelMap.from_array(legends.from_colours(path, values, notes), legend)
        check_size(path, semantic.values.shape, size_hw)
    return Scene(size_hw, photo=photo, semantic=semantic, notes=notes)


FORMAT = Format(recognise, read)
