"""Fixtures that every test may use. Tests must not change the session-wide folders."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import roaddata
from roaddata.cli import cli
from roaddata.demo.streets import streets

os.environ.setdefault("OMP_NUM_THREADS", "1")  # pytest already runs one process a core
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real():
    """The folder of other people's datasets that docs/contributing.md describes."""
    if not os.environ.get("ROADDATA_TEST_DATA"):
        pytest.skip("ROADDATA_TEST_DATA is not set")
    return Path(os.environ["ROADDATA_TEST_DATA"])


@pytest.fixture(scope="session")
def street_folder(tmp_path_factory):
    """8 train and 4 val generated scenes of 512x256, in the Cityscapes layout."""
    folder = tmp_path_factory.mktemp("streets") / "cityscapes"
    roaddata.save(streets(8, 4), folder, "cityscapes", workers=1)
    return folder


@pytest.fixture(scope="session")
def street_coco(street_folder):
    """The same scenes as five-class COCO, with their semantic maps."""
    folder = street_folder.with_name("coco")
    roaddata.save(roaddata.load(street_folder), folder, workers=1)
    return folder


class Commands:
    """Runs the command line in this process. Any exception but a named error fails the test."""

    def __call__(self, *arguments, exit_code=0):
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    def json(self, *arguments, exit_code=0):
        return json.loads(self(*arguments, "--json", exit_code=exit_code).stdout)

    def error(self, *arguments):
        return self(*arguments, exit_code=1).stderr


@pytest.fixture(scope="session")
def run():
    return Commands()
