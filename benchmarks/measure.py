"""Timing for the benchmarks: ours and a peer's take turns, and the best of each is kept.

Run a benchmark from the project's root, on an idle machine: python -m benchmarks.NAME DATA
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROADDATA = (sys.executable, "-m", "roaddata")
# A child's peak memory starts at its parent's, so a small process stands between.
_WATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
code = subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL).returncode
assert str(code) in sys.argv[1].split(), f"{sys.argv[2:]} exited with {code}"
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
print(usage.ru_utime)
"""


@dataclass(frozen=True)
class Cost:
    wall: float  # seconds
    cpu: float  # seconds, over all processes
    megabytes: float | None = None  # the peak of the largest process
    user: float | None = None  # the part of `cpu` outside the kernel


def command(
    arguments: Sequence[object], clear: Path | None = None, exits: Sequence[int] = (0,)
) -> Cost:
    """The cost of a whole command, start-up included. The folder `clear` is deleted first."""
    if clear:
        shutil.rmtree(clear, ignore_errors=True)
    watcher = [sys.executable, "-c", _WATCH, " ".join(map(str, exits)), *map(str, arguments)]
    return Cost(*map(float, subprocess.check_output(watcher).split()))


def call(function: Callable[[], object]) -> Cost:
    """The cost of a call in this process."""
    wall, cpu = time.perf_counter(), time.process_time()
    function()
    return Cost(time.perf_counter() - wall, time.process_time() - cpu)


def least_cpu(job, prepare):
    """The CPU seconds of the best of up to three calls: a short first one also pays for imports."""
    seconds = []
    while len(seconds) < 3 and sum(seconds) < 1.5:
        prepare()
        seconds.append(call(job).cpu)
    return min(seconds)


def compare(title: str, rivals: Mapping[str, Callable[[], Cost]], rounds: int = 3) -> None:
    """Print each rival's best round, and how many times the first one's time it takes."""
    tried = [[measure() for measure in rivals.values()] for _ in range(rounds)]
    best = [min(costs, key=lambda cost: cost.cpu) for costs in zip(*tried, strict=True)]
    print(f"\n{title}\n{'':34}{'wall s':>9}{'CPU s':>9}{'MB':>7}{'wall x':>8}{'CPU x':>8}")
    for name, cost in zip(rivals, best, strict=True):
        memory = "-" if cost.megabytes is None else f"{cost.megabytes:.0f}"
        ratios = f"{cost.wall / best[0].wall:8.2f}{cost.cpu / best[0].cpu:8.2f}"
        print(f"{name:34}{cost.wall:9.3f}{cost.cpu:9.3f}{memory:>7}{ratios}", flush=True)
