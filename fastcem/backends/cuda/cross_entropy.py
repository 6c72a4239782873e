"""The loss step on CUDA: launches a gradient kernel on the slopes that the collector recorded."""

import math

import torch
from torch import Tensor

from fastcem.backends.cuda import backprop, shallow
from fastcem.backends.cuda.layers import KernelNetwork
from fastcem.episodes.buffer import EpisodeBuffer

_SAMPLES = 32  # that `backprop` takes at once; with more, some releases of Triton spill registers


class CudaCrossEntropy:
    def __init__(self, network: KernelNetwork, time_limit: int) -> None:
        self._network, self._time_limit = network, time_limit
        features, units, *_, outputs = network.sizes
        if network.is_shallow:
            # A unit's weights and their sums take two registers for each feature and output.
            units_a_thread = 4 if features + outputs <= 12 and units > 32 else 1
            self._kernel, self._block, self._warps = shallow.sum_gradients, 32 * units_a_thread, 1
            self._unit_blocks, self._activations = math.ceil(units / self._block), 0
        else:
            self._kernel, self._block, self._warps = backprop.sum_gradients, _SAMPLES, 4
            self._unit_blocks, self._activations = 1, sum(network.sizes) * _SAMPLES

    def _parts(self, episodes: int) -> int:
        """Parts are summed apart and then together. They fill the largest card, unless that takes over 256 MB."""
        affordable = 2**26 // (self._network.weight_count + self._activations)
        return max(1, min(episodes * self._time_limit // 1024, 8192 // self._warps, affordable))

    def scratch_bytes(self, episodes: int) -> int:
        return 4 * self._parts(episodes) * (self._network.weight_count + self._activations)

    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        network, (runs, episodes) = self._network, elite.shape
        parts, ends = self._parts(episodes), (buffer.lengths * elite).cumsum(1)
        gradients = weights.new_zeros(runs, parts, network.weight_count)
        with torch.cuda.device_of(weights):
            self._kernel[parts, runs, self._unit_blocks](
                network.pack(weights),
                weights.new_empty(runs, parts, self._activations),
                buffer.tensors,
                ends,
                gradients,
                episode_count=episodes,
                rows=buffer.actions.shape[1],
                stride=buffer.stride,
                SIZES=network.sizes,
                WEIGHTS=network.weight_count,
                ACTIVATIONS=self._activations,
                BLOCK=self._block,
                num_warps=self._warps,
                num_stages=1,
                maxnreg=255,
                enable_fp_fusion=True,
            )
        return (buffer.losses * elite).sum(1), network.unpack_gradient(gradients.sum(1))
