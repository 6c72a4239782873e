"""The `fused` collector on the CPU: launches the rollout kernel."""

import math

import numpy as np
from torch import Tensor

from fastcem.buffer import SHARE, Batch, EpisodeBuffer, Layout, bytes_per_step
from fastcem.envs import Task
from fastcem.kernels.cpu.accumulator import Accumulator
from fastcem.kernels.cpu.layers import Array, Layers
from fastcem.kernels.cpu.rollout import Scratch, rollout_kernel
from fastcem.kernels.cpu.vector import LANES
from fastcem.kernels.cpu.workers import Workers
from fastcem.network import Network

_STEP_COST = 400  # of sampling, physics and recording, in multiply-adds


class CpuCollector:
    layout = Layout(slopes=True, time_major=False)

    def __init__(self, task: Task, network: Network, workers: Workers, num_envs: int | None) -> None:
        self._task, self._network, self._workers = task, network, workers
        self._kernel = rollout_kernel(task.dynamics)
        self._sizes = np.array(network.sizes)
        num_envs = num_envs or LANES * workers.count
        self._threads = min(workers.count, math.ceil(num_envs / LANES))
        self._lanes = min(LANES, num_envs // self._threads)
        self._mean_length = min(task.time_limit, 32.0)  # of the latest episodes, to judge the next job's size
        self._memory: dict[int, tuple[Layers, Scratch, Accumulator]] = {}

    def _memory_of(self, thread: int, batch: Batch[Array]) -> tuple[Layers, Scratch, Accumulator]:
        if thread not in self._memory:
            sizes = self._network.sizes
            accumulator = Accumulator.zeros(sizes, self._task.time_limit, batch.actions.dtype)
            self._memory[thread] = Layers.zeros(sizes), Scratch.zeros(sizes), accumulator
        return self._memory[thread]

    def scratch_bytes(self, episodes: int) -> int:
        accumulator = self._task.time_limit * LANES * bytes_per_step(self._task, self.layout)
        threads = min(self._threads, math.ceil(episodes / SHARE))
        return threads * (accumulator + Layers.bytes_for(self._network.sizes))

    def play(
        self, weights: Tensor, seeds: Tensor, first_serial: int, buffer: EpisodeBuffer, *, greedy: bool = False
    ) -> None:
        runs, episodes = buffer.lengths.shape
        batch, stretches = buffer.arrays, np.zeros(runs, np.int64)
        policies = weights.numpy(), self._sizes, seeds.numpy()
        arguments = *policies, int(first_serial), self._task.time_limit, self._lanes, greedy, batch, stretches
        self._workers.run(
            lambda thread, tickets: self._kernel(*self._memory_of(thread, batch), tickets, *arguments),
            runs,
            most_threads=min(self._threads, runs * math.ceil(episodes / SHARE)),
            multiply_adds=runs * episodes * self._mean_length * (self._network.weight_count + _STEP_COST),
        )
        if runs:
            self._mean_length = int(batch.lengths.sum()) / batch.lengths.size
