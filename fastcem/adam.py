"""Adam (Kingma and Ba, 2015) for many runs at once.

`torch.optim.Adam` takes a second to import, cannot leave out one run of a stack, and gives a run other
bits in a stack than alone. Plain arithmetic has none of these faults.
"""

from typing import NamedTuple

import torch
from torch import Tensor

# As tensors, since torch would otherwise wrap each number anew for every operation.
_MEAN_RATE, _SQUARE_RATE, _EPSILON, _ONE = torch.tensor(
    [1 - 0.9, 1 - 0.999, 1e-8, 1], dtype=torch.float32, device="cpu"
)


class Adam(NamedTuple):
    weights: Tensor  # [run, weight]
    mean: Tensor  # [run, weight]: moving average of the gradient
    square: Tensor  # [run, weight]: moving average of its square
    # [run, 1]: the same averages of a constant 1, which are the bias corrections 1 - beta^steps.
    mean_mass: Tensor
    square_mass: Tensor

    @classmethod
    def start(cls, weights: Tensor) -> "Adam":
        zeros, no_mass = torch.zeros_like(weights), torch.zeros_like(weights[:, :1])
        return cls(weights, zeros, zeros, no_mass, no_mass)

    def step(self, gradient: Tensor, learning_rate: Tensor, active: Tensor) -> "Adam":
        """The state after one step of the runs that are `active`. The rate and the mask are [run, 1]."""
        mean_rate, square_rate = active * _MEAN_RATE, active * _SQUARE_RATE
        mean = self.mean.lerp(gradient, mean_rate)
        square = self.square.lerp(gradient * gradient, square_rate)
        # Not lerp: along the run axis, its rounding could depend on where a run stands in the stack.
        mean_mass = self.mean_mass + mean_rate * (_ONE - self.mean_mass)
        square_mass = self.square_mass + square_rate * (_ONE - self.square_mass)
        change = learning_rate / mean_mass * mean / ((square / square_mass).sqrt() + _EPSILON)
        weights = torch.where(active, self.weights - change, self.weights)
        return Adam(weights, mean, square, mean_mass, square_mass)
