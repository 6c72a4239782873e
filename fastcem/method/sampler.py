"""Step 1: plays episodes to their own end, however long, in memory that follows their length.

A buffer has room for so many steps of each episode. If an episode fills it, the batch is played again in a larger
one. Where the task has no time limit, one such episode is first played on, to see whether it ends at all.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcem.backends.choice import Backend
from fastcem.backends.memory import require_room
from fastcem.envs.dynamics import Dynamics
from fastcem.envs.infos import means_of
from fastcem.envs.task import Task
from fastcem.episodes.buffer import OF_STEPS, EpisodeBuffer
from fastcem.episodes.interfaces import Request
from fastcem.errors import RunsFailed
from fastcem.method.progress import PerRun
from fastcem.method.state import TrainState
from fastcem.system.ranks import Ranks, Share

ENDLESS = 100_000  # steps, after which an episode is taken never to end
_MOST_RESERVED = 2**26  # bytes; a larger buffer takes memory only as its episodes grow


class Rollouts(NamedTuple):
    """A batch of episodes, of which this rank holds a share."""

    buffer: EpisodeBuffer
    share: Share
    met_endless: bool
    spare_steps: int  # for each run, in episodes that were played again or only to see their end
    info: PerRun | None  # for each run, the means of the numbers in its episodes' last `info`

    @property
    def returns(self) -> Tensor:
        return self.share.joined(self.buffer.returns)

    @property
    def lengths(self) -> Tensor:
        return self.share.joined(self.buffer.lengths)

    def steps(self, *names: str, chosen: Tensor | None = None) -> list[Tensor]:
        """These fields of the only run's steps on all ranks, episode after episode: of all, or of a mask of them."""
        share = self.share
        rows = self.buffer.rows(0, slice(None) if chosen is None else share.own(chosen[None])[0])
        own = [getattr(self.buffer, name)[0].index_select(0, rows) for name in names]
        if share.ranks.size == 1:
            return own
        lengths = self.lengths[0] if chosen is None else self.lengths[0] * chosen
        before, after = int(lengths[: share.start].sum()), int(lengths[share.start + share.size :].sum())
        return list(share.ranks.add_up(*(torch.nn.functional.pad(each, (0, 0, before, after)) for each in own)))


class Sampler:
    def __init__(self, task: Task, backend: Backend, ranks: Ranks, first_room: int, *, keep_rewards: bool) -> None:
        self._layout = backend.collector.layout._replace(rewards=int(keep_rewards))
        self.task, self.backend, self.ranks, self.first_room = task, backend, ranks, first_room
        self._reusable: EpisodeBuffer | None = None

    def play(self, request: Request, episodes: int, room: int, *, keep_steps: bool, may_scout: bool = True) -> Rollouts:
        """The steps that are kept last until the next such batch, or for good after `give_away`."""
        task, collector, runs, spare_steps = self.task, self.backend.collector, request.seeds.shape[0], 0
        share = self.ranks.share(
            episodes, episodes if collector.evaluates_alone and not keep_steps else request.group_size
        )
        own_request = request._replace(first_serial=request.first_serial + share.start) if share.start else request
        room = max(room, self.first_room if keep_steps else task.time_limit)
        while True:
            collector.play(own_request, buffer := self.buffer_for(runs, share.size, room, keep_steps=keep_steps))
            played = Rollouts(buffer, share, False, spare_steps, self._info())
            if room >= task.time_limit and not (task.may_outlast_cut and may_scout and room < ENDLESS):
                return played
            filled = (lengths := played.lengths.cpu()) == room
            if room < task.time_limit and filled.any():
                room = min(4 * room, task.time_limit)
            elif len(cut := filled[:, :: request.group_size].nonzero()):  # a group's first can be played alone
                run, group = cut[0].tolist()
                length = self._uncut_length(request.of_run(run), group * request.group_size)
                spare_steps += length
                # One that is shorter this time tells nothing: the environment does not replay a seed.
                if not room <= length < ENDLESS:
                    return played._replace(met_endless=length == ENDLESS, spare_steps=spare_steps)
                room = min(2 * length, ENDLESS)
            else:
                return played
            spare_steps += int(lengths.sum()) // runs
            del buffer, played  # or both batches would take memory
            if keep_steps:
                require_room(self.backend, runs, share.size, room)

    def _info(self) -> PerRun | None:
        """Only the first rank gets it."""
        if not (own := self.backend.collector.figures):
            return None
        by_run = zip(*self.ranks.to_first(own), strict=True)
        means = [means_of(figures for of_rank in run for figures in of_rank) for run in by_run]
        return np.array(means, object) if any(means) else None

    def _uncut_length(self, request: Request, episode: int) -> int:
        buffer = self.buffer_for(1, 1, ENDLESS, keep_steps=False)
        self.backend.collector.play(request._replace(first_serial=request.first_serial + episode, group_size=1), buffer)
        return self.ranks.from_first(int(buffer.lengths[0, 0]))

    def buffer_for(self, runs: int, episodes: int, room: int, *, keep_steps: bool) -> EpisodeBuffer:
        if keep_steps and self._reusable and self._reusable.holds(runs, episodes, room):
            self._reusable = self._reusable.first(runs)
            return self._reusable
        if keep_steps:
            self.give_away()  # so that there are never two
        layout = self._layout._replace(time_limit=room)
        buffer = EpisodeBuffer.empty(layout, runs, episodes, self.backend.device, keep_steps=keep_steps)
        self._reusable = buffer if keep_steps else self._reusable
        return buffer

    def give_away(self) -> None:
        self._reusable = None

    def close(self) -> None:
        self.give_away()
        self.backend.collector.close()

    @contextmanager
    def reserving(self, episodes: int, room: int) -> Iterator[None]:
        """Meanwhile, another core has the system back a small buffer with memory.

        In a virtual machine, the first touch of a page can take three times as long as playing the steps that fill it.
        """
        room, is_compiled = max(room, self.first_room), self.backend.name == "fused" and self.backend.has_numba
        if not is_compiled or self.ranks.size > 1 or episodes * room * self._layout.bytes_per_step > _MOST_RESERVED:
            yield
            return
        batch = self.buffer_for(1, episodes, room, keep_steps=True).arrays
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: [getattr(batch, name).fill(0) for name in OF_STEPS])
            yield

    def load_kernels(self) -> None:
        """Load or compile the collector's kernel and the shortcut's, by launching them on no runs at all."""
        weights, buffer, elite = self.no_runs()
        self.backend.collector.play(Request(weights, buffer.lengths[:, 0], buffer.lengths[:, 0], 0), buffer)
        if not self._layout.rewards:  # where steps are ranked, it is not used
            self.backend.recorded_cross_entropy(weights, buffer, elite)

    def no_runs(self) -> tuple[Tensor, EpisodeBuffer, Tensor]:
        """Their weights, batch and elites."""
        buffer = EpisodeBuffer.empty(self._layout._replace(time_limit=1), 0, 1, self.backend.device)
        return buffer.observations.new_empty(0, self.backend.agent.model.weight_count), buffer, buffer.lengths > 0

    def require_finite(self, state: TrainState, episodes: Rollouts, total_returns: PerRun) -> None:
        """Collectors end an episode at its first non-finite observation or reward, and spoil its return."""
        if (finite := np.isfinite(total_returns)).all():
            return
        place, buffer = "on another rank", episodes.buffer
        for run, episode in (~buffer.returns.isfinite()).nonzero()[:1].tolist():
            place = f"at step {int(buffer.lengths[run, episode])} of episode {episode} of a batch"
        fault = "observation or reward"
        if self.backend.agent.features.indexed:
            fault = "reward, or a state outside its space"
        if self.backend.agent.is_masked and isinstance(self.task.played_by, Dynamics):
            fault += ", or a mask with no legal action,"
        raise RunsFailed(
            f"{self.task.name} gave a non-finite {fault} {place}.", state.constants.numbers[~finite].tolist()
        )
