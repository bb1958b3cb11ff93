"""Video files, decoded one frame at a time."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from roaddata.core.errors import BadFile, blame
from roaddata.core.limits import checked_size
from roaddata.core.runs import Array

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv"),
)
_USUAL_FPS = 25.0  # FFmpeg's own, for a raw stream that states none


class Video:
    """Iterating gives each frame as (H, W, 3) uint8 RGB, upright.

    `count` is the file's own claim, and 0 where it makes none. A file that is not a video raises
    `BadFile` at once; one that is cut short raises it after its last good frame.
    """

    def __init__(self, path: Path) -> None:
        import cv2

        self.path = path
        capture = self._open()
        self.fps: float = capture.get(cv2.CAP_PROP_FPS)
        if not 0 < self.fps < float("inf"):
            self.fps = _USUAL_FPS
        self.count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        height, width = map(capture.get, (cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH))
        capture.release()
        with blame(path):
            self.size_hw = checked_size(int(height), int(width))

    def __iter__(self) -> Iterator[Array]:
        return (pixels for _, pixels in self.sample(0))

    def sample(self, seconds: float) -> Iterator[tuple[int, Array]]:
        """The first frame of every `seconds` of video, with its number from 0."""
        import cv2

        capture, number, time, interval = self._open(), 0, 0.0, -1
        try:
            while capture.grab():
                # Surveillance recorders vary their rate, so the frame's own time comes first.
                stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                time = stamp if stamp > time or not number else time + 1 / self.fps
                before, interval = interval, int((time + 1e-4) / seconds) if seconds else number
                if interval != before:
                    decoded, pixels = capture.retrieve()
                    if not decoded:
                        raise BadFile(self.path, f"frame {number} cannot be decoded")
                    yield number, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
                number += 1
        finally:
            capture.release()
        # Some containers only estimate the count, from a duration that the sound may lengthen.
        if not number or max(number, time * self.fps) < 0.9 * self.count - 2:
            raise BadFile(self.path, f"the video breaks off after {number} of {self.count} frames")

    def _open(self) -> Any:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # its faults are reported here
        import cv2

        with blame(self.path), self.path.open("rb"):
            level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
            # An absolute path cannot be taken for an address.
            capture = cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG)
            cv2.utils.logging.setLogLevel(level)
        if not capture.isOpened():
            raise BadFile(self.path, "not a video, or one whose recording was not finished")
        return capture
