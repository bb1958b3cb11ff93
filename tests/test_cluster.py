"""A real Dask scheduler with two worker processes, on loopback."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from distributed import Client

import roaddata
from tests.tiny import TINY

ROOT = Path(__file__).parents[1]


class Dask:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        file = folder / "scheduler.json"
        self.start("scheduler", "--port=0", "--scheduler-file", file)
        self.client = Client(scheduler_file=file, set_as_default=False)
        self.address = self.client.scheduler.address

    def start(self, *arguments):
        quiet = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *quiet]
        self.processes.append(subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL))

    def fill(self):
        for _ in range(3 - sum(process.poll() is None for process in self.processes)):
            space = f"--local-directory={self.folder}"
            self.start("worker", self.address, "--nthreads=1", "--no-nanny", space)
        self.client.wait_for_workers(2, 60)


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    running = Dask(tmp_path_factory.mktemp("dask"))
    try:
        running.fill()
        yield running
    finally:
        running.client.close()
        for process in running.processes:
            process.kill()
            process.wait()


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in found}


@pytest.mark.parametrize(
    "command",
    [["convert", "cityscapes"], ["spectra"], ["augment", "copypaste"], ["predict"]],
    ids=" ".join,
)
def test_a_cluster_writes_the_bytes_of_one_process(run, dask, street_folder, tmp_path, command):
    source, options = street_folder, []
    if command == ["predict"]:
        changes = TINY["dualpath"] | {"steps": 2, "validations": 0}
        roaddata.train("dualpath", street_folder, tmp_path / "run", **changes)
        command, source = ["predict", tmp_path / "run"], street_folder / "leftImg8bit"
        options = ["--to=masks"]
    before = len(dask.client.get_task_stream())
    run(*command, source, tmp_path / "alone", *options)
    run(*command, source, tmp_path / "spread", *options, "--cluster", dask.address)
    assert files(tmp_path / "spread") == files(tmp_path / "alone")
    assert len(dask.client.get_task_stream()) > before


def fatal_once(mark, scene):
    """Kills the first worker that comes here."""
    if not mark.exists():
        mark.touch()
        os.kill(os.getpid(), 9)
    return scene


def test_a_killed_worker_changes_no_byte(dask, street_folder, tmp_path):
    data = roaddata.load(street_folder)
    frames = [frame.tagged(str(i)) for i in range(8) for frame in data.frames]
    roaddata.save(replace(data, frames=frames), tmp_path / "alone", workers=1)
    # Late, so that the batch has written files before it is lost.
    frames[75] = frames[75].then(partial(fatal_once, tmp_path / "died"))
    with roaddata.cluster(dask.address):
        roaddata.save(replace(data, frames=frames), tmp_path / "spread")
    assert (tmp_path / "died").exists() and len(dask.client.nthreads()) == 1
    assert files(tmp_path / "spread") == files(tmp_path / "alone")
    dask.fill()


def test_a_table_on_a_cluster_is_that_of_one_process(run, dask, street_folder, tmp_path):
    options = [f"--set={key}={value}" for key, value in TINY["dualpath"].items()]
    options += ["--preset=light", "--steps=3", "--seeds=2"]
    arguments = ["ablate", "illumination", street_folder]
    alone = run.json(*arguments, tmp_path / "a/table", *options)
    spread = run.json(*arguments, tmp_path / "b/table", *options, "--cluster", dask.address)
    assert json.dumps(spread["rows"]) == json.dumps(alone["rows"])


def test_bad_files_and_bad_addresses_are_named(run, dask, street_folder, tmp_path):
    data = roaddata.load(street_folder)
    roaddata.save(data, tmp_path / "cut", "cityscapes", images="copy")
    victim = next((tmp_path / "cut").rglob("*instanceIds.png"))
    victim.write_bytes(victim.read_bytes()[:200])
    arguments = ["convert", "cityscapes", tmp_path / "cut", tmp_path / "out", "--cluster"]
    assert victim.name in run.error(*arguments, dask.address)
    assert "no Dask scheduler" in run.error(*arguments, "nonsense://127.0.0.1:1")
    assert not (tmp_path / "out").exists()
