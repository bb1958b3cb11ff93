"""The intervals: their coverage in simulation, and `eval --against`."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal, stats

import roaddata
from roaddata.metrics.ap import Truth
from roaddata.metrics.intervals import Sample, compare, difference, t_quantile, time_blocks
from roaddata.metrics.tally import Tallies, Tally, Task
from roaddata.training.evaluation import tally


def video(rng, shape, memory):
    """Unit noise along the last axis, each frame correlated with the one before."""
    noise = rng.normal(size=(*shape[:-1], shape[-1] + 50))
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)[..., 50:]


def coverage(truth, seed_sd, frame_sd, both_sd, memory, frames=233, seeds=3, trials=1000):
    """The share of intervals that hold the true gain in a mean over frames."""
    rng, blocks = np.random.default_rng(0), time_blocks([f"clip_{i}.png" for i in range(frames)])
    weights = np.ones((frames, 1 + len(blocks)))
    for column, block in enumerate(blocks, start=1):
        weights[block, column] = 0
    gains = truth + seed_sd * rng.normal(size=(trials, seeds, 1))
    gains = gains + frame_sd * video(rng, (trials, 1, frames), memory)
    gains += both_sd * video(rng, (trials, seeds, frames), memory)
    found = map(difference, gains @ (weights / weights.sum(axis=0)))
    return np.mean([own.low <= truth <= own.high for own in found])


@pytest.mark.parametrize("truth", [0, 1.5])
@pytest.mark.parametrize(
    "noise",
    [
        (1, 0.5, 0.5, 0),  # mostly seeds
        (0, 10, 1, 0),  # mostly frames
        (0, 0, 10, 0),  # only how seeds differ on each frame
        (1, 10, 10, 0),
        (1, 3, 3, 0),
        (0.3, 10, 5, 0.7),  # a video
        (1, 10, 10, 0, 30),  # few frames
        (1, 4, 0, 0, 233, 2),  # two seeds
        (1, 5, 5, 0.5, 500, 5),
    ],
)
def test_intervals_cover_the_true_difference(truth, noise):
    assert 0.9 <= coverage(truth, *noise) <= 0.99


@pytest.mark.parametrize("gain", [0, 0.04])
def test_coverage_of_miou_from_the_tallies_of_a_video(gain):
    """A frame's IoU is 0.6 + gain on average, so the true gain in mIoU is known."""
    rng, frames, trials, covered = np.random.default_rng(1), 64, 150, 0
    task, order = Task(semantic=("a", "b")), np.random.default_rng(2).permutation(frames)

    def run(iou, sizes):
        iou = iou + rng.normal(0, 0.01) + 0.03 * video(rng, (2, frames), 0.5)
        counts = np.stack((iou * sizes, sizes), axis=2)
        tallies = [
            Tally(f"f{i}.png", Truth((1, 1), ()), Counter(), counts={"overlap": counts[:, i]})
            for i in order
        ]
        return Sample.of(Tallies(task, "val", tallies, Counter()))

    for _ in range(trials):
        sizes = rng.uniform(100, 1000, (2, frames))
        base, ours = (0.6 + own + 0.06 * video(rng, (2, frames), 0.5) for own in (0, gain))
        found = compare(*([run(iou, sizes) for _ in range(3)] for iou in (ours, base)), "miou")
        covered += found.low <= 100 * gain <= found.high
    assert 0.9 <= covered / trials <= 0.99


def test_with_seed_noise_alone_it_is_the_paired_t_interval():
    gains = np.array([0.5, 2.0, 1.1])
    found = difference(np.tile(gains[:, None], 9))
    expected = stats.ttest_1samp(gains, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected, rel=1e-4)
    assert found.verdict == "within noise"
    assert [difference(np.tile(gains[:, None] + n, 9)).verdict for n in (5, -5)] == [
        "better",
        "worse",
    ]


@pytest.mark.parametrize("freedom", [1, 2, 7, 19, 60])
def test_t_quantile(freedom):
    assert t_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-4)


def test_no_interval_from_one_block():
    assert difference(np.array([[1.0]])).verdict == "too few frames"
    assert difference(np.array([[1.0, 1.0, np.nan]])).low is None  # a class in one block alone


def test_blocks_follow_time_and_not_the_alphabet():
    names = [f"{clip}_{i}.png" for i in range(1, 51) for clip in "ab"]
    blocks = [[names[i] for i in block] for block in time_blocks(names)]
    assert blocks[1] == [f"a_{i}.png" for i in range(11, 21)]
    assert sorted(np.concatenate(blocks)) == sorted(names)


def test_eval_against(street_coco, tmp_path, run):
    truth = json.loads((street_coco / "annotations/instances_train.json").read_bytes())
    perfect = [own | {"score": 1} for own in truth["annotations"]]
    for name, results in {"all": perfect, "half": perfect[::2], "most": perfect[1:]}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(results))

    def arguments(first, second):
        against = "--against", tmp_path / f"{second}.json"
        return "eval", tmp_path / f"{first}.json", street_coco, "--split", "train", *against

    def verdict(*pair):
        return run.json(*arguments(*pair))["against"]["differences"]["detection_rate"]["verdict"]

    assert [verdict(*pair) for pair in (("all", "half"), ("half", "all"))] == ["better", "worse"]
    assert verdict("all", "most") == verdict("all", "all") == "within noise"
    scores = run.json(*arguments("all", "half"))
    half = roaddata.evaluate(tmp_path / "half.json", street_coco, split="train")
    assert scores["against"]["scores"] == half
    gain = scores["against"]["differences"]["mask_ap"]["value"]
    assert gain == pytest.approx(100 - half["mask_ap"])
    assert "not between seeds" in run(*arguments("all", "half")).stdout
    only_maps = "eval", tmp_path / "all.json", street_coco, "--split", "train", "--against"
    assert "no score in common" in run.error(*only_maps, street_coco)


def test_leaving_frames_out_equals_scoring_without_them(street_coco, tmp_path):
    truth = json.loads((street_coco / "annotations/instances_train.json").read_bytes())
    found = [
        o | {"score": i % 7 / 7, "category_id": 1 + i % 3}
        for i, o in enumerate(truth["annotations"])
    ]
    (tmp_path / "all.json").write_text(json.dumps(found))
    (tmp_path / "rest.json").write_text(json.dumps([o for o in found if o["image_id"] != 3]))
    train = roaddata.load(street_coco).split("train")
    rest = replace(train, frames=[frame for frame in train.frames if frame.id != 3])
    for protocol in ("coco", "cityscapes"):
        sample = Sample.of(tally(tmp_path / "all.json", train, protocol=protocol))
        assert sample.without[2] == tally(tmp_path / "rest.json", rest, protocol=protocol).scores()
        assert sample.without[2]["mask_ap"] != sample.scores["mask_ap"]
