"""The `torch` collector: plain tensor code on any device, and the reference for the kernels."""

import torch
from torch import Tensor

from fastcem import xp
from fastcem.buffer import EpisodeBuffer, bytes_per_step
from fastcem.collect.accumulator import EpisodeAccumulator
from fastcem.envs import Task
from fastcem.network import Network, logits_of
from fastcem.streams import draw, open_stream

# Looking for finished episodes makes the host wait for a GPU, so it is done only every few steps.
_STEPS_BETWEEN_LOOKS = 8
_INDEX_BYTES = 48  # a step, while episodes are emitted


def sample(logits: Tensor, chance: Tensor) -> Tensor:
    """For each row, the first action at which the softmax's cumulative probability passes `chance`."""
    # Actions go first because torch is slow along a short last axis.
    cumulative = logits.T.contiguous().softmax(0).cumsum(0)
    return (cumulative[:-1] <= chance * cumulative[-1]).sum(0)


class TorchCollector:
    records_slopes = False

    def __init__(self, task: Task, network: Network, num_envs: int) -> None:
        self._task, self._network, self._num_envs = task, network, num_envs

    def scratch_bytes(self, episodes: int) -> int:
        accumulator = self._task.time_limit * (
            2 * bytes_per_step(self._task, keep_slopes=False) + _INDEX_BYTES
        )
        return min(episodes, self._num_envs) * (accumulator + 2 * 4 * max(self._network.sizes))

    def play(
        self,
        weights: Tensor,
        seeds: Tensor,
        first_serial: int,
        buffer: EpisodeBuffer,
        *,
        greedy: bool = False,
    ) -> None:
        for run in range(len(weights)):
            self._play_run(weights[run], seeds[run], first_serial, buffer, run, greedy)

    def _play_run(
        self, weights: Tensor, seed: Tensor, first_serial: int, buffer: EpisodeBuffer, run: int, greedy: bool
    ) -> None:
        dynamics, time_limit = self._task.dynamics, self._task.time_limit
        layers = self._network.layers(weights)
        episode_count = buffer.lengths.shape[1]
        started = min(self._num_envs, episode_count)
        accumulator = EpisodeAccumulator(buffer, run, started, time_limit)
        episodes = torch.arange(started, device=weights.device)  # what each copy plays; idle past the count
        stream = open_stream(seed, first_serial + episodes)
        state = dynamics.reset(stream)

        while (playing := episodes < episode_count).any():
            for _ in range(_STEPS_BETWEEN_LOOKS):
                features = torch.stack(dynamics.observe(state)).float()
                logits = logits_of(layers, features.T)
                actions = logits.argmax(1) if greedy else sample(logits, draw(stream, accumulator.lengths))
                state, rewards, terminated = dynamics.step(state, xp.real(actions))
                # Zero, or NaN if an observation is not finite: that ends the episode and marks its return.
                poison = xp.real((0 * features).sum(0))
                accumulator.add(features.T, actions, rewards + poison, playing)
                playing &= ~terminated & (accumulator.lengths < time_limit) & (0 * accumulator.returns == 0)

            ended = ~playing & (episodes < episode_count)
            if len(copies := ended.nonzero()[:, 0]):
                accumulator.emit(copies, episodes[copies])
                episodes[copies] = torch.arange(started, started + len(copies), device=weights.device)
                if started < episode_count:
                    stream = open_stream(seed, first_serial + episodes)
                    pairs = zip(dynamics.reset(stream), state, strict=True)
                    state = tuple(torch.where(ended, fresh, old) for fresh, old in pairs)
                started += len(copies)
