"""The loss step on the CPU: launches the gradient kernel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastcem.backends.cpu import backprop, linear, shallow
from fastcem.backends.cpu.gradient import RECORDED, Backpropagation, Block, Slopes, gradient_kernel
from fastcem.backends.cpu.layers import Layers
from fastcem.backends.cpu.workers import Workers
from fastcem.backends.packing import Packing
from fastcem.episodes.buffer import EpisodeBuffer


def _chunk_count(episodes: int, weight_count: int) -> int:
    """Chunks are summed apart and then in order. Their count ignores the threads, so the bits do too."""
    # Each chunk writes out a whole gradient, which takes enough episodes, and enough work, to be worth it.
    return max(1, min(episodes // 16, episodes * weight_count // 60_000, 128))


def _way_for(packing: Packing) -> Backpropagation:
    if packing.is_linear:
        return linear.LINEAR
    return shallow.SHALLOW if shallow.applies_to(packing) else backprop.GENERAL


class CpuCrossEntropy:
    def __init__(self, packing: Packing, threads: int, slopes: Slopes = RECORDED) -> None:
        self._packing, self._network, self._slopes = packing, (network := packing.network), slopes
        self._way = _way_for(packing)
        self._workers = Workers(threads, gradient_kernel(self._way, slopes, network.sizes[0], packing.free_outputs))
        self._sizes = np.array(network.sizes)
        self._memory: dict[int, tuple[Any, ...]] = {}

    def _memory_of(self, thread: int) -> tuple[Any, ...]:
        if thread not in self._memory:
            packing, way = self._packing, self._way
            block, workspace = Block.zeros(packing, way.samples), way.allocate(packing.network.sizes)
            layers = Layers.zeros(packing), Layers.zeros(packing)
            for_slopes = self._slopes.forward.allocate(packing), self._slopes.allocate(way.samples)
            self._memory[thread] = *layers, block, workspace, *for_slopes
        return self._memory[thread]

    def scratch_bytes(self, episodes: int) -> int:
        chunks = _chunk_count(episodes, self._network.weight_count)
        per_thread = 3 * Layers.bytes_for(self._packing)
        return chunks * 4 * self._network.weight_count + min(chunks, self._workers.count) * per_thread

    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        batch, chosen = buffer.arrays, np.ascontiguousarray(elite.numpy())
        (runs, episodes), weight_count = chosen.shape, self._network.weight_count
        chunks = _chunk_count(episodes, weight_count)
        losses, gradients = np.zeros((runs, chunks)), np.empty((runs, chunks, weight_count), np.float32)
        self._workers.run(
            self._memory_of,
            (np.ascontiguousarray(weights.numpy()), self._sizes, batch, chosen, losses, gradients),
            runs,
            most_threads=runs * chunks,
            multiply_adds=int(np.vdot(batch.lengths, chosen)) * weight_count if runs * chunks > 1 else 0,
        )
        summed = gradients.sum(1) if chunks > 1 else gradients[:, 0]
        losses = batch.losses * chosen if self._slopes is RECORDED else losses
        return torch.from_numpy(losses.sum(1)), torch.from_numpy(summed)
