"""Choosing and renaming a dataset's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from roaddata.core.classes import CLASS_SETS, class_key, nearly_equal
from roaddata.core.dataset import Dataset
from roaddata.core.errors import RoadDataError
from roaddata.core.runs import masks_of
from roaddata.core.scene import Instance, Scene


def select(
    dataset: Dataset,
    classes: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
) -> Dataset:
    """Rename classes, then keep those in `classes`, in that order.

    `classes` is a list of names, the same with commas, or the name of a set. `rename` maps old
    names, which may hold `*`, to new ones; the new name "" drops a class. A list of object
    classes alone leaves the semantic maps as they are.
    """
    if classes is None and not rename:
        return dataset
    names = new_names([*dataset.classes, *dataset.legend.values()], rename or {})
    things = _distinct([names[name] for name in dataset.classes])
    semantic = _distinct([names[name] for name in dataset.semantic_classes])
    if classes is not None:
        wanted = parse_classes(classes)
        spelling = {class_key(name): name for name in wanted}
        names = {old: spelling.get(class_key(new), new) for old, new in names.items()}
        things = _distinct([names[name] for name in dataset.classes])
        semantic = _distinct([names[name] for name in dataset.semantic_classes])
        _check_choice(dataset, wanted, things, set(names.values()))
        stuff = set(names.values()) - set(things)
        if stuff.intersection(wanted):
            semantic = tuple(name for name in wanted if name in names.values())
        things = tuple(name for name in wanted if name not in stuff) if things else ()
    renamed = {old: names[old] for old in dataset.classes if names[old] in things}
    kept = {old: new for old, new in names.items() if new in things or new in semantic}
    ids = {
        split: {number: kept[old] for number, old in own.items() if old in kept}
        for split, own in dataset.category_ids.items()
    }
    chosen = relabel(dataset, renamed, {v: names[n] for v, n in dataset.legend.items() if names[n]})
    return replace(
        chosen,
        classes=things,
        semantic_classes=semantic,
        category_ids=ids,
        classes_chosen=classes is not None or dataset.classes_chosen,
    )


def usual_classes(dataset: Dataset, class_set: str) -> Dataset:
    """Apply a default set to Cityscapes, whose files hold more classes than anyone uses."""
    if dataset.format != "cityscapes" or dataset.classes_chosen:
        return dataset
    usual, known = CLASS_SETS[class_set], {*CLASS_SETS["all"], "caravan", "trailer"}
    kept = tuple(name for name in dataset.classes if name in usual or name not in known)
    chosen = relabel(dataset, {name: name for name in kept}, dataset.legend)
    return replace(chosen, classes=kept, classes_chosen=True)


def relabel(
    dataset: Dataset,
    names: Mapping[str, str],
    legend: Mapping[int, str],
    cause: str = "is not chosen",
) -> Dataset:
    """Give objects their new `names`, drop those without one, and set the maps' legend."""
    if legend == dataset.legend and all(names.get(name) == name for name in dataset.classes):
        return dataset
    return replace(dataset.then(partial(_relabel, names, legend, cause)), legend=legend)


def _relabel(
    names: Mapping[str, str], legend: Mapping[int, str], cause: str, scene: Scene
) -> Scene:
    return scene.edit(
        objects=[o.with_label(names[o.label]) for o in scene.objects if o.label in names],
        dropped=[f"class {o.label!r} {cause}" for o in scene.objects if o.label not in names],
        semantic=scene.semantic and replace(scene.semantic, legend=legend),
    )


def with_components(dataset: Dataset, classes: str | Sequence[str]) -> Dataset:
    """Make an object of each connected region of these semantic classes."""
    known = {class_key(n): n for n in dataset.semantic_classes if n not in dataset.classes}
    wanted = [class_key(name) for name in parse_classes(classes)]
    if not known.keys() >= set(wanted):
        raise RoadDataError(
            f"--components takes semantic classes without objects; {dataset.name} has "
            f"{', '.join(known.values()) or 'none'}"
        )
    names = tuple(known[key] for key in wanted)
    return replace(dataset.then(partial(_components, names)), classes=dataset.classes + names)


def _components(names: Sequence[str], scene: Scene) -> Scene:
    import cv2

    if scene.semantic is None:
        return scene
    indices, found = scene.semantic.indices(names), []
    for index, name in enumerate(names):
        _, ids = cv2.connectedComponents((indices == index).view("uint8"), connectivity=8)
        found += [Instance.of(name, mask) for mask in masks_of(ids).values()]
    notes = ["objects made from connected regions, where touching ones count as one"] * len(found)
    return scene.edit(objects=[*scene.objects, *found], notes=notes)


def parse_classes(classes: str | Sequence[str]) -> tuple[str, ...]:
    if isinstance(classes, str):
        classes = CLASS_SETS.get(classes.strip()) or classes.split(",")
    names = tuple(name.strip() for name in classes if name.strip())
    if not names or len(set(map(class_key, names))) < len(names):
        raise RoadDataError(f"--classes must name each class once, not {', '.join(names)!r}")
    return names


def new_names(known: Sequence[str], rename: Mapping[str, str]) -> dict[str, str]:
    """Each known name's new name. The first pattern that fits applies."""
    spelling = {class_key(name): name for name in known}
    names: dict[str, str] = {}
    for pattern, new in rename.items():
        glob = class_key(pattern).replace("[", "[[]").replace("?", "[?]")  # only * is special
        matches = [name for name in known if fnmatchcase(class_key(name), glob)]
        if not matches:
            raise RoadDataError(f"--rename {pattern!r} fits none of: {', '.join(_distinct(known))}")
        if all(class_key(name) != class_key(new) for name in matches):
            new = spelling.get(class_key(new), new)
        names = dict.fromkeys(matches, new.strip()) | names
    return {name: names.get(name, name) for name in known}


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))


def _check_choice(
    dataset: Dataset, wanted: Sequence[str], things: Sequence[str], present: set[str]
) -> None:
    slips = [
        f'  {name!r} looks like {target!r}: join them with --rename "{name}={target}", '
        f'or drop it with --rename "{name}="'
        for name in things
        for target in wanted
        if name not in wanted and nearly_equal(name, target)
    ]
    if slips:
        raise RoadDataError("\n".join([f"{dataset.name} has labels outside --classes:", *slips]))
    if not present.intersection(wanted):
        raise RoadDataError(
            f"{dataset.name} has none of the classes {', '.join(wanted)}; "
            f"it has {', '.join(sorted(filter(None, present)))}"
        )
