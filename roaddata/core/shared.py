"""A read-only list that worker processes share instead of copying."""

import pickle
from collections.abc import Iterable
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawArray
from typing import Any

import numpy as np


class SharedList[T]:
    """Pickled items, end to end in one block of shared memory.

    A forked worker inherits the block, and a spawned one is handed it. The block has no name,
    so nothing stays behind when a process is killed.
    """

    def __init__(self, pickles: Iterable[bytes], room: int) -> None:
        """Takes items until one does not fit into `room` bytes."""
        self._block, bounds = RawArray("B", room), [0]
        for data in pickles:
            if bounds[-1] + len(data) > room:
                break
            bounds.append(bounds[-1] + len(data))
            memoryview(self._block).cast("B")[bounds[-2] : bounds[-1]] = data
        self._bounds = np.array(bounds)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> T:
        return pickle.loads(self._bytes(range(len(self))[index]))

    @property
    def nbytes(self) -> int:
        return len(self._block)

    def _bytes(self, index: int) -> memoryview:
        return memoryview(self._block).cast("B")[self._bounds[index] : self._bounds[index + 1]]

    def __reduce__(self) -> str | tuple[Any, ...]:
        if get_spawning_popen() is None:  # bound for a file or another machine: a real copy
            return SharedList, ([bytes(self._bytes(i)) for i in range(len(self))], self.nbytes)
        return object.__new__, (SharedList,), self.__dict__
