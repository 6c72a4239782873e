"""The `fused` collector on CUDA: launches the rollout kernel."""

import math
from itertools import accumulate

import torch

from fastcem.backends.cuda import looped_sampling, sampling
from fastcem.backends.cuda.forward import general_outputs, shallow_outputs, table_outputs
from fastcem.backends.cuda.layers import KernelNetwork
from fastcem.backends.cuda.port import ported
from fastcem.backends.cuda.rollout import play
from fastcem.backends.packing import Packing
from fastcem.envs.dynamics import Dynamics
from fastcem.episodes.buffer import EpisodeBuffer, Layout
from fastcem.episodes.interfaces import Collector, Request
from fastcem.policy.agent import Agent
from fastcem.policy.heads import Gaussian

_BLOCK = 128  # episodes to a program


class CudaCollector(Collector):
    def __init__(
        self, dynamics: Dynamics, agent: Agent, packing: Packing, time_limit: int, device: torch.device
    ) -> None:
        self.layout = Layout.of(agent, time_limit, packing.slopes, time_major=True)
        self._head, self._functions = agent.head, [ported(source) for source in dynamics.sources]
        self._tables = tuple(torch.tensor(table, dtype=torch.float32, device=device) for table in dynamics.all_tables)
        self._activations, self._warps = 0, 4
        room = (agent.head.parts + agent.mask_size) * _BLOCK  # for a looped sampler
        if packing.is_table:
            self._pack, self._outputs = packing.free_tables, table_outputs
            self._sizes: tuple[int, ...] = (packing.network.sizes[0], packing.free_outputs)
            self._activations = room
            return
        shape = KernelNetwork(packing, device)
        self._pack, self._outputs, self._sizes = shape.pack, shallow_outputs, shape.sizes
        if not shape.is_shallow:
            self._outputs, self._activations = general_outputs, sum(shape.sizes) * _BLOCK + room
        elif shape.sizes[0] + shape.sizes[-1] <= 12:
            self._warps = 1  # a thread then has four episodes for each weight that it loads, and waits at no barrier

    def scratch_bytes(self, episodes: int, time_limit: int) -> int:
        return 4 * self._activations * math.ceil(episodes / _BLOCK)

    def play(self, request: Request, buffer: EpisodeBuffer) -> None:
        (runs, episodes), weights = buffer.lengths.shape, self._pack(request.weights)
        blocks, (reset, observe, step, mask) = math.ceil(episodes / _BLOCK), self._functions
        sampler = sampling if self._outputs is shallow_outputs else looped_sampling
        noise = weights.new_full((runs, self._head.reals), self._head.noise) if request.noise is None else request.noise
        with torch.cuda.device_of(weights):
            play[blocks, runs](
                weights,
                weights.new_empty(runs, blocks, self._activations),
                request.seeds,
                request.sticky,
                noise.float().contiguous(),
                self._tables,
                buffer.tensors,
                first_serial=request.first_serial,
                episode_count=episodes,
                time_limit=buffer.time_limit,
                rows=buffer.actions.shape[1],
                group_size=request.group_size,
                greedy=int(request.greedy),
                gamma=request.gamma,
                keeps_rewards=buffer.layout.rewards,
                reach=self._head.reach,
                reset=reset,
                observe=observe,
                step=step,
                mask=mask,
                compute_outputs=self._outputs,
                choose=sampler.choose_reals if isinstance(self._head, Gaussian) else sampler.choose,
                BOUNDS=tuple(accumulate(self._head.choices, initial=0)),
                MASKED=self.layout.masks > 0,
                SLOPES=self.layout.slopes,
                SIZES=self._sizes,
                WEIGHTS=weights.shape[1],
                ACTIVATIONS=self._activations,
                BLOCK=_BLOCK,
                num_warps=self._warps,
                num_stages=1,
                maxnreg=255,  # left to itself, ptxas spills a few registers to fit more warps
                enable_fp_fusion=True,
            )
        if self.counts_lanes:  # a program steps until its longest episode ends
            padded = torch.nn.functional.pad(buffer.lengths, (0, blocks * _BLOCK - episodes))
            self.lane_steps += _BLOCK * padded.view(runs, blocks, _BLOCK).amax(2).sum()
