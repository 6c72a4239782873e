"""The `fused` collector on the CPU: launches the rollout kernel."""

import math

import numpy as np

from fastcem.agent import Agent
from fastcem.buffer import SHARE, EpisodeBuffer, Layout
from fastcem.collect import Collector, Request
from fastcem.envs.dynamics import Dynamics
from fastcem.kernels.cpu.accumulator import Accumulator
from fastcem.kernels.cpu.layers import Layers
from fastcem.kernels.cpu.rollout import Rules, rollout_kernel
from fastcem.kernels.cpu.sampling import Scratch
from fastcem.kernels.cpu.vector import LANES
from fastcem.kernels.cpu.workers import Workers
from fastcem.network import Network

_STEP_COST = 400  # of sampling, physics and recording, in multiply-adds


class CpuCollector(Collector):
    def __init__(
        self,
        dynamics: Dynamics,
        agent: Agent,
        network: Network,
        time_limit: int,
        workers: Workers,
        num_envs: int | None,
    ) -> None:
        self.layout = Layout.of(agent, time_limit)
        self._agent, self._network, self._workers, self._tables = agent, network, workers, dynamics.tables
        self._kernel = rollout_kernel(dynamics.sources, agent.head, network)
        self._sizes = np.array(network.sizes)
        self._step_cost = _STEP_COST + (0 if network.indexed else network.weight_count)
        num_envs = num_envs or LANES * workers.count
        self._threads = min(workers.count, math.ceil(num_envs / LANES))
        self._lanes = min(LANES, num_envs // self._threads)
        self._mean_length = min(time_limit, 32.0)  # of the latest episodes, to judge the next job's size
        self._memory: dict[int, tuple[Layers, Scratch, Accumulator]] = {}

    def _memory_of(self, thread: int, steps: int) -> tuple[Layers, Scratch, Accumulator]:
        if thread not in self._memory or self._memory[thread][-1].actions.shape[1] < steps:
            self._memory[thread] = (
                Layers.zeros(self._network),
                Scratch.zeros(self._agent),
                Accumulator.zeros(self.layout._replace(time_limit=steps)),
            )
        return self._memory[thread]

    def scratch_bytes(self, episodes: int, time_limit: int) -> int:
        accumulator = time_limit * LANES * self.layout.bytes_per_step
        threads = min(self._threads, math.ceil(episodes / SHARE))
        return threads * (accumulator + Layers.bytes_for(self._network))

    def play(self, request: Request, buffer: EpisodeBuffer) -> None:
        batch, network, head = buffer.arrays, self._network, self._agent.head
        runs, episodes = batch.lengths.shape
        weights = network.free_tables(request.weights) if network.indexed else request.weights
        rules = Rules(*request[3:], buffer.time_limit, self._lanes, head.noise, head.reach)
        policies = weights.numpy(), self._sizes, request.seeds.numpy(), request.holding.numpy()
        arguments = *policies, rules, self._tables, batch, np.zeros(runs, np.int64)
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
