"""Runs a kernel on several threads. Numba's own pools clash with torch's OpenMP and with fork."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from fastcem.kernels.cpu.layers import Array

# In multiply-adds, of which a core does about 100,000 in a microsecond.
_WORTH_A_THREAD = 1e7
_LONG_JOB = 1e10

_NO_MORE_TICKETS = 2**40


class Workers:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="fastcem")

    def run(self, job: Callable[[int, Array], None], runs: int, *, most_threads: int, multiply_adds: float) -> None:
        """Call `job(thread, tickets)` on as many threads as pay. They take work from a counter a run."""
        threads = max(1, min(self.count, most_threads, int(multiply_adds / _WORTH_A_THREAD)))
        tickets = np.zeros(runs, np.int64)
        # A kernel cannot hear Ctrl-C, so during a long job this thread only listens.
        takes_part = multiply_adds < _LONG_JOB
        futures = [self._pool.submit(job, thread, tickets) for thread in range(takes_part, threads)]
        try:
            if takes_part:
                job(0, tickets)
            for future in futures:
                future.result()
        except BaseException:
            tickets[:] = _NO_MORE_TICKETS
            wait(futures)
            raise
