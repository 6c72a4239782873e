"""The loss step on the CPU: launches the gradient kernel."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from fastcem.buffer import EpisodeBuffer
from fastcem.kernels.cpu.gradient import Scratch, gradient_kernel
from fastcem.kernels.cpu.layers import Layers
from fastcem.kernels.cpu.workers import Workers
from fastcem.network import Network


def _chunk_count(episodes: int) -> int:
    """Chunks are summed apart and then in order. Their count ignores the threads, so the bits do too."""
    return max(1, min(episodes // 8, 8), min(episodes // 64, 128))


class FusedCrossEntropy:
    def __init__(self, network: Network, workers: Workers) -> None:
        self._network, self._workers = network, workers
        self._kernel = gradient_kernel(network.sizes[0], network.sizes[-1])
        self._sizes = np.array(network.sizes)
        self._memory_of = cache(self._allocate)

    def _allocate(self, thread: int) -> tuple[Layers, Layers, Scratch]:
        sizes = self._network.sizes
        return Layers.zeros(sizes), Layers.zeros(sizes), Scratch.zeros(sizes)

    def scratch_bytes(self, episodes: int) -> int:
        chunks = _chunk_count(episodes)
        per_thread = 3 * Layers.bytes_for(self._network.sizes)
        return chunks * 4 * self._network.weight_count + min(chunks, self._workers.count) * per_thread

    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        observations, actions, starts, lengths, _ = buffer.arrays
        (runs, episodes), chosen = lengths.shape, elite.numpy()
        chunks, weight_count = _chunk_count(episodes), weights.shape[1]
        gradients, losses = np.empty((runs, chunks, weight_count), np.float32), np.empty((runs, chunks))
        steps = (lengths * chosen).sum(1)
        arguments = (
            weights.numpy(),
            self._sizes,
            observations,
            actions,
            starts,
            lengths,
            chosen,
            gradients,
            losses,
        )
        self._workers.run(
            lambda thread, tickets: self._kernel(*self._memory_of(thread), tickets, *arguments),
            runs,
            most_threads=runs * chunks,
            multiply_adds=2 * int(steps.sum()) * weight_count,
        )
        steps = np.maximum(steps, 1)
        gradient = (gradients.sum(1) / steps[:, None]).astype(np.float32)
        return torch.from_numpy(losses.sum(1) / steps), torch.from_numpy(gradient)
