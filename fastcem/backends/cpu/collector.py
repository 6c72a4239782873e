"""The `fused` collector on the CPU: launches the rollout kernel."""

import math
from typing import Any

import numpy as np

from fastcem.backends.cpu.accumulator import Accumulator
from fastcem.backends.cpu.layers import Layers
from fastcem.backends.cpu.rollout import RolloutSettings, forward_for, rollout_kernel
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
        threads: int,
        num_envs: int | None,
    ) -> None:
        self.layout = Layout.of(agent, time_limit, packing.slopes)
        self._agent, self._packing, self._tables = agent, packing, dynamics.all_tables
        self._workers = Workers(threads, rollout_kernel(dynamics, agent, packing))
        self._sizes, self._state_size = np.array(packing.network.sizes), len(dynamics.trace.is_condition)
        self._step_cost = _STEP_COST + (0 if packing.is_table else packing.network.weight_count)
        num_envs = num_envs or LANES * threads
        self._threads = min(threads, math.ceil(num_envs / LANES))
        self._lanes = min(LANES, num_envs // self._threads)
        self._mean_length = min(time_limit, 32.0)  # in lanes' steps, of the latest episodes: to judge a job's size
        self._memory: dict[int, tuple[Any, Scratch, Accumulator]] = {}

    def _memory_of(self, thread: int, steps: int) -> tuple[Any, Scratch, Accumulator]:
        if thread not in self._memory or self._memory[thread][-1].actions.shape[1] < steps:
            self._memory[thread] = (
                forward_for(self._packing).allocate(self._packing),
                Scratch.zeros(self._agent, runs_layers=self._packing.has_layers),
                Accumulator.zeros(self.layout._replace(time_limit=steps), self._state_size),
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
            first_serial=int(request.first_serial),
            group_size=request.group_size,
            gamma=float(request.gamma),
            greedy=request.greedy,
            time_limit=buffer.time_limit,
            lanes=self._lanes,
            reach=head.reach,
        )
        weights_array, seeds, sticky = (
            np.ascontiguousarray(each.numpy()) for each in (weights, request.seeds, request.sticky)
        )
        policies = weights_array, self._sizes, seeds, sticky, noise_of(request, head)
        steps = buffer.time_limit * (batch.actions.shape[1] > 0)
        lane_steps = LANES * self._workers.run(
            lambda thread: self._memory_of(thread, steps),
            (*policies, settings, self._tables, batch, np.zeros(runs, np.int64)),
            runs,
            most_threads=min(self._threads, runs * math.ceil(episodes / SHARE)),
            multiply_adds=runs * episodes * self._mean_length * self._step_cost,
        )
        self.lane_steps += lane_steps
        if runs:
            self._mean_length = lane_steps / batch.lengths.size
