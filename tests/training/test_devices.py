"""What a CPU can check of how a step would run on a GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import boxes

from roaddata.training.planning import Setup
from tests.tiny import TINY


def model_and_batch(name, data, **changes):
    setup = Setup.of(name, data, "light", None, TINY[name] | changes, workers=1)
    return setup.network(), setup.batches(workers=1, cache=0)[0]


class Waits(TorchDispatchMode):
    """Counts the operations for which the host must know a tensor's values."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation in (torch.ops.aten.index.Tensor, torch.ops.aten.index_put_.default):
            self.count += any(own is not None and own.dtype == torch.bool for own in args[1])
        else:
            tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
            self.count += not tags.isdisjoint(operation.tags)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("name", TINY)
def test_only_models_that_propose_boxes_wait_for_the_device(street_folder, name):
    model, batch = model_and_batch(name, street_folder)
    with Waits() as waits:
        sum(model.loss(batch).values()).backward()
    assert bool(waits.count) == model.needs.patches


@pytest.mark.parametrize("name", TINY)
def test_new_tensors_are_made_on_the_device_of_the_input(street_folder, name, monkeypatch):
    # The first makes a number on the default device, and rightly moves it.
    monkeypatch.setattr(boxes, "_batched_nms_coordinate_trick", boxes._batched_nms_vanilla)
    low = {} if name == "dualpath" else {"score_threshold": 0}
    model, batch = model_and_batch(name, street_folder, **low)
    model.loss(batch)  # torchvision works out its scales once, on the host
    with torch.device("meta"):  # any that names no device is made there, without values
        losses = model.loss(batch)
        found = model.eval().predict(batch.images, batch.sizes_hw, 10)
    assert all(loss.isfinite() for loss in losses.values())
    devices = set()
    found[0].apply(lambda tensor: devices.add(tensor.device.type))
    assert devices == {"cpu"}
