"""The loss step by autograd, on any device: the reference for the kernels."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fastcem.buffer import EpisodeBuffer
from fastcem.network import Network, logits_of

_INDEX_BYTES = 40  # a step, while it is gathered


class AutogradCrossEntropy:
    def __init__(self, network: Network, time_limit: int, device: torch.device) -> None:
        self._network, self._time_limit = network, time_limit
        # A CPU is ten times faster on activations that stay in its cache; a GPU wants few, large launches.
        self._chunk = 2048 if device.type == "cpu" else 2**18
        self._gathered = 512 if device.type == "cpu" else 8192  # episodes at a time, never a huge batch whole

    def scratch_bytes(self, episodes: int) -> int:
        sizes, steps = self._network.sizes, min(episodes, self._gathered) * self._time_limit
        return steps * (4 * sizes[0] + _INDEX_BYTES) + min(steps, self._chunk) * 3 * 4 * sum(sizes)

    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        losses, gradients = torch.zeros_like(weights[:, 0]), torch.zeros_like(weights)
        for run in range(len(weights)):
            for episodes in elite[run].nonzero()[:, 0].split(self._gathered):
                observations, actions = buffer.pairs(run, episodes)
                for chunk in zip(observations.split(self._chunk), actions.split(self._chunk), strict=True):
                    loss, gradient = self._summed(weights[run], *chunk)
                    losses[run] += loss
                    gradients[run] += gradient
        steps = (buffer.lengths * elite).sum(1).clamp(min=1)
        return losses / steps, gradients / steps[:, None]

    def _summed(self, weights: Tensor, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        # The caller may have turned gradients off, and autograd cannot save tensors made that way.
        with torch.inference_mode(False), torch.enable_grad():
            weights, observations, actions = weights.clone().requires_grad_(), observations.clone(), actions.clone()
            loss = cross_entropy(logits_of(self._network.layers(weights), observations), actions, reduction="sum")
            return loss.detach(), torch.autograd.grad(loss, weights)[0]
