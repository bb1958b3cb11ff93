"""Starting from another run's weights, or from torchvision's COCO detectors."""

import pickle
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor
from torchvision.models import detection

from roaddata.core.classes import class_key
from roaddata.core.errors import BadFile, RoadDataError
from roaddata.models import MODELS, Model
from roaddata.training import checkpoint
from roaddata.training.checkpoint import OPTIMISER, Plan

NAMED = {
    "fcos_resnet50_fpn": detection.FCOS_ResNet50_FPN_Weights.COCO_V1,
    "maskrcnn_resnet50_fpn": detection.MaskRCNN_ResNet50_FPN_Weights.COCO_V1,
}
_BACKBONE = "backbone."


@dataclass(frozen=True)
class Donor:
    name: str
    tensors: Mapping[str, Tensor]  # under our names
    class_layers: Mapping[str, Sequence[str]]
    plan: Plan | None = None  # of one of our runs

    @property
    def fingerprint(self) -> str:
        checksum = 0
        for _, tensor in sorted(self.tensors.items()):
            checksum = zlib.crc32(tensor.float().contiguous().numpy().tobytes(), checksum)
        return f"{checksum:08x}"


def read_donor(init: str | Path) -> Donor:
    """A run, a file of weights, or one of `NAMED`."""
    path = Path(init)
    if not path.exists():
        if str(init) not in NAMED:
            raise RoadDataError(f"--init {init} is no run or file, nor one of {', '.join(NAMED)}")
        try:
            state = NAMED[str(init)].get_state_dict(check_hash=True, weights_only=True)
        except (OSError, RuntimeError) as error:
            raise RoadDataError(
                f"{init} cannot be had ({error}). Download {NAMED[str(init)].url} and give --init "
                "that file."
            ) from error
        return _from_torchvision(str(init), state)
    if path.is_file() and not checkpoint.is_ours(path):
        return _from_torchvision(str(init), _read_state(path))
    at, tensors = checkpoint.load(checkpoint.weights_of(path))
    layers = MODELS[at.plan.model][0].class_layers(at.plan.classes, at.plan.semantic_classes)
    weights = {name: tensor for name, tensor in tensors.items() if not name.startswith(OPTIMISER)}
    return Donor(str(init), weights, layers, at.plan)


def _read_state(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        state = torch.load(path, "cpu", weights_only=True)
        return {k: v for k, v in state.get("model", state).items() if isinstance(v, Tensor)}
    except (pickle.PickleError, safetensors.SafetensorError, RuntimeError, EOFError) as error:
        raise BadFile(path, "not a whole file of plain tensors") from error
    except (AttributeError, IndexError, KeyError) as error:
        raise BadFile(path, "not a dictionary of weights") from error


def _from_torchvision(name: str, state: Mapping[str, Tensor]) -> Donor:
    fcos = state.get("head.classification_head.cls_logits.bias")
    rcnn = state.get("roi_heads.box_predictor.cls_score.bias")
    if (outputs := rcnn if fcos is None else fcos) is None:
        raise BadFile(name, "these weights are not a run's, nor torchvision's FCOS or Mask R-CNN")
    names = NAMED["fcos_resnet50_fpn"].meta["categories"]
    names = names if len(outputs) == len(names) else ["__background__", *[""] * (len(outputs) - 1)]
    tensors = {_our_name(key, 2 if fcos is None else 3): value for key, value in state.items()}
    if fcos is None:
        return Donor(name, tensors, MODELS["maskrcnn"][0].class_layers(names[1:], ()))
    # torchvision has no scale for each level, and puts a location at its cell's corner.
    tensors |= {"detector.scales": torch.ones(5), "detector.offset": torch.tensor(0.0)}
    return Donor(name, tensors, {"detector.category_out": names})


def _our_name(key: str, finest: int) -> str:
    """The published files have older names than today's modules do; both are read."""
    parts = {"inner": "laterals", "layer": "outputs"}
    towers = {"classification": "category", "regression": "box"}
    outputs = {"cls_logits": "category", "bbox_reg": "box", "bbox_ctrness": "centreness"}
    if m := re.fullmatch(r"backbone\.fpn\.(inner|layer)_blocks\.(\d)(?:\.0)?\.(\w+)", key):
        return f"pyramid.{parts[m[1]]}.p{int(m[2]) + finest}.{m[3]}"
    if m := re.fullmatch(r"head\.(classification|regression)_head\.conv\.(\d+)\.(\w+)", key):
        return f"detector.{towers[m[1]]}_tower.{int(m[2]) // 3}.{int(m[2]) % 3}.{m[3]}"
    if m := re.fullmatch(rf"head\.\w+\.({'|'.join(outputs)})\.(\w+)", key):
        return f"detector.{outputs[m[1]]}_out.{m[2]}"
    key = re.sub(r"mask_fcn(\d)", lambda m: f"{int(m[1]) - 1}.0", key)
    key = re.sub(r"rpn\.head\.conv\.(?=[wb])", "rpn.head.conv.0.0.", key)
    return re.sub("^(?=rpn|roi_heads)", "heads.", key).replace(
        "backbone.fpn.extra_blocks", "detector"
    )


def transfer(donor: Donor, model: Model) -> dict[str, list[str]]:
    """Copy every weight that fits. Returns the layers and the classes that start afresh."""
    state = {k: v for k, v in model.state_dict().items() if "num_batches_tracked" not in k}
    layers = model.class_layers(model.classes, model.semantic_classes)
    fresh, known = [], set()
    for name, own in state.items():
        layer, given = name.rpartition(".")[0], donor.tensors.get(name)
        if given is None or given.shape[1:] != own.shape[1:]:
            fresh.append(name)
        elif len(layers.get(layer, ())) == own.shape[:1].numel() and layer in donor.class_layers:
            rows = {class_key(row): i for i, row in enumerate(donor.class_layers[layer])}
            for i, row in enumerate(layers[layer]):
                if rows.get(class_key(row), len(given)) < len(given):
                    own[i] = given[rows[class_key(row)]]
                    known.add(row)
        elif given.shape == own.shape:
            own.copy_(given)
        else:
            fresh.append(name)
    # Part of one backbone within another would be worse than either.
    unused = [k for k in donor.tensors if k not in state and "num_batches_tracked" not in k]
    if len(fresh) == len(state) or any(name.startswith(_BACKBONE) for name in (*fresh, *unused)):
        plan = donor.plan
        theirs = f"{plan.model} with --preset {plan.preset}" if plan else "on resnet50"
        raise RoadDataError(
            f"--init {donor.name} has another backbone than this model; it is {theirs}"
        )
    classes = dict.fromkeys((*model.classes, *model.semantic_classes))
    return {
        "new_layers": list(dict.fromkeys(re.sub(r"\.\d.*|\.\w+$", "", name) for name in fresh)),
        "new_classes": [name for name in classes if name not in known],
    }
