"""Reading video, and `frames`."""

import cv2
import numpy as np
import pytest
from PIL import Image

import roaddata
from roaddata.core.sequences import sequence_of
from roaddata.core.video import Video
from tests.converters.files import picture, put

FPS = 5


def record(path, count, draw=lambda pixels, number: None, size=(360, 640), codec="mp4v"):
    """A still, grainy road with sensor noise, and whatever `draw` adds to each frame."""
    rng = np.random.default_rng(0)
    road = (
        80
        + picture(0, size) / 4
        + cv2.GaussianBlur(rng.normal(0, 20, (*size, 1)), (0, 0), 1)[..., None]
    )
    road[:, 300:306] = 230
    noises = rng.normal(0, 3, (7, *size, 1))
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), FPS, size[::-1])
    for number in range(count):
        pixels = (road + noises[number % 7]).astype(np.float32)
        draw(pixels, number)
        writer.write(pixels.clip(0, 255).astype(np.uint8)[..., ::-1])
    writer.release()
    return path


def test_a_video_gives_rgb_frames_its_rate_and_its_count(tmp_path):
    def redden(pixels, number):
        pixels[:] = 20 * number, 0, 0

    video = Video(record(tmp_path / "é 1%d.avi", 10, redden, (48, 64), "MJPG"))
    assert (video.fps, video.count, video.size_hw) == (FPS, 10, (48, 64))
    assert [round(pixels[..., 0].mean() / 20) for pixels in video] == list(range(10))
    assert [number for number, _ in video.sample(0.8)] == [0, 4, 8]


@pytest.mark.parametrize(
    ("name", "share", "message"),
    [
        ("a.mp4", 0, "not a video"),
        ("a.mp4", 0.5, "not finished"),
        ("a.avi", 0.5, "breaks off after"),
    ],
)
def test_a_broken_video_is_named_and_nothing_is_written(run, tmp_path, name, share, message):
    data = record(tmp_path / name, 30, size=(96, 128)).read_bytes()
    error = run.error(
        "frames", put(tmp_path / name, data[: int(share * len(data))]), tmp_path / "out"
    )
    assert name in error
    assert message in error
    assert not (tmp_path / "out").exists()


def test_one_small_stone_is_a_change_and_noise_and_a_cloud_are_not(run, tmp_path):
    def draw(pixels, number):
        pixels[200:208, 100:108] -= 40 * (number >= 17)
        pixels *= 1 - 0.003 * number

    summary = run.json("frames", record(tmp_path / "gate.mp4", 40, draw), tmp_path / "out")
    assert summary["seconds"] == {"gate_f000000.jpg": 0, "gate_f000020.jpg": 4}
    assert (summary["looked_at"], summary["unchanged"]) == (8, 6)
    assert Image.open(tmp_path / "out/gate_f000020.jpg").size == (640, 360)
    assert sequence_of("gate_f000020.jpg") == ("gate_f", 20)


def test_a_slow_change_adds_up(tmp_path):
    def draw(pixels, number):
        pixels[200:220, 100:120] += 2 * number

    video = record(tmp_path / "dust.mp4", 20, draw)
    assert 2 <= roaddata.extract_frames(video, tmp_path / "out", every=0).frames <= 4


def test_a_clock_can_be_ignored_and_skipping_turned_off(run, tmp_path):
    def clock(pixels, number):
        pixels[4:20, 10 + 3 * number : 18 + 3 * number] = 255

    arguments = "frames", record(tmp_path / "a.mp4", 20, clock), tmp_path / "out", "--overwrite"
    assert run.json(*arguments)["frames"] == 4
    assert run.json(*arguments, "--ignore", 0, 0, 100, 24)["frames"] == 1
    assert (
        run.json(*arguments, "--ignore", 0, 0, 100, 24, "--threshold", 0, "--every", 2)["frames"]
        == 2
    )
    assert "outside 640x360" in run.error(*arguments, "--ignore", 700, 0, 5, 5)
