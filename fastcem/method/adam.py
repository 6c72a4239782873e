"""Adam (Kingma and Ba, 2015) for many runs at once.

`torch.optim.Adam` takes a second to import, cannot leave out one of many runs, and gives a run other
bits among others than alone. Plain arithmetic has none of these faults.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastcem.system.small_ops import as_tensor, through_numpy_on_cpu

_MEAN_RATE, _SQUARE_RATE, _EPSILON = 1 - 0.9, 1 - 0.999, 1e-8
_LEAST_COMPILED = 32  # weights: a whole vector on every CPU


class Adam(NamedTuple):
    weights: Tensor  # [run, weight]
    mean: Tensor  # [run, weight]: moving average of the gradient
    square: Tensor  # [run, weight]: moving average of its square
    # [run, 1]: the same averages of a constant 1, which are the bias corrections 1 - beta^steps.
    mean_mass: Tensor
    square_mass: Tensor

    @classmethod
    def start(cls, weights: Tensor) -> "Adam":
        zeros, no_mass = torch.zeros_like(weights), weights.new_zeros(len(weights), 1)
        return cls(weights, zeros, zeros, no_mass, no_mass)

    def step(self, summed_gradient: Tensor, samples: Any, learning_rate: Tensor, *, with_numba: bool = False) -> "Adam":
        """The state after a step on the mean gradient. A run without samples takes none. The last two are [run, 1]."""
        if with_numba and self.weights.shape[1] >= _LEAST_COMPILED:
            return Adam(*_compiled()(*self, summed_gradient, samples, learning_rate))
        return Adam(*_on_tensors(*self, summed_gradient, as_tensor(samples).float(), learning_rate))


def load_adam_kernel() -> None:
    """By a step on no runs at all."""
    adam = Adam.start(torch.zeros(0, _LEAST_COMPILED, dtype=torch.float32, device="cpu"))
    adam.step(adam.weights, adam.mean_mass, adam.mean_mass, with_numba=True)


def adam_step(
    weights: Tensor,
    mean: Tensor,
    square: Tensor,
    mean_mass: Tensor,
    square_mass: Tensor,
    summed_gradient: Tensor,
    samples: Tensor,
    learning_rate: Tensor,
) -> tuple[Tensor, ...]:
    idle = samples == 0  # added to divisors, to keep them from 0
    gradient, active = summed_gradient / (samples + idle), samples / (samples + idle)
    mean_rate, square_rate = active * _MEAN_RATE, active * _SQUARE_RATE
    mean, square = mean + mean_rate * (gradient - mean), square + square_rate * (gradient * gradient - square)
    mean_mass, square_mass = mean_mass + mean_rate * (1 - mean_mass), square_mass + square_rate * (1 - square_mass)
    change = active * learning_rate / (mean_mass + idle) * mean / ((square / (square_mass + idle)) ** 0.5 + _EPSILON)
    return weights - change, mean, square, mean_mass, square_mass


_on_tensors = through_numpy_on_cpu(adam_step)


@cache
def _compiled() -> Callable[..., tuple[Tensor, ...]]:
    from fastcem.backends.cpu.adam import compiled_step

    return compiled_step(adam_step)
