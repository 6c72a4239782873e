"""Runs a kernel on several threads. Numba's own pools clash with torch's OpenMP and with fork."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numba
import numpy as np

from fastcem.backends.cpu.layers import Array

# In multiply-adds, of which a core does about 100,000 in a microsecond.
_WORTH_A_THREAD = 1e7
_LONG_JOB = 1e10

_NO_MORE_TICKETS = 2**40


@cache
def _pool(threads: int, process_id: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="fastcem")


class Workers:
    """The kernel takes a thread's own memory, a counter of work for each run, and then the arguments.

    Their types must be the same in every launch, since to look at them takes longer than a small job.
    """

    def __init__(self, count: int, kernel: Any) -> None:
        self.count, self._kernel = count, kernel
        self._compiled: Callable[..., int] | None = None

    def run(
        self,
        memory_of: Callable[[int], tuple[Any, ...]],
        arguments: tuple[Any, ...],
        runs: int,
        *,
        most_threads: int,
        multiply_adds: float,
    ) -> int:
        """On as many threads as pay. It adds up what they return."""
        threads = max(1, min(self.count, most_threads, int(multiply_adds / _WORTH_A_THREAD)))
        tickets: Array = np.zeros(runs, np.int64)
        if not (compiled := self._compiled):
            kinds = tuple(map(numba.typeof, (*memory_of(0), tickets, *arguments)))
            compiled = self._compiled = self._kernel.compile(kinds)

        def job(thread: int) -> int:
            return compiled(*memory_of(thread), tickets, *arguments)

        # A kernel cannot hear Ctrl-C, so during a long job this thread only listens.
        takes_part = multiply_adds < _LONG_JOB
        if takes_part and threads == 1:
            return job(0)
        pool = _pool(self.count, os.getpid())
        futures = [pool.submit(job, thread) for thread in range(takes_part, threads)]
        try:
            total = job(0) if takes_part else 0
            for future in futures:
                while wait([future], timeout=0.1).not_done:  # on Windows, an endless wait is deaf too
                    pass
                total += future.result()
            return total
        except BaseException:
            tickets[:] = _NO_MORE_TICKETS
            wait(futures)
            raise
