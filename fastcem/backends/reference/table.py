"""The loss step for discrete observations and one softmax: it counts the pairs, and runs the network once a state."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fastcem.backends.reference.autograd import GATHER_BYTES, elite_steps, loss_and_gradient
from fastcem.episodes.buffer import EpisodeBuffer
from fastcem.policy.heads import masked
from fastcem.policy.network import Network

_GATHERED = 8192  # episodes at a time
_GATHERED_WITH_MASKS = 64


# From a buffer, a run, the elites and the shape of the result, to how often they took each action in each state.
CountPairs: TypeAlias = Callable[[EpisodeBuffer, int, Tensor, tuple[int, int]], Tensor]


class TableCrossEntropy:
    def __init__(self, network: Network, time_limit: int, count_by_kernel: CountPairs | None = None) -> None:
        self._network, self._time_limit, self._count_by_kernel = network, time_limit, count_by_kernel
        self._shape = network.sizes[0], network.sizes[-1]
        self._choices, self._pairs = network.sizes[-1], network.sizes[0] * network.sizes[-1]

    def scratch_bytes(self, episodes: int) -> int:
        states, *widths = self._network.sizes
        return min(episodes, _GATHERED) * self._time_limit * GATHER_BYTES + 3 * 4 * states * sum(widths)

    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        if not weights.shape[0]:
            if self._count_by_kernel:  # which loads it
                self._count_by_kernel(buffer, 0, elite, self._shape)
            return weights[:, 0], weights
        of_run = self._by_steps if buffer.layout.masks else self._by_counts
        losses, gradients = zip(
            *(of_run(weights[run], buffer, run, elite) for run in range(weights.shape[0])), strict=True
        )
        return (
            (torch.stack(losses), torch.stack(gradients)) if len(losses) > 1 else (losses[0][None], gradients[0][None])
        )

    def _by_counts(self, weights: Tensor, buffer: EpisodeBuffer, run: int, elite: Tensor) -> tuple[Tensor, Tensor]:
        """Backpropagation by hand, since autograd takes longer to start than a small grid takes to play."""
        if self._count_by_kernel:
            counts = self._count_by_kernel(buffer, run, elite, self._shape)
        else:
            count = self._count_on_cpu if weights.is_cpu else self._count_without_waiting
            counts = count(buffer, run, elite).view(self._shape).float()
        (table, bias), *layers = self._network.layers(weights)
        outputs, all_inputs = table + bias, []
        for matrix, bias in layers:
            all_inputs.append(outputs.relu_())
            outputs = torch.addmm(bias, outputs, matrix)
        logs, gradient = outputs.log_softmax(1), torch.empty_like(weights)
        slopes = logs.exp() * counts.sum(1, keepdim=True) - counts
        (table_gradient, bias_gradient), *rest = self._network.layers(gradient)
        for inputs, (matrix, _), own in zip(all_inputs[::-1], layers[::-1], rest[::-1], strict=True):
            torch.mm(inputs.T, slopes, out=own[0])
            torch.sum(slopes, 0, out=own[1])
            slopes = slopes.mm(matrix.T).mul_(inputs.sign_())
        table_gradient.copy_(slopes)
        torch.sum(slopes, 0, out=bias_gradient)
        return -(counts * logs).sum(), gradient

    def _by_steps(self, weights: Tensor, buffer: EpisodeBuffer, run: int, elite: Tensor) -> tuple[Tensor, Tensor]:
        """One state can come with several masks, so counts do not tell enough."""
        total, summed_gradient = weights.new_zeros(()), torch.zeros_like(weights)
        for steps in elite_steps(buffer, run, elite, _GATHERED_WITH_MASKS):
            loss, gradient = loss_and_gradient(self._masked_loss, weights, *steps)
            total, summed_gradient = total + loss, summed_gradient + gradient
        return total, summed_gradient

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

    def _masked_loss(self, weights: Tensor, observations: Tensor, actions: Tensor, masks: Tensor) -> Tensor:
        logits = masked(self._network.function(weights)(observations), masks)
        return cross_entropy(logits, actions[:, 0].long(), reduction="sum")
