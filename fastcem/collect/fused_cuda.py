"""The `fused` collector on CUDA: launches the rollout kernel."""

import math

import torch
from torch import Tensor

from fastcem.buffer import EpisodeBuffer, Layout
from fastcem.envs import Task
from fastcem.kernels.cuda.forward import general_outputs, shallow_outputs
from fastcem.kernels.cuda.layers import KernelNetwork
from fastcem.kernels.cuda.port import ported
from fastcem.kernels.cuda.rollout import play

_BLOCK = 128  # episodes to a program


class CudaCollector:
    layout = Layout(slopes=True, time_major=True)

    def __init__(self, task: Task, network: KernelNetwork) -> None:
        self._task, self._network = task, network
        self._activations = 0 if network.is_shallow else sum(network.sizes) * _BLOCK

    def scratch_bytes(self, episodes: int) -> int:
        return 4 * self._activations * math.ceil(episodes / _BLOCK)

    def play(
        self, weights: Tensor, seeds: Tensor, first_serial: int, buffer: EpisodeBuffer, *, greedy: bool = False
    ) -> None:
        network, dynamics, (runs, episodes) = self._network, self._task.dynamics, buffer.lengths.shape
        blocks = math.ceil(episodes / _BLOCK)
        # In one warp, a thread has four episodes for each weight that it loads, and waits at no barrier.
        warps = 1 if network.is_shallow and network.sizes[0] + network.sizes[-1] <= 12 else 4
        with torch.cuda.device_of(weights):
            play[blocks, runs](
                network.pack(weights),
                weights.new_empty(runs, blocks, self._activations),
                seeds,
                buffer.tensors,
                first_serial=int(first_serial),
                episode_count=episodes,
                time_limit=self._task.time_limit,
                rows=buffer.actions.shape[1],
                greedy=int(greedy),
                reset=ported(dynamics.reset),
                observe=ported(dynamics.observe),
                step=ported(dynamics.step),
                compute_outputs=shallow_outputs if network.is_shallow else general_outputs,
                SIZES=network.sizes,
                WEIGHTS=network.weight_count,
                ACTIVATIONS=self._activations,
                BLOCK=_BLOCK,
                num_warps=warps,
                num_stages=1,
                maxnreg=255,  # left to itself, ptxas spills a few registers to fit more warps
                enable_fp_fusion=True,
            )
