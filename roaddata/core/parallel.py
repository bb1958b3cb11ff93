"""An ordered map over processes, with a progress bar."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing.context import BaseContext
from typing import Any

from roaddata.core import cluster
from roaddata.core.errors import BadFile, RoadDataError

_BATCH_SECONDS = 0.05
_WORTH_A_POOL_SECONDS = 0.15
_job: tuple[Callable[[Any], Any], Sequence[Any]]


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parallel_map[T, R](
    function: Callable[[T], R], items: Sequence[T], *, workers: int | None = None, title: str = ""
) -> Iterator[R | BadFile]:
    """Yield `function(item)` for each item in order, or the `BadFile` that it raised."""
    return progress(spread(function, items, workers), len(items), title)


def spread[T, R](
    function: Callable[[T], R], items: Sequence[T], workers: int | None = None
) -> Iterator[R | BadFile]:
    """As `parallel_map`, without the bar. A cluster that is in use takes the place of `workers`."""
    if cluster.is_in_use():
        return cluster.cluster_map(partial(_attempt, function), items)
    return _results(function, items, (workers or usable_cores()) if may_start_processes() else 1)


def process_context() -> BaseContext:
    """Fork on Linux, unless the program has chosen to spawn.

    A forked worker starts with its parent's imports and data, which take longer to load again
    than most commands take to run.
    """
    spawns = sys.platform != "linux" or multiprocessing.get_start_method(True) == "spawn"
    return multiprocessing.get_context("spawn" if spawns else "fork")


def may_start_processes() -> bool:
    """Not in a worker of Dask or of a DataLoader."""
    return not multiprocessing.current_process().daemon


def progress[R](results: Iterator[R], total: int, title: str) -> Iterator[R]:
    """Pass `results` on, with a bar if a person is watching."""
    if not sys.stderr.isatty():
        return results
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # no thread, since workers may be forked
    return iter(tqdm(results, title, total, leave=False, unit="frame"))


def _results[T, R](
    function: Callable[[T], R], items: Sequence[T], workers: int
) -> Iterator[R | BadFile]:
    # Work starts here, which shows how long an item takes. The first also pays for imports.
    done, spent = 0, 0.0
    while done < len(items):
        started = time.perf_counter()
        result = _attempt(function, items[done])
        spent += (time.perf_counter() - started) * bool(done)
        done += 1
        yield result
        each, left = spent / max(done - 1, 1), len(items) - done
        if workers > 1 and left > 1 and each * left > _WORTH_A_POOL_SECONDS:
            size = max(1, min(int(_BATCH_SECONDS / each), left // workers))
            batches = [range(i, min(i + size, len(items))) for i in range(done, len(items), size)]
            yield from _pooled(function, items, batches, min(workers, len(batches)))
            return


def _pooled[T, R](
    function: Callable[[T], R], items: Sequence[T], batches: Sequence[range], workers: int
) -> Iterator[R | BadFile]:
    from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor  # slow to import

    workers = min(workers, 61) if sys.platform == "win32" else workers  # the most that it allows
    pool = ProcessPoolExecutor(workers, process_context(), _start_worker, (function, items))
    in_flight: deque[Future[list[Any]]] = deque()
    try:
        for batch in batches:
            in_flight.append(pool.submit(_run_batch, batch))
            if len(in_flight) > 4 * workers:
                yield from in_flight.popleft().result()
        while in_flight:
            yield from in_flight.popleft().result()
    except BrokenExecutor as error:
        raise RoadDataError("a worker process died; if memory ran out, lower --workers") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _attempt[T, R](function: Callable[[T], R], item: T) -> R | BadFile:
    try:
        return function(item)
    except BadFile as fault:
        return BadFile(fault.path, fault.cause)  # without the traceback, which holds the frame


def _start_worker(function: Callable[[Any], Any], items: Sequence[Any]) -> None:
    global _job
    _job = function, items
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_batch(batch: range) -> list[Any]:
    function, items = _job
    return [_attempt(function, items[index]) for index in batch]
