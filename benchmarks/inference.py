"""How fast a trained run predicts, and whether its fast and exported forms score as it does.

python -m benchmarks.inference RUN DATA [speed] [scores] [overhead] [memory]
"""

import dataclasses
import itertools
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import cv2
import msgspec
import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F

import roaddata
from benchmarks.measure import ROADDATA, Cost, call, command, compare
from roaddata.core.images import LabelMap
from roaddata.models.contract import Objects
from roaddata.training import checkpoint
from roaddata.training.evaluation import score_model
from roaddata.training.loader import padded_size, stack_photos
from roaddata.training.predictor import Predicted, Predictor, as_photo, instances
from roaddata.training.settings import Recipe


class Eager(Predictor):
    """A semantic model as PyTorch runs it by default: float32, unfolded, full-size logits."""

    def __init__(self, run):
        super().__init__(run)
        self.plain = checkpoint.load_model(run)[1].to(self.device).eval()

    @torch.no_grad()
    def stream(self, photos):
        for photo in map(as_photo, photos):
            height, width = size_hw = photo.header.size_hw
            scaled = self._prepared(photo)[1]
            images = stack_photos([scaled], padded_size(scaled.shape)).to(self.device)
            logits = self.plain(images.contiguous(), [scaled.shape[:2]])[0]
            extent = np.rint(np.divide(size_hw, scaled.shape[:2]) * images.shape[2:]).astype(int)
            full = F.interpolate(logits, extent.tolist(), mode="bilinear")[0, :, :height, :width]
            values = full.argmax(0).byte().cpu().numpy()
            yield Predicted(size_hw, semantic=LabelMap.from_array(values, self._legend))


class Exported(Predictor):
    def __init__(self, run, file):
        super().__init__(run)
        self.session = onnxruntime.InferenceSession(file)

    def stream(self, photos):
        for photo in map(as_photo, photos):
            size_hw = photo.header.size_hw
            outputs = self.session.run(None, {"photo": photo.pixels})
            if self.model.classes:
                found = Objects(*map(torch.from_numpy, outputs))
                yield Predicted(size_hw, instances(found, self.model.classes, np.ones(2), size_hw))
            else:
                semantic = LabelMap.from_array(outputs[0].astype(np.uint8), self._legend)
                yield Predicted(size_hw, semantic=semantic)


def at_size(predictor, short_side, long_side):
    predictor.recipe = Recipe(short_side=short_side, long_side=long_side)
    return predictor


def frames_per_second(run, photos):
    repeats = 16 if torch.cuda.is_available() else 1
    for width, height, count in ((2048, 1024, 3), (480, 360, 20)):
        sized = [cv2.resize(photo, (width, height)) for photo in photos[:count]] * repeats

        def timed(predictor, sized=sized):
            return lambda: call(lambda: [s.semantic.values for s in predictor.stream(sized)])

        kinds = {"Predictor": Predictor, "eager float32": Eager}
        rivals = {name: at_size(kind(run), height, width) for name, kind in kinds.items()}
        compare(
            f"{len(sized)} frames of {width}x{height}", {k: timed(v) for k, v in rivals.items()}
        )


def scores(run, val, scratch):
    def stretched(scene):
        """The same labels, stretched to another size and shape."""
        height, width = size_hw = scene.size_hw[0] * 3 // 4, scene.size_hw[1] * 3 // 2
        nearest = {"dsize": (width, height), "interpolation": cv2.INTER_NEAREST_EXACT}
        masks = [cv2.resize(mask.array().view(np.uint8), **nearest) for mask in scene.masks()]
        pairs = zip(scene.objects, map(roaddata.Mask.from_array, masks), strict=True)
        semantic = scene.semantic and LabelMap.from_array(
            cv2.resize(scene.semantic.values, **nearest), scene.semantic.legend
        )
        photo = as_photo(cv2.resize(scene.pixels, (width, height)))
        return roaddata.Scene(size_hw, [o.with_mask(mask) for o, mask in pairs], photo, semantic)

    roaddata.export(run, scratch / "model.onnx")
    rivals = {"Predictor": Predictor(run), "ONNX Runtime": Exported(run, scratch / "model.onnx")}
    key = "mask_ap" if rivals["Predictor"].model.classes else "miou"
    print(f"\n{key} on {len(val)} val frames, at their own size and stretched")
    for name, predictor in rivals.items():
        print(
            f"{name:16}",
            *(f"{score_model(predictor, d)[key]:.2f}" for d in (val, val.then(stretched))),
        )
    if key == "miou":
        print(f"{'eager float32':16} {score_model(Eager(run), val)[key]:.2f}")


def write_video(path, photos, count):
    height, width = photos[0].shape[:2]
    film = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, (width, height))
    for photo in itertools.islice(itertools.cycle(photos), count):
        film.write(cv2.resize(photo, (width, height))[..., ::-1].copy())
    film.release()
    return path


def overhead(run, photos, scratch):
    """`predict` on a video, beside the time that it spends in the network, mask head included."""
    video, inside = write_video(scratch / "short.mp4", photos, 100), []
    kind = type(Predictor(run).model)

    def timed(method):
        def run(*given):
            started = time.perf_counter()
            outputs = method(*given)
            inside.append(time.perf_counter() - started)
            return outputs

        return run

    parts = [name for name in ("forward", "_pool", "_masks") if hasattr(kind, name)]
    with patch.multiple(kind, **{name: timed(getattr(kind, name)) for name in parts}):
        whole = call(lambda: roaddata.predict(run, video, scratch / "found"))
    network = Cost(sum(inside), sum(inside))
    compare("predict, 100 frames", {"network": lambda: network, "all": lambda: whole}, rounds=1)


def memory(run, photos, scratch):
    """The network sees small frames here, so that 10,000 of them pass in minutes."""
    at, tensors = checkpoint.load(checkpoint.weights_of(run))
    plan = msgspec.structs.replace(at.plan, recipe=Recipe(short_side=32, long_side=64))
    checkpoint.save(scratch / "small.safetensors", checkpoint.Checkpoint(plan, 0, 0), tensors)
    small = [cv2.resize(photo, (320, 180)) for photo in photos]

    def predicting(count):
        video = write_video(scratch / f"{count}.mp4", small, count)
        out = scratch / "long"
        return command([*ROADDATA, "predict", scratch / "small.safetensors", video, out], out)

    rivals = {f"{n:,} frames": lambda n=n: predicting(n) for n in (1000, 10_000)}
    compare("predict, a long video", rivals, rounds=1)


def main(run, data, *parts):
    run, val = Path(run), roaddata.load(data).split("val")
    val = dataclasses.replace(val, frames=val.frames[:100])
    photos = [frame.load().pixels for frame in val.frames[:20]]
    with tempfile.TemporaryDirectory() as scratch:
        jobs = {
            "speed": lambda: frames_per_second(run, photos),  # semantic models only
            "scores": lambda: scores(run, val, Path(scratch)),
            "overhead": lambda: overhead(run, photos, Path(scratch)),
            "memory": lambda: memory(run, photos, Path(scratch)),
        }
        for part in parts or ("scores", "overhead"):
            jobs[part]()


if __name__ == "__main__":
    main(*sys.argv[1:])
