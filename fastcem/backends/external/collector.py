"""The `gymnasium` and `envpool` collector. The policy acts on the CPU, beside the environments, on any device."""

import time
import warnings
from collections.abc import Callable, Iterator

from fastcem.backends.external.player import Job, Player
from fastcem.backends.external.shipping import pickles_of
from fastcem.backends.external.worker import Worker
from fastcem.envs.infos import Figures
from fastcem.episodes.accumulator import Finished, fill
from fastcem.episodes.buffer import EpisodeBuffer, Layout
from fastcem.episodes.interfaces import Collector, Request
from fastcem.errors import TrainingError

# A worker takes seconds of another core to start, and a millisecond a batch.
_SECONDS_BEFORE_WORKERS = 0.3
_SECONDS_A_SHARE = 0.005


class ExternalCollector(Collector):
    """With `wait_for_workers`, who plays an episode never depends on the clock.

    Without it, workers start once they would pay and join in when ready, which is right only where an
    episode is the same whoever plays it.
    """

    def __init__(
        self,
        layout: Layout,
        make_player: Callable[[], Player],
        check_in_worker: Callable[[], None],
        copies: int,
        processes: int,
        *,
        wait_for_workers: bool,
        evaluates_alone: bool,
    ) -> None:
        self.layout, self._make_player, self._copies = layout, make_player, copies
        self._processes, self._wait_for_workers = processes, wait_for_workers
        self._player, self._check_in_worker = make_player(), check_in_worker
        self.evaluates_alone = evaluates_alone
        self._workers: list[Worker] = []
        self._seconds_played = 0.0

    def scratch_bytes(self, episodes: int, time_limit: int) -> int:
        copies = min(episodes, self._copies * self._processes)
        return (copies + episodes) * time_limit * self.layout.bytes_per_step

    def play(self, request: Request, buffer: EpisodeBuffer) -> None:
        runs, episodes = buffer.lengths.shape
        self.figures = []
        if not runs:
            self._player.load_kernels()
        try:
            if self._wait_for_workers and not self._workers:
                self._start_workers(self._processes - 1)
            for run in range(runs):
                own = request.of_run(run, "cpu")
                job, figures = Job(own, range(episodes), buffer.keeps_steps, buffer.layout), list[Figures]()
                fill(buffer, run, _episodes(self._share_out(job), figures))
                self.figures.append(figures)
            if self.counts_lanes:
                self.lane_steps += buffer.lengths.sum() + self._player.idle_steps
                self._player.idle_steps = 0
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for worker in self._workers:  # so that all close their environments at once
            worker.dismiss()
        try:
            self._player.close()
        finally:
            self._end_workers()

    def _end_workers(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def _share_out(self, job: Job) -> Iterator[Finished | Figures]:
        if failed := next((worker for worker in self._workers if worker.failure), None):
            if failed.has_died:
                raise TrainingError(failed.failure)
            self._play_alone(f"a worker could not start. {failed.failure}")
        began, count = time.perf_counter(), 1 if self.evaluates_alone and not job.keep_steps else len(job.episodes)
        workers = [worker for worker in self._workers if worker.is_ready][: count - 1]
        # Interleaved, since the episodes of a group are alike in length.
        shares = [job._replace(episodes=job.episodes[index :: len(workers) + 1]) for index in range(len(workers) + 1)]
        for worker, share in zip(workers, shares[1:], strict=True):
            worker.send(share)

        def check_workers() -> None:
            for worker in workers:
                worker.check()

        yield from self._player.play(shares[0], check_workers)
        for worker in workers:
            yield from worker.receive()

        self._seconds_played += (seconds := time.perf_counter() - began)
        if not self._workers and self._seconds_played > _SECONDS_BEFORE_WORKERS:
            self._start_workers(min(self._processes, count, int(seconds / _SECONDS_A_SHARE)) - 1)

    def _start_workers(self, count: int) -> None:
        if count < 1:
            return
        try:
            pickles = pickles_of((self._make_player, self._check_in_worker))
        except Exception as error:
            self._play_alone(f"it cannot be pickled: {error}")
            return
        self._workers = [Worker(pickles) for _ in range(count)]
        for worker in self._workers if self._wait_for_workers else []:
            worker.wait_until_started()

    def _play_alone(self, cause: str) -> None:
        warnings.warn(f"The environment is played in one process, since {cause}", stacklevel=1)
        self._end_workers()
        self._processes = 1


def _episodes(results: Iterator[Finished | Figures], figures: list[Figures]) -> Iterator[Finished]:
    for result in results:
        if isinstance(result, Finished):
            yield result
        else:
            figures.append(result)
