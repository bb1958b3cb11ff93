"""The processes that `torchrun` starts for one run. A process on its own is a team of one."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from roaddata.core.errors import RoadDataError
from roaddata.core.parallel import usable_cores
from roaddata.training.device import choose_device

_PATIENCE = timedelta(hours=1)  # the first process may be scoring or writing meanwhile


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    neighbours: int = 1  # the processes on this machine, this one included

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes and speaks."""
        return self.rank == 0

    @property
    def cores(self) -> int:
        return max(usable_cores() // self.neighbours, 1)

    def say(self, message: str) -> None:
        if self.leads:
            print(message, file=sys.stderr)

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        """This process's part. The parts in the order of their ranks make the whole."""
        first, last = (len(items) * rank // self.size for rank in (self.rank, self.rank + 1))
        return items[first:last]

    def gathered[T](self, own: T) -> list[T]:
        """What each process has, in the order of their ranks."""
        everyone: list[Any] = [own] * self.size
        if self.size > 1:
            dist.all_gather_object(everyone, own)
        return everyone

    def agree(self, own: object) -> None:
        if any(theirs != own for theirs in self.gathered(own)):
            raise RoadDataError("the processes of this run differ in their data or settings")

    def led[T](self, job: Callable[[], T]) -> T:
        """Only the leader does `job`. All get its result, or its error."""
        if self.size == 1:
            return job()
        outcome: list[Any] = [None, None]
        try:
            outcome[0] = job() if self.leads else None
        except RoadDataError as error:
            outcome[1] = str(error)
        dist.broadcast_object_list(outcome)
        if outcome[1]:
            raise RoadDataError(outcome[1])
        return outcome[0]

    def align(self, tensors: Iterator[Tensor]) -> None:
        """Give every process the leader's values."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)


@contextmanager
def assembled(device: str | None) -> Iterator[tuple[Team, torch.device]]:
    """Join the other processes, if `torchrun` started any. Each takes a GPU of its own."""
    chosen = choose_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_WORLD_SIZE" not in os.environ:
        yield Team(), chosen
        return
    if chosen.type == "cuda":
        chosen = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(chosen)
    elif chosen.type != "cpu":
        raise RoadDataError(f"several processes train on cuda or cpu, not on {chosen.type}")
    if not (joined := dist.is_initialized()):
        backend = "cpu:gloo,cuda:nccl" if chosen.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=_PATIENCE)
    try:
        neighbours = int(os.environ["LOCAL_WORLD_SIZE"])
        yield Team(dist.get_rank(), dist.get_world_size(), neighbours), chosen
    except RuntimeError as error:
        if not (isinstance(error, dist.DistError) or "gloo" in str(error)):
            raise
        raise RoadDataError(
            "another process of this run has stopped or cannot be reached; the same command "
            f"resumes the run. The cause: {' '.join(str(error).split())[:400]}"
        ) from error
    if not joined:  # not after an error, when this could wait for the others
        dist.destroy_process_group()
