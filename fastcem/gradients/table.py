"""The loss step for discrete observations and one softmax: it counts the pairs, and runs the network once a state."""

import torch
from torch import Tensor

from fastcem.buffer import EpisodeBuffer
from fastcem.gradients.autograd import GATHER_BYTES, elite_pairs, loss_and_gradient
from fastcem.network import Network

_GATHERED = 8192  # episodes at a time


class TableCrossEntropy:
    def __init__(self, network: Network, time_limit: int) -> None:
        self._network, self._time_limit = network, time_limit

    def scratch_bytes(self, episodes: int) -> int:
        states, *widths = self._network.sizes
        return min(episodes, _GATHERED) * self._time_limit * GATHER_BYTES + 3 * 4 * states * sum(widths)

    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        states, *_, choices = self._network.sizes
        losses, gradients = torch.zeros_like(weights[:, 0]), torch.zeros_like(weights)
        for run in range(len(weights)):
            counts = buffer.lengths.new_zeros(states * choices)
            for observations, actions in elite_pairs(buffer, run, elite, _GATHERED):
                pairs = observations[:, 0].nan_to_num().long() * choices + actions[:, 0]
                counts += pairs.bincount(minlength=len(counts))
            losses[run], gradients[run] = loss_and_gradient(self._summed_loss, weights[run], counts.view(states, -1))
        return losses, gradients

    def _summed_loss(self, weights: Tensor, counts: Tensor) -> Tensor:
        return -(counts * self._network.table(weights).log_softmax(1)).sum()
