"""A model's forward and backward passes, by the kernels where they apply, and otherwise by autograd."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor

from fastcem.backends.reference.autograd import elite_steps
from fastcem.episodes.buffer import EpisodeBuffer
from fastcem.policy.agent import Agent, Model
from fastcem.policy.loss import fit
from fastcem.policy.network import Network, Table

# From one run's weights and [step, column] rows, to their outputs and a function from slopes at those to the
# gradient. That function lasts until the next call.
Passes: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, Callable[[Tensor], Tensor]]]

_AT_ONCE = 128  # episodes


def passes_for(model: Model, *, with_numba: bool) -> Passes:
    if isinstance(model, Table):
        return partial(model.passes)
    if not (with_numba and isinstance(model, Network) and len(model.sizes) > 2):
        return partial(_by_autograd, model)
    from fastcem.backends.cpu.passes import CpuPasses

    return CpuPasses(model)


def load_passes(passes: Passes, model: Model, device: torch.device) -> None:
    """Load or compile their kernels, if they have any."""
    if not isinstance(passes, partial):
        rows = torch.zeros(1, model.sizes[0], dtype=torch.float32, device=device)
        outputs, gradient_of = passes(rows.new_zeros(model.weight_count), rows)
        gradient_of(outputs)


class PassesCrossEntropy:
    """For a table that has masks, reals or several parts, whose time under autograd would all go to the head."""

    def __init__(self, agent: Agent) -> None:
        self._head, self._passes = agent.head, passes_for(agent.model, with_numba=False)

    def scratch_bytes(self, episodes: int) -> int:
        return 0  # it takes a few episodes at a time

    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        losses, gradients = torch.zeros_like(weights[:, 0]), torch.zeros_like(weights)
        log_noise = weights.new_full((1,), math.log(self._head.noise))
        for run in range(len(weights)):
            for observations, actions, masks in elite_steps(buffer, run, elite, _AT_ONCE):
                if not len(actions):
                    continue
                outputs, gradient_of = self._passes(weights[run], observations)
                steps = fit(self._head, outputs, actions, masks, log_noise)
                losses[run] += steps.losses.sum() - len(actions) * self._head.reals * log_noise[0]
                gradients[run] += gradient_of(steps.slopes)
        return losses, gradients


def _by_autograd(model: Model, weights: Tensor, rows: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    with torch.inference_mode(False), torch.enable_grad():
        weights = weights.clone().requires_grad_()
        outputs = model.function(weights)(rows.clone())

    def gradient_of(slopes: Tensor) -> Tensor:
        # Given the slopes themselves, torch would first spend half a second importing SymPy.
        with torch.inference_mode(False), torch.enable_grad():
            return torch.autograd.grad((outputs * slopes.clone()).sum(), weights)[0]

    return outputs.detach(), gradient_of
