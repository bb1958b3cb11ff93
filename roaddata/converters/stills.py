"""`frames`: stills from a video, for labelling."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path

from PIL import Image

from roaddata.converters.likeness import changed, smoothed
from roaddata.core.errors import RoadDataError
from roaddata.core.names import safe_name
from roaddata.core.output import seal, staged
from roaddata.core.parallel import progress
from roaddata.core.sequences import frame_name
from roaddata.core.text import legible
from roaddata.core.video import Video


@dataclass
class Stills:
    video: str
    fps: float
    looked_at: int  # one frame of each interval
    unchanged: int
    frames: int
    seconds: dict[str, float]  # each still's time in the video


def extract_frames(
    video: str | PathLike[str],
    out: str | PathLike[str],
    *,
    every: float = 1.0,
    threshold: float = 12.0,
    ignore: Sequence[tuple[int, int, int, int]] = (),
    overwrite: bool = False,
) -> Stills:
    """Write a frame of `video` `every` so many seconds, unless it matches the last one written.

    A change is any spot that differs by `threshold` levels of 255; with 0, every frame looked at
    is kept. `ignore` holds (x, y, width, height) boxes in which changes do not count.
    """
    if not (0 <= every < float("inf") and threshold >= 0):
        raise RoadDataError("--every and --threshold must be numbers from 0")
    source = Video(Path(video))
    height, width = source.size_hw
    for x, y, across, down in ignore:
        if not (0 <= x < width and 0 <= y < height and min(across, down) > 0):
            raise RoadDataError(f"--ignore {x} {y} {across} {down} is outside {width}x{height}")
    summary, last = Stills(legible(str(source.path.absolute())), source.fps, 0, 0, 0, {}), None
    expected = int(source.count / max(every * source.fps, 1))
    with staged(Path(out), [source.path], overwrite=overwrite) as root:
        for number, pixels in progress(source.sample(every), expected, "reading"):
            summary.looked_at += 1
            if threshold:
                view = smoothed(pixels, ignore)
                if last is not None and not changed(last, view, threshold):
                    summary.unchanged += 1
                    continue
                last = view
            name = safe_name(frame_name(source.path.stem, number)).replace("/", "_")
            Image.fromarray(pixels).save(root / name, quality=95)
            summary.seconds[name] = round(number / source.fps, 3)
        summary.frames = len(summary.seconds)
        seal(root, asdict(summary))
    return summary
