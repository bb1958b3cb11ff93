"""Which video a frame was cut from, and where, as far as its name tells."""

import re

# Endings that say nothing of time: the file type, and what Cityscapes, Roboflow and copy-paste add.
_ENDINGS = re.compile(
    r"(_leftImg8bit|[-_]*(_(jpe?g|png))?\.rf\.[0-9a-f]{32})?(-paste\d+)?(\.[a-z]\w{1,3})?$", re.I
)
_NUMBERED = re.compile(r"(.*?)(\d{1,18})\)?", re.DOTALL)
_CAMERA_STILL = re.compile(r"(^|/)(img|image|pic|photo|dsc[fn]?|coco_[a-z]+\d+)[-_ (]*$", re.I)
_SAYS_FRAME = re.compile(r"(frames?[-_ /]?|[-_]f)$", re.I)


def frame_name(video: str, number: int) -> str:
    """A still's name, from which `split` and the scores' intervals read its video and position."""
    return f"{video}_f{number:06}.jpg"


def numbered(name: str) -> tuple[str, int] | None:
    """What comes before the number that a file name ends in, and that number."""
    found = _NUMBERED.fullmatch(_ENDINGS.sub("", name, count=1))
    return found and (found[1], int(found[2]))


def sequence_of(name: str) -> tuple[str, int] | None:
    """The sequence and the position in it: "0016E5_07959.png" gives ("0016E5_", 7959).

    None for names that collections of stills use, such as "000032.jpg" and "IMG_0412.jpg".
    """
    found = numbered(name)
    return found if found and found[0] and not _CAMERA_STILL.search(found[0]) else None


def says_frame(sequence: str) -> bool:
    """Whether the name leaves no doubt that it is a video's, as "gate_f" and "frame_" do."""
    return bool(_SAYS_FRAME.search(sequence))
