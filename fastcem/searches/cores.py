"""Spreads the calls of a score over one machine's cores: threads for a batched score, and processes for another."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numba

from fastcem.backends.cpu.layers import Array
from fastcem.backends.external.shipping import pickles_of
from fastcem.backends.external.worker import Worker
from fastcem.searches.calls import ScoreFunction, WorkerScore

# Seconds of scoring on one core: in all, and at a time.
_BEFORE_SPREADING, _WORTH_SPREADING = 0.1, 0.001
_USE_PER_TRIAL = 30  # so trials of the slower way take a thirtieth of the time at most


class Cores:
    """It scores alone or on all of them, whichever was faster when last tried. The scores are the same."""

    def __init__(self, score: ScoreFunction, count: int) -> None:
        self._score, self._count = score, count
        self._pool: ThreadPoolExecutor | None = None
        self._workers: list[Worker] = []
        self._pace = {False: 0.0, True: 0.0}  # seconds an object, by whether the calls are spread
        self._since_trial, self._warm_cores = 0.0, 0

    @property
    def ready(self) -> int:
        return self._count if self._pool else 1 + sum(worker.is_ready for worker in self._workers)

    def fill(self, objects: Array, scores: Array) -> None:
        if failure := next((worker.failure for worker in self._workers if worker.failure), None):
            self._go_on_alone(f"a worker could not start. {failure}")
        ready, began = self.ready, time.perf_counter()
        spreads = ready > 1 and len(objects) > self._score.part and self._chooses_to_spread(len(objects))
        (self._spread if spreads else self._score.fill)(objects, scores)
        seconds, was_warm, self._warm_cores = time.perf_counter() - began, ready == self._warm_cores, ready
        if not was_warm or not len(objects):  # a first call may import or compile
            return
        pace = seconds / len(objects)
        self._pace[spreads] = (pace + (self._pace[spreads] or pace)) / 2
        self._since_trial += seconds
        is_worth_it = self._since_trial > _BEFORE_SPREADING and pace * len(objects) > _WORTH_SPREADING
        if is_worth_it and self._count > 1 and not (self._pool or self._workers):
            self._start()

    def _chooses_to_spread(self, objects: int) -> bool:
        pays = self._pace[True] < self._pace[False]
        if not self._pace[True] or self._since_trial < _USE_PER_TRIAL * max(self._pace.values()) * objects:
            return pays
        self._since_trial = 0
        return not pays

    def _start(self) -> None:
        if self._score.batched:
            with suppress(ValueError):  # no parallel function of Numba's has run
                if numba.threading_layer() == "workqueue":  # it aborts if two threads use it, and has every core
                    self._count = 1
            self._pool = ThreadPoolExecutor(self._count, thread_name_prefix="fastcem")
            return
        try:
            pickles = pickles_of((partial(WorkerScore, self._score), None))
        except Exception as error:
            self._go_on_alone(f"it cannot be pickled: {error}")
        else:
            self._workers = [Worker(pickles) for _ in range(self._count - 1)]

    def _spread(self, objects: Array, scores: Array) -> None:
        if self._pool:
            cuts = [slice(first, first + self._score.part) for first in range(0, len(objects), self._score.part)]
            list(self._pool.map(lambda cut: self._score.fill(objects[cut], scores[cut]), cuts))
            return
        workers = [worker for worker in self._workers if worker.is_ready]
        # Interleaved, since the objects of one population are alike in cost.
        own, *shares = (slice(first, None, len(workers) + 1) for first in range(len(workers) + 1))
        for worker, share in zip(workers, shares, strict=True):
            worker.send(objects[share])
        self._score.fill(objects[own], scores[own])
        for worker, share in zip(workers, shares, strict=True):
            scores[share] = worker.receive()

    def _go_on_alone(self, cause: str) -> None:
        warnings.warn(f"The score runs in one process, since {cause}", stacklevel=1)
        self.close()
        self._count = 1

    def close(self) -> None:
        while self._workers:
            self._workers.pop().kill()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
