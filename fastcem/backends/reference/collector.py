"""The `torch` collector: plain tensor code on any device, and the reference for the kernels."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from fastcem.envs.dynamics import Dynamics
from fastcem.episodes.accumulator import EpisodeAccumulator, Finished, Played, fill
from fastcem.episodes.buffer import EpisodeBuffer, Layout
from fastcem.episodes.interfaces import Collector, Request
from fastcem.policy.agent import Agent
from fastcem.policy.heads import Composite, masked
from fastcem.tracing import xp
from fastcem.tracing.streams import Stream, interpreted, open_stream
from fastcem.tracing.xp import State

# Looking for finished episodes makes the host wait for a GPU, so it is done only every few steps.
_STEPS_BETWEEN_LOOKS = 16
_INDEX_BYTES = 24  # a step, while episodes are emitted


class TorchCollector(Collector):
    def __init__(self, dynamics: Dynamics, agent: Agent, time_limit: int, device: torch.device, num_envs: int) -> None:
        self.layout = Layout.of(agent, time_limit)
        assert not isinstance(agent.head, Composite), "dynamics have no such actions"
        self._agent, self._head, self._num_envs = agent, agent.head, num_envs
        self._reset, self._observe, self._step, self._mask = map(interpreted, dynamics.sources)
        self._tables = [
            torch.tensor(table, dtype=xp.real_dtype(device), device=device) for table in dynamics.all_tables
        ]

    def scratch_bytes(self, episodes: int, time_limit: int) -> int:
        step_bytes = 2 * self.layout.bytes_per_step + _INDEX_BYTES
        steps = time_limit + 4 * _STEPS_BETWEEN_LOOKS
        return min(episodes, self._num_envs) * (steps * step_bytes + 2 * 4 * max(self._agent.model.sizes[1:]))

    @torch.no_grad()
    def play(self, request: Request, buffer: EpisodeBuffer) -> None:
        for run in range(len(request.weights)):
            fill(buffer, run, self._play_run(request, run, buffer))

    def _play_run(self, request: Request, run: int, buffer: EpisodeBuffer) -> Iterator[Finished]:
        episode_count, layout = buffer.lengths.shape[1], buffer.layout
        device, outputs_of = request.weights.device, self._agent.model.function(request.weights[run])
        copies = torch.arange(min(self._num_envs, episode_count), device=device)
        accumulator = EpisodeAccumulator(layout, len(copies), device, keep_steps=buffer.keeps_steps)

        def begin(free: Tensor, first: int) -> State:
            episodes = torch.arange(first, first + len(free), device=device)
            accumulator.begin(free, episodes)
            return tuple(self._reset(_stream(request, run, episodes, request.group_size), self._tables))

        state, started = begin(copies, 0), len(copies)
        while len(copies):
            state, ended = self.advance(request, run, outputs_of, state, accumulator, copies)
            if not len(free := copies[ended]):
                continue
            yield accumulator.emit(free)
            going = (~ended).nonzero()[:, 0]
            copies, state = copies[going], tuple(part[going] for part in state)
            if len(free := free[: episode_count - started]):
                state = tuple(torch.cat(parts) for parts in zip(state, begin(free, started), strict=True))
                copies, started = torch.cat([copies, free]), started + len(free)

    def advance(
        self,
        request: Request,
        run: int,
        outputs_of: Callable[[Tensor], Tensor],
        state: State,
        accumulator: EpisodeAccumulator,
        copies: Tensor,
    ) -> tuple[State, Tensor]:
        """Take a few steps without waiting for the device. Also says whose episodes have ended."""
        head, time_limit, episodes = self._head, accumulator.time_limit, accumulator.episodes[copies]
        ahead = torch.arange(min(_STEPS_BETWEEN_LOOKS, time_limit), device=copies.device)
        numbers = accumulator.held.lengths[copies] + ahead[:, None]  # [step, copy]
        self.lane_steps += numbers.numel()
        world, steps, randomness = _stream(request, run, episodes, request.group_size), [], None
        mask = copies.new_empty(len(copies), 0, dtype=torch.uint8)
        if not request.greedy:
            stream, parts = _stream(request, run, episodes[:, None], 1), torch.arange(head.parts, device=copies.device)
            randomness = head.randomness(stream, numbers[..., None], request.sticky[run], parts).float()
            if request.noise is not None and head.reals:
                randomness *= request.noise[run] / head.noise
        for index, number in enumerate(numbers):
            observation = torch.stack(self._observe(state, self._tables)).float().T
            if self._agent.is_masked:
                mask = torch.stack(self._mask(state, self._tables), 1).to(torch.uint8)
            action = self._choose(outputs_of(observation), mask, None if randomness is None else randomness[index])
            state, reward, terminated = self._step(state, xp.real(action).unbind(1), world, number, self._tables)
            steps.append(Played(observation, action, mask, reward, terminated))

        played = Played(*(torch.stack(column) for column in zip(*steps, strict=True)))
        # An observation that is not finite spoils the reward, and such a reward ends the episode.
        played.rewards.add_((0 * played.observations).sum(2))
        return state, accumulator.add(copies, played, request.gamma)

    def _choose(self, outputs: Tensor, mask: Tensor, randomness: Tensor | None) -> Tensor:
        head, outputs = self._head, masked(outputs, mask)
        if randomness is None:
            return head.best(outputs)
        action = head.sample(outputs, randomness)
        if not self._agent.is_masked:
            return action
        # A GPU adds up chances in any order, so rounding can leave a sliver for an illegal choice.
        legal = [own.gather(1, action[:, part, None]) for part, own in enumerate(mask.split(head.choices, 1))]
        return torch.where(torch.cat(legal, 1) == 1, action, head.best(outputs))


def _stream(request: Request, run: int, episodes: Tensor, group_size: int) -> Stream:
    return open_stream(request.seeds[run], request.first_serial + episodes - episodes % group_size)
