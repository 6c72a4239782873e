"""The `fused` collector on the CPU: launches the rollout kernel."""

import math

import numpy as np

from fastcem.backends.cpu.accumulator import Accumulator
from fastcem.backends.cpu.layers import Layers
from fastcem.backends.cpu.rollout import RolloutSettings, rollout_kernel
from fastcem.backends.cpu.sampling import Scratch, noise_of
from fastcem.backends.cpu.vector import LANES
from fastcem.backends.cpu.workers import Workers
from fastcem.backends.packing import Packing
from fastcem.envs.dynamics import Dynamics
from fastcem.episodes.buffer import SHARE, EpisodeBuffer, Layout
from fastcem.episodes.interfaces import Collector, Request
from fastcem.policy.agent import Agent

_STEP_COST = 400  # of sampling, physics and recording, in multiply-adds


class CpuCollector(Collector):
    def __init__(
        self,
        dynamics: Dynamics,
        agent: Agent,
        packing: Packing,
        time_limit: int,
        workers: Workers,
        num_envs: int | None,
    ) -> None:
        self.layout = Layout.of(agent, time_limit, packing.slopes)
        self._agent, self._packing, self._workers, self._tables = agent, packing, workers, dynamics.all_tables
        self._kernel = rollout_kernel(dynamics, agent, packing)
        self._sizes = np.array(packing.network.sizes)
        self._step_cost = _STEP_COST + (0 if packing.is_table else packing.network.weight_count)
        num_envs = num_envs or LANES * workers.count
        self._threads = min(workers.count, math.ceil(num_envs / LANES))
        self._lanes = min(LANES, num_envs // self._threads)
        self._mean_length = min(time_limit, 32.0)  # of the latest episodes, to judge the next job's size
        self._memory: dict[int, tuple[Layers, Scratch, Accumulator]] = {}

    def _memory_of(self, thread: int, steps: int) -> tuple[Layers, Scratch, Accumulator]:
        if thread not in self._memory or self._memory[thread][-1].actions.shape[1] < steps:
            self._memory[thread] = (
                Layers.zeros(self._packing),
                Scratch.zeros(self._agent, runs_layers=not self._packing.is_table),
                Accumulator.zeros(self.layout._replace(time_limit=steps)),
            )
        return self._memory[thread]

    def scratch_bytes(self, episodes: int, time_limit: int) -> int:
        accumulator = time_limit * LANES * self.layout.bytes_per_step
        threads = min(self._threads, math.ceil(episodes / SHARE))
        return threads * (accumulator + Layers.bytes_for(self._packing))

    def play(self, request: Request, buffer: EpisodeBuffer) -> None:
        batch, packing, head = buffer.arrays, self._packing, self._agent.head
        runs, episodes = batch.lengths.shape
        weights = packing.free_tables(request.weights) if packing.is_table else request.weights
        settings = RolloutSettings(
            first_serial=request.first_serial,
            group_size=request.group_size,
            gamma=request.gamma,
            greedy=request.greedy,
            time_limit=buffer.time_limit,
            lanes=self._lanes,
            reach=head.reach,
        )
        policies = weights.numpy(), self._sizes, request.seeds.numpy(), request.sticky.numpy(), noise_of(request, head)
        arguments = *policies, settings, self._tables, batch, np.zeros(runs, np.int64)
        self.lane_steps += LANES * self._workers.run(
            lambda thread, tickets: self._kernel(
                *self._memory_of(thread, buffer.time_limit * buffer.keeps_steps), tickets, *arguments
            ),
            runs,
            most_threads=min(self._threads, runs * math.ceil(episodes / SHARE)),
            multiply_adds=runs * episodes * self._mean_length * self._step_cost,
        )
        if runs:
            self._mean_length = int(batch.lengths.sum()) / batch.lengths.size
