"""The loss step for discrete observations and one softmax: it counts the pairs, and runs the network once a state.

It is not for masked actions: one state can come with several masks, so counts would not tell enough.
"""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from fastcem.backends.reference.autograd import GATHER_BYTES, elite_steps
from fastcem.episodes.buffer import EpisodeBuffer
from fastcem.policy.network import Table

_GATHERED = 8192  # episodes at a time


# From a buffer, a run, the elites and the shape of the result, to how often they took each action in each state.
CountPairs: TypeAlias = Callable[[EpisodeBuffer, int, Tensor, tuple[int, int]], Tensor]


class TableCrossEntropy:
    def __init__(self, network: Table, time_limit: int, count_by_kernel: CountPairs | None = None) -> None:
        self._network, self._time_limit, self._count_by_kernel = network, time_limit, count_by_kernel
        self._shape = network.sizes[0], network.sizes[-1]
        self._choices, self._pairs = network.sizes[-1], network.sizes[0] * network.sizes[-1]

    def scratch_bytes(self, episodes: int) -> int:
        states, *widths = self._network.sizes
        return min(episodes, _GATHERED) * self._time_limit * GATHER_BYTES + 3 * 4 * states * sum(widths)

    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        if not weights.shape[0] and self._count_by_kernel:  # which loads it
            self.counts(buffer, 0, elite)
        losses, gradients = weights.new_empty(weights.shape[0]), torch.empty_like(weights)
        for run in range(weights.shape[0]):
            counts = self.counts(buffer, run, elite)
            outputs, gradient_of = self._network.passes(weights[run])
            logs = outputs.log_softmax(1)
            losses[run], gradients[run] = -(counts * logs).sum(), gradient_of(logs.exp() * counts.sum(1, True) - counts)
        return losses, gradients

    def counts(self, buffer: EpisodeBuffer, run: int, elite: Tensor) -> Tensor:
        """[state, action]."""
        if self._count_by_kernel:
            return self._count_by_kernel(buffer, run, elite, self._shape)
        count = self._count_on_cpu if elite.is_cpu else self._count_without_waiting
        return count(buffer, run, elite).view(self._shape).float()

    def _count_on_cpu(self, buffer: EpisodeBuffer, run: int, elite: Tensor) -> Tensor:
        counts = buffer.lengths.new_zeros(self._pairs)
        for observations, actions, _ in elite_steps(buffer, run, elite, _GATHERED):
            counts += self._pair_numbers(observations, actions).bincount(minlength=self._pairs)
        return counts

    def _count_without_waiting(self, buffer: EpisodeBuffer, run: int, elite: Tensor) -> Tensor:
        """To list the elite steps, the host would have to learn how many there are. So this looks at every step."""
        counts = buffer.lengths.new_zeros(self._pairs + _GATHERED, dtype=torch.int32)
        steps = torch.arange(self._time_limit, device=counts.device)[:, None]
        elite_lengths = buffer.lengths[run] * elite[run]
        for starts, lengths in zip(buffer.starts[run].split(_GATHERED), elite_lengths.split(_GATHERED), strict=True):
            counted = steps < lengths  # [step, episode]
            rows = (starts + steps * buffer.stride) * counted
            pairs = self._pair_numbers(buffer.observations[run][rows], buffer.actions[run][rows])
            # The other steps go to spare places, since additions to one place would have to take turns.
            spare = torch.arange(self._pairs, self._pairs + len(starts), device=counts.device)
            places = torch.where(counted, pairs, spare).flatten()
            counts.scatter_add_(0, places, counts.new_ones(1).expand_as(places))
        return counts[: self._pairs]

    def _pair_numbers(self, observations: Tensor, actions: Tensor) -> Tensor:
        return observations[..., 0].nan_to_num().long() * self._choices + actions[..., 0]
