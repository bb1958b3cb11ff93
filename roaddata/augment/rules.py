"""Which classes are pasted, which of them move together, and where they may stand."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from roaddata.core.classes import class_key
from roaddata.core.dataset import Dataset
from roaddata.core.errors import RoadDataError
from roaddata.core.text import read_toml

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=0, le=10**6)]
Names = tuple[str, ...]
_BUILT_IN = Path(__file__).with_name("builtin")
_REFERENCE_HW = (1024, 2048)


class Rules(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/copy-paste.md explains each field. Names are compared without case."""

    families: tuple[Names, ...]
    needs: dict[str, Names] = {}
    grounds: dict[str, Names] = {}
    supports: Names = ()
    occluders: Names = ()
    protected: Names = ()
    favour: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1e6)]] = {}
    flat: bool = False
    groups: Count = 5
    draws: Count = 40
    tries: Count = 50
    rows: Count = 10  # in a frame 1024 high
    least_pixels: Count = 64  # in a frame of 2048x1024
    most_share: Share = 0.02
    most_occluded: Share = 0.15
    least_supported: Share = 0.5
    least_grounded: Share = 0.8
    bank_megabytes: Annotated[float, msgspec.Meta(gt=0)] = 512

    @property
    def pasted(self) -> Names:
        return tuple(name for family in self.families for name in family)

    def ground_of(self, present: Collection[str]) -> Names:
        """The first row whose class is in the group; empty where any free space will do."""
        return next((ground for name, ground in self.grounds.items() if name in present), ())

    def row_reach(self, height: int) -> int:
        return round(self.rows * height / _REFERENCE_HW[0])

    def size_fits(self, pixels: int, frame_pixels: int) -> bool:
        least = self.least_pixels / (_REFERENCE_HW[0] * _REFERENCE_HW[1])
        return pixels > 0 and least <= pixels / frame_pixels <= self.most_share


def choose_rules(
    source: Dataset, target: Dataset, rules: Rules | Path | str | None, changes: Mapping[str, Any]
) -> Rules:
    """The given rules, or those that suit the classes, spelt as the datasets spell them."""
    spelling = {
        class_key(name): name
        for dataset in (source, target)
        for name in (*dataset.legend.values(), *dataset.classes)
    }
    base = read_toml(Path(rules), Rules) if isinstance(rules, str | Path) else rules
    base = base or _usual_rules(source, target)
    try:
        chosen = msgspec.convert(msgspec.to_builtins(base) | changes, Rules)
    except msgspec.ValidationError as error:
        raise RoadDataError(f"bad copy-paste setting: {error}") from error
    # Built-in rules may name classes that a dataset lacks; a user's own names must exist.
    unknown = _names(chosen) - (_names(base) if rules is None else set()) - spelling.keys()
    if unknown:
        raise RoadDataError(
            f"the copy-paste rules name {min(unknown)!r}, which is not a class; "
            f"the classes are {', '.join(spelling.values())}"
        )
    if len(chosen.pasted) > 250:
        raise RoadDataError("copy-paste takes 250 classes at most; choose some with --classes")
    if len(set(map(class_key, chosen.pasted))) < len(chosen.pasted):
        raise RoadDataError("the copy-paste rules name a class twice among their families")
    if usual := _built_in(target):  # whatever is pasted, the street's own objects stay whole
        kept = (*chosen.protected, *usual.pasted, *usual.occluders, *usual.protected)
        chosen = msgspec.structs.replace(chosen, protected=tuple(dict.fromkeys(kept)))
    return _respelt(chosen, spelling)


def _names(rules: Rules) -> set[str]:
    named = [*rules.pasted, *rules.supports, *rules.occluders, *rules.protected, *rules.favour]
    for table in (rules.needs, rules.grounds):
        named += [name for key, names in table.items() for name in (key, *names)]
    return set(map(class_key, named))


def _built_in(dataset: Dataset) -> Rules | None:
    known = {class_key(name) for name in dataset.legend.values()}
    for path in sorted(_BUILT_IN.glob("*.toml")):
        rules = read_toml(path, Rules)
        if known.issuperset(rules.supports[:2]) and known.intersection(rules.pasted):
            return rules
    return None


def _usual_rules(source: Dataset, target: Dataset) -> Rules:
    if rules := _built_in(source):
        return rules
    if not source.classes:
        raise RoadDataError(
            f"{source.name} has no objects, and no built-in rules fit; "
            "`roaddata augment copypaste --rules FILE` takes your own"
        )
    # Debris and the like: on the road where the maps show one, else wherever there is room.
    on_road = "road" in map(class_key, target.legend.values())
    return Rules(
        families=(source.classes,),
        grounds=dict.fromkeys(source.classes, ("road",)) if on_road else {},
        flat=on_road,
        most_share=0.05 if on_road else 0.1,
    )


def _respelt(rules: Rules, spelling: dict[str, str]) -> Rules:
    def spelt(names: Iterable[str]) -> Names:
        return tuple(spelling.get(class_key(name), name) for name in names)

    def table(rows: dict[str, Names]) -> dict[str, Names]:
        return dict(zip(spelt(rows), map(spelt, rows.values()), strict=True))

    return msgspec.structs.replace(
        rules,
        families=tuple(map(spelt, rules.families)),
        needs=table(rules.needs),
        grounds=table(rules.grounds),
        supports=spelt(rules.supports),
        occluders=spelt(rules.occluders),
        protected=spelt(rules.protected),
        favour=dict(zip(spelt(rules.favour), rules.favour.values(), strict=True)),
    )
