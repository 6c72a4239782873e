"""The loss step by autograd, on any device and for any module: the reference for the kernels."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from fastcem.episodes.buffer import EpisodeBuffer
from fastcem.policy.agent import Agent
from fastcem.policy.heads import masked

GATHER_BYTES = 48  # of indices, for each step that is gathered


def elite_steps(buffer: EpisodeBuffer, run: int, elite: Tensor, at_once: int) -> Iterator[list[Tensor]]:
    """Observations, actions and masks of so many episodes at a time, and never of a huge batch whole."""
    for episodes in elite[run].nonzero()[:, 0].split(at_once):
        rows = buffer.rows(run, episodes)
        yield [field[run].index_select(0, rows) for field in (buffer.observations, buffer.actions, buffer.masks)]


def loss_and_gradient(loss_of: Callable[..., Tensor], weights: Tensor, *data: Tensor) -> tuple[Tensor, Tensor]:
    # The caller may have turned gradients off, and autograd cannot save tensors made that way.
    with torch.inference_mode(False), torch.enable_grad():
        weights = weights.clone().requires_grad_()
        loss = loss_of(weights, *(tensor.clone() for tensor in data))
        return loss.detach(), torch.autograd.grad(loss, weights)[0]


class AutogradCrossEntropy:
    def __init__(self, agent: Agent, time_limit: int, device: torch.device) -> None:
        self._agent, self._time_limit = agent, time_limit
        # A CPU is ten times faster on activations that stay in its cache; a GPU wants few, large launches.
        self._chunk, self._gathered = (2048, 512) if device.type == "cpu" else (2**18, 8192)

    def scratch_bytes(self, episodes: int) -> int:
        steps, widths = min(episodes, self._gathered) * self._time_limit, sum(self._agent.model.sizes)
        step_bytes = 4 * self._agent.features.columns + self._agent.mask_size + GATHER_BYTES
        return steps * step_bytes + min(steps, self._chunk) * 3 * 4 * widths

    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        losses, gradients = torch.zeros_like(weights[:, 0]), torch.zeros_like(weights)
        for run in range(len(weights)):
            for observations, actions, masks in elite_steps(buffer, run, elite, self._gathered):
                for first in range(0, len(actions), self._chunk):
                    rows = slice(first, first + self._chunk)
                    loss, gradient = loss_and_gradient(
                        self._summed_loss, weights[run], observations[rows], actions[rows], masks[rows]
                    )
                    losses[run] += loss
                    gradients[run] += gradient
        return losses, gradients

    def _summed_loss(self, weights: Tensor, observations: Tensor, actions: Tensor, masks: Tensor) -> Tensor:
        return self._agent.head.summed_loss(masked(self._agent.model.function(weights)(observations), masks), actions)
