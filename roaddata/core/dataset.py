"""The one structure that readers give and that stages, writers and trainers take."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from roaddata.core.errors import BadFile, BadFiles, RoadDataError, blame
from roaddata.core.limits import MAX_OBJECTS, check_count, check_nesting
from roaddata.core.parallel import parallel_map
from roaddata.core.scene import Scene

Stage = Callable[[Scene], Scene]


@dataclass(frozen=True, slots=True)
class Frame:
    """A cheap, picklable record of one photo. `load` does the work."""

    name: str  # the photo's file name within its split, with "/" between folders
    split: str
    read: Callable[[], Scene] = field(repr=False)
    stages: tuple[Stage, ...] = field(default=(), repr=False)
    id: int | str | None = None  # the source's own image id
    source: str | None = None  # where the photo came from
    licence: str | None = None
    read_map: Callable[[], Scene] | None = field(default=None, repr=False)  # quicker: no objects

    @property
    def stem(self) -> str:
        head, dot, tail = self.name.rpartition(".")
        return head if dot and head and "/" not in tail else self.name

    def load(self, *, objects: bool = True) -> Scene:
        """Without `objects`, the reader may leave them out where that saves time."""
        with blame(self.name):
            scene = self.read_map() if self.read_map and not objects else self.read()
            check_count(len(scene.objects), MAX_OBJECTS, "objects in one frame")
            for instance in scene.objects:
                if instance.attributes:
                    check_nesting(instance.attributes)
            scene = replace(scene, objects_in=len(scene.objects) + scene.dropped.total())
            for stage in self.stages:
                scene = stage(scene)
        return scene

    def tagged(self, tag: str) -> Self:
        """The same frame under the name "<stem>-<tag>"."""
        return replace(self, name=f"{self.stem}-{tag}{self.name[len(self.stem) :]}")

    def then(self, stage: Stage) -> Self:
        return replace(self, stages=(*self.stages, stage))


@dataclass(frozen=True)
class Dataset:
    """Frames, with the names of what their labels hold."""

    frames: Sequence[Frame] = field(repr=False)
    classes: tuple[str, ...]  # of objects, in id order
    semantic_classes: tuple[str, ...] = ()  # those that are trained and scored, in id order
    legend: Mapping[int, str] = field(default_factory=dict)  # every named value of the maps
    format: str = "coco"
    sources: tuple[Path, ...] = ()
    # For each split, the source's own category ids, which results files refer to.
    category_ids: Mapping[str, Mapping[int | str, str]] = field(default_factory=dict)
    classes_chosen: bool = False  # whether `select` has been applied
    unsplit: bool = False  # whether its frames are "train" only because the source has no splits
    augmented: bool = False  # whether objects have been pasted between its frames
    faults: tuple[BadFile, ...] = ()  # files that gave no frame
    frames_left_out: int = 0  # read but not kept, less any that were added
    dropped: Counter[str] = field(default_factory=Counter)  # objects in no frame, by cause
    notes: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Scene:
        return self.frames[index].load()

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(frame.split for frame in self.frames))

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each object class's position, from 0."""
        return {name: number for number, name in enumerate(self.classes)}

    @property
    def name(self) -> str:
        return ", ".join(map(str, self.sources)) or "the dataset"

    def split(self, name: str) -> Self:
        """The frames of one split, which must exist."""
        if name not in self.splits:
            raise RoadDataError(
                f"{self.name} has no {name!r} split, only {', '.join(self.splits) or 'none'}. "
                "`roaddata split DATA OUT --val 0.2` makes one."
            )
        return replace(self, frames=[frame for frame in self.frames if frame.split == name])

    def then(self, stage: Stage) -> Self:
        """The same frames, each passed through `stage` when it is loaded."""
        return replace(self, frames=[frame.then(stage) for frame in self.frames])

    def survey[T](
        self, look: Callable[[Frame], T], *, workers: int | None = None, title: str = "reading"
    ) -> tuple[list[tuple[Frame, T]], list[BadFile]]:
        """`look` at every frame in parallel: the results, and the bad files."""
        results, faults = [], list(self.faults)
        outcomes = parallel_map(look, self.frames, workers=workers, title=title)
        for frame, outcome in zip(self.frames, outcomes, strict=True):
            if isinstance(outcome, BadFile):
                faults.append(outcome)
            else:
                results.append((frame, outcome))
        return results, faults

    def map[T](self, look: Callable[[Frame], T], **options: Any) -> list[T]:
        """As `survey`, but any bad file is an error that lists them all."""
        results, faults = self.survey(look, **options)
        if faults:
            raise BadFiles(faults, "`roaddata convert ... --skip-bad` writes a set without them.")
        return [result for _, result in results]
