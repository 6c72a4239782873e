"""The loss step for discrete observations and one softmax: it counts the pairs, and runs the network once a state."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fastcem.backends.reference.autograd import GATHER_BYTES, elite_steps, loss_and_gradient
from fastcem.episodes.buffer import EpisodeBuffer
from fastcem.policy.heads import masked
from fastcem.policy.network import Network

_GATHERED = 8192  # episodes at a time
_GATHERED_WITH_MASKS = 64


class TableCrossEntropy:
    def __init__(self, network: Network, time_limit: int) -> None:
        self._network, self._time_limit = network, time_limit
        self._choices, self._pairs = network.sizes[-1], network.sizes[0] * network.sizes[-1]

    def scratch_bytes(self, episodes: int) -> int:
        states, *widths = self._network.sizes
        return min(episodes, _GATHERED) * self._time_limit * GATHER_BYTES + 3 * 4 * states * sum(widths)

    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        count = self._count_on_cpu if weights.is_cpu else self._count_without_waiting
        losses, gradients = torch.zeros_like(weights[:, 0]), torch.zeros_like(weights)
        for run in range(len(weights)):
            if not buffer.layout.masks:
                counts = count(buffer, run, elite).view(-1, self._choices)
                losses[run], gradients[run] = loss_and_gradient(self._summed_loss, weights[run], counts)
                continue
            # One state can come with several masks, so counts do not tell enough.
            for steps in elite_steps(buffer, run, elite, _GATHERED_WITH_MASKS):
                loss, gradient = loss_and_gradient(self._masked_loss, weights[run], *steps)
                losses[run] += loss
                gradients[run] += gradient
        return losses, gradients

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

    def _summed_loss(self, weights: Tensor, counts: Tensor) -> Tensor:
        return -(counts * self._network.one_hot_outputs(weights).log_softmax(1)).sum()

    def _masked_loss(self, weights: Tensor, observations: Tensor, actions: Tensor, masks: Tensor) -> Tensor:
        logits = masked(self._network.function(weights)(observations), masks)
        return cross_entropy(logits, actions[:, 0].long(), reduction="sum")
