"""What a CPU can check of how a step would run on a GPU."""

import inspect

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode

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


class Placed(TorchFunctionMode):
    """Notes for each tensor that our networks make whether they name its device."""

    def __init__(self):
        self.named = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        caller = inspect.currentframe().f_back
        if function in _device_constructors() and "roaddata" in caller.f_globals["__name__"]:
            self.named[caller.f_code.co_name, caller.f_lineno] = "device" in (kwargs or {})
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", TINY)
def test_new_tensors_name_their_device(street_folder, name):
    changes = {"illumination": False} if name == "dualpath" else {"score_threshold": 0}
    model, batch = model_and_batch(name, street_folder, **changes)
    with Placed() as placed:
        model.loss(batch)
        model.eval().predict(batch.images, batch.sizes_hw, 10)
    unnamed = {function for (function, _), named in placed.named.items() if not named}
    assert placed.named and unnamed <= {"_propose"}  # whose empty tensor only carries a shape
