"""Per-frame work on a Dask cluster whose machines share their storage."""

import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from roaddata.core.errors import RoadDataError

_BATCH_SECONDS = 0.25
_PATIENCE_SECONDS = 10
_client: ContextVar[Any] = ContextVar("client", default=None)
_is_worker = False
_jobs: dict[str, Any] = {}  # on a worker: the latest, unpickled


@contextmanager
def cluster(address: str) -> Iterator[None]:
    """Within this block, per-frame work and an ablation's runs go to the Dask scheduler there."""
    from distributed import Client

    try:
        client = Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RoadDataError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, _PATIENCE_SECONDS)
        except TimeoutError as error:
            raise RoadDataError(f"no `dask worker` has joined {address}") from error
        token = _client.set(client)
        try:
            yield
        finally:
            _client.reset(token)


def on_a_worker[R](job: Callable[[], R]) -> R:
    """For what depends on the workers' device. Without a cluster, it is done here."""
    return _client.get().submit(job, pure=False).result() if is_in_use() else job()


def is_in_use() -> bool:
    return _client.get() is not None


def require_shared(folder: Path) -> None:
    """A worker with a disk of its own would write there, and the output would lack its files."""
    seen = _client.get().run(Path.is_dir, folder) if is_in_use() else {}
    if blind := sorted(worker for worker, found in seen.items() if not found):
        raise RoadDataError(
            f"the worker {blind[0]} cannot see {folder.parent}; a cluster needs shared storage"
        )


def make_way(path: Path | str) -> None:
    """On a worker, remove what an earlier attempt wrote before its own worker died."""
    if _is_worker:
        Path(path).unlink(missing_ok=True)


def cluster_map[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """In order. Both are sent to each worker once, and then only ranges of positions."""
    from distributed import CancelledError, KilledWorker

    client, in_flight, start, size = _client.get(), deque[Any](), 0, 1
    job = client.submit(bytes, pickle.dumps((function, items)), pure=False)
    most = 4 * max(sum(client.nthreads().values()), 1)
    try:
        while start < len(items) or in_flight:
            while start < len(items) and len(in_flight) < most:
                batch = range(start, start := min(start + size, len(items)))
                in_flight.append(client.submit(_run_batch, job.key + "/", job, batch, pure=False))
            results, seconds = in_flight.popleft().result()
            size = max(min(int(_BATCH_SECONDS * len(results) / seconds), len(items) // most), 1)
            yield from results
    except KilledWorker as error:
        raise RoadDataError("one batch has killed several workers; is memory short?") from error
    finally:
        # A task cannot be stopped, and may still write.
        with suppress(TimeoutError, CancelledError):
            for future in in_flight:
                future.exception(_PATIENCE_SECONDS)


def _run_batch(name: str, job: bytes, batch: range) -> tuple[list[Any], float]:
    global _is_worker, _jobs
    _is_worker, _jobs = True, (latest := {name: _jobs.get(name) or pickle.loads(job)})
    (function, items), started = latest[name], time.perf_counter()
    return [function(items[index]) for index in batch], time.perf_counter() - started + 1e-6
