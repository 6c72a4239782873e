"""Runs a kernel on several threads. Numba's own pools clash with torch's OpenMP and with fork."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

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
    def __init__(self, count: int) -> None:
        self.count = count

    def run(self, job: Callable[[int, Array], int], runs: int, *, most_threads: int, multiply_adds: float) -> int:
        """Call `job(thread, tickets)` on as many threads as pay, and add up what they return.

        They take work from a counter a run.
        """
        threads = max(1, min(self.count, most_threads, int(multiply_adds / _WORTH_A_THREAD)))
        tickets = np.zeros(runs, np.int64)
        # A kernel cannot hear Ctrl-C, so during a long job this thread only listens.
        takes_part = multiply_adds < _LONG_JOB
        if takes_part and threads == 1:
            return job(0, tickets)
        pool = _pool(self.count, os.getpid())
        futures = [pool.submit(job, thread, tickets) for thread in range(takes_part, threads)]
        try:
            total = job(0, tickets) if takes_part else 0
            for future in futures:
                while wait([future], timeout=0.1).not_done:  # on Windows, an endless wait is deaf too
                    pass
                total += future.result()
            return total
        except BaseException:
            tickets[:] = _NO_MORE_TICKETS
            wait(futures)
            raise
