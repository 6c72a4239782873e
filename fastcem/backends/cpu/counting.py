"""Counts the elites' (state, action) pairs, for the loss step of a table."""

import numpy as np
import torch
from torch import Tensor

from fastcem.backends.cpu.jit import kernel
from fastcem.backends.cpu.layers import Array
from fastcem.episodes.buffer import Batch, EpisodeBuffer


def _add_pairs(batch: Batch[Array], elite: Array, run: int, counts: Array) -> None:
    for episode in range(elite.shape[1] if run < len(elite) else 0):
        first = batch.starts[run, episode]
        for row in range(first, first + batch.lengths[run, episode] * elite[run, episode]):
            state = batch.observations[run, row, 0]
            if state == state:  # NaN stands for one outside the space
                counts[np.uint64(state), np.uint64(batch.actions[run, row, 0])] += 1


_kernel = kernel(_add_pairs, ())


def count_pairs(buffer: EpisodeBuffer, run: int, elite: Tensor, shape: tuple[int, int]) -> Tensor:
    _kernel(buffer.arrays, elite.numpy(), run, counts := np.zeros(shape, np.int64))
    return torch.from_numpy(counts.astype(np.float32))
