"""The `torch` collector: plain tensor code on any device, and the reference for the kernels."""

import torch
from torch import Tensor

from fastcem import xp
from fastcem.buffer import EpisodeBuffer, Layout, bytes_per_step
from fastcem.collect.accumulator import EpisodeAccumulator
from fastcem.envs import Task
from fastcem.network import Network, logits_of
from fastcem.streams import Stream, draw, open_stream
from fastcem.xp import State

# Looking for finished episodes makes the host wait for a GPU, so it is done only every few steps.
_STEPS_BETWEEN_LOOKS = 16
_INDEX_BYTES = 24  # a step, while episodes are emitted


def sample(logits: Tensor, chance: Tensor) -> Tensor:
    """For each row, the first action at which the softmax's cumulative probability passes `chance`."""
    # Actions go first because torch is slow along a short last axis.
    cumulative = logits.T.contiguous().softmax(0).cumsum(0)
    return (cumulative[:-1] <= chance * cumulative[-1]).sum(0)


class TorchCollector:
    layout = Layout(slopes=False, time_major=False)

    def __init__(self, task: Task, network: Network, num_envs: int) -> None:
        self._task, self._network, self._num_envs = task, network, num_envs

    def scratch_bytes(self, episodes: int) -> int:
        step_bytes = bytes_per_step(self._task, self.layout) + _INDEX_BYTES
        steps = self._task.time_limit + 4 * _STEPS_BETWEEN_LOOKS
        return min(episodes, self._num_envs) * (steps * step_bytes + 2 * 4 * max(self._network.sizes))

    def play(
        self, weights: Tensor, seeds: Tensor, first_serial: int, buffer: EpisodeBuffer, *, greedy: bool = False
    ) -> None:
        for run in range(len(weights)):
            self._play_run(weights[run], seeds[run], first_serial, buffer, run, greedy)

    def _play_run(
        self, weights: Tensor, seed: Tensor, first_serial: int, buffer: EpisodeBuffer, run: int, greedy: bool
    ) -> None:
        reset, layers = self._task.dynamics.reset, self._network.layers(weights)
        episode_count = buffer.lengths.shape[1]
        started = min(self._num_envs, episode_count)
        accumulator = EpisodeAccumulator(buffer, run, started, self._task.time_limit)
        copies = episodes = torch.arange(started, device=weights.device)
        state = reset(open_stream(seed, first_serial + episodes))

        while len(copies):
            stream = None if greedy else open_stream(seed, first_serial + episodes)
            state, ended = self._advance(layers, state, stream, accumulator, copies)
            if not len(finished := ended.nonzero()[:, 0]):
                continue
            free, going = copies[finished], (~ended).nonzero()[:, 0]
            accumulator.emit(free, episodes[finished])
            copies, episodes, state = copies[going], episodes[going], tuple(part[going] for part in state)
            if count := min(len(free), episode_count - started):
                fresh = torch.arange(started, started + count, device=weights.device)
                fresh_state = reset(open_stream(seed, first_serial + fresh))
                copies, episodes = torch.cat([copies, free[:count]]), torch.cat([episodes, fresh])
                state = tuple(torch.cat(parts) for parts in zip(state, fresh_state, strict=True))
                started += count

    def _advance(
        self,
        layers: list[tuple[Tensor, Tensor]],
        state: State,
        stream: Stream | None,
        accumulator: EpisodeAccumulator,
        copies: Tensor,
    ) -> tuple[State, Tensor]:
        """Take a few steps, greedy ones if there is no stream. Also says whose episodes have ended."""
        dynamics, time_limit = self._task.dynamics, self._task.time_limit
        ahead = torch.arange(min(_STEPS_BETWEEN_LOOKS, time_limit), device=copies.device)
        numbers = accumulator.lengths[copies] + ahead[:, None]  # [step, copy]
        chances = [None] * len(ahead) if stream is None else draw(stream, numbers).float().unbind()
        zero, steps = torch.zeros_like(state[0]), []
        for chance in chances:
            observation = torch.stack(dynamics.observe(state)).float().T
            logits = logits_of(layers, observation)
            action = logits.argmax(1) if chance is None else sample(logits, chance)
            state, reward, terminated = dynamics.step(state, xp.real(action))
            steps.append((observation, action, zero + reward, terminated))

        observations, actions, rewards, terminated = (torch.stack(column) for column in zip(*steps, strict=True))
        # An observation that is not finite spoils the reward, and such a reward ends the episode.
        rewards += (0 * observations).sum(2)
        ends = terminated | (numbers + 1 >= time_limit) | ~rewards.isfinite()
        accumulator.add(copies, observations, actions, rewards, played=ends.cumsum(0) == ends.long())
        return state, ends.any(0)
