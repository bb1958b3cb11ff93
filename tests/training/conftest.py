import functools

import pytest

import roaddata
from tests.tiny import TINY


@pytest.fixture(scope="session")
def trained(street_folder, tmp_path_factory):
    """`trained(model)` is the folder of a tiny run, long enough to find something."""

    @functools.cache
    def train(model):
        folder = tmp_path_factory.mktemp("run") / model
        changes = TINY[model] | {"steps": 60, "validations": 0, "learning_rate": 0.005}
        changes |= {"short_side": 96, "long_side": 192}
        changes |= {"learning_rate": 0.01} if model == "dualpath" else {"score_threshold": 0.01}
        roaddata.train(model, street_folder, folder, preset="light", **changes)
        return folder

    return train
