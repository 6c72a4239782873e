"""How the network's outputs become actions: a softmax over each choice, or a Gaussian around a mean.

Inside fastcem an action is a row of parts. A choice counts from 0, and a real part is scaled to [-1, 1]. A head's
`scaled` turns parts into the environment's numbers, given its `scaling` as arrays, tensors or one part's numbers.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from fastcem.errors import InputError
from fastcem.presets import WIDEST_RANGE
from fastcem.tracing import xp
from fastcem.tracing.streams import action_chance, action_noise
from fastcem.tracing.xp import Values


@dataclass(frozen=True)
class Categorical:
    space: Discrete[Any] | MultiDiscrete | MultiBinary
    choices: tuple[int, ...]  # of each part

    randomness = staticmethod(action_chance)
    noise = reach = 1.0  # unused, but kernels take them of every head
    is_whole, reals = True, 0

    @property
    def parts(self) -> int:
        return len(self.choices)

    @property
    def outputs(self) -> int:
        return sum(self.choices)

    @property
    def dtype(self) -> torch.dtype:
        return torch.uint8 if max(self.choices) <= 256 else torch.int32

    def best(self, outputs: Tensor) -> Tensor:
        return torch.stack([logits.argmax(1) for logits in outputs.split(self.choices, 1)], 1)

    def sample(self, outputs: Tensor, chances: Tensor) -> Tensor:
        """The first action at which the softmax's cumulative probability passes the chance."""
        actions = []
        for logits, chance in zip(outputs.split(self.choices, 1), chances.unbind(1), strict=True):
            # Actions go first because torch is slow along a short last axis.
            cumulative = logits.T.contiguous().softmax(0).cumsum(0)
            actions.append((cumulative[:-1] <= chance * cumulative[-1]).sum(0))
        return torch.stack(actions, 1)

    def summed_loss(self, outputs: Tensor, actions: Tensor) -> Tensor:
        pairs = zip(outputs.split(self.choices, 1), actions.long().unbind(1), strict=True)
        return torch.stack([cross_entropy(*pair, reduction="sum") for pair in pairs]).sum()

    @cached_property
    def scaling(self) -> tuple[NDArray[Any], ...]:
        """Each part's first choice, if any is not 0."""
        start = np.ravel(getattr(self.space, "start", 0))
        return (start,) if start.any() else ()

    def scaled(self, parts: Values, *scaling: Values) -> Values:
        return parts + scaling[0] if scaling else parts

    def unscaled(self, parts: Values) -> Values:
        return parts - self.scaling[0] if self.scaling else parts


def gaussian_mean(output: Values, reach: Values) -> Values:
    return reach * xp.tanh(output / reach)


def gaussian_loss(deviation: Values) -> Values:
    """The cross-entropy of an action that lies `deviation` noises from its mean, less a constant."""
    return deviation * deviation / 2


def gaussian_step(output: Values, deviation: Values, noise: Values, reach: Values) -> tuple[Values, Values, Values]:
    """For the kernels: a part's action `deviation` noises from its mean, its loss, and the slope at the output."""
    mean = gaussian_mean(output, reach)
    return mean + noise * deviation, gaussian_loss(deviation), deviation / noise * ((mean / reach) ** 2 - 1)


@dataclass(frozen=True)
class Gaussian:
    """Its noise is fixed, since one learned from elites collapses. Its mean stays within `reach` of the middle."""

    space: Box
    noise: float
    widest_range: float = WIDEST_RANGE

    randomness = staticmethod(action_noise)
    choices = ()
    dtype = torch.float32

    @property
    def parts(self) -> int:
        return self.space.low.size

    outputs = reals = parts

    @cached_property
    def _bounded(self) -> NDArray[np.bool_]:
        low, high, dtype = self.space.low, self.space.high, np.dtype(str(self.space.dtype))
        bounded = high / 2 - low / 2 < self.widest_range / 2
        if dtype.kind in "iu" and dtype.itemsize >= 4:  # Gymnasium stores an infinite bound as the type's limit
            bounded &= (high / np.iinfo(dtype).max < 0.999) & (low / np.iinfo(dtype).max > -0.999)
        return np.ravel(bounded)

    @cached_property
    def reach(self) -> float:
        return 1.0 if self._bounded.all() else 1000.0

    @cached_property
    def scaling(self) -> tuple[NDArray[np.float64], ...]:
        """Each part's middle, half range, lowest and highest value."""
        low, high = (bound.ravel().astype(np.float64) for bound in (self.space.low, self.space.high))
        start = np.where(self._bounded, low, np.clip(-1, low, high - 2))
        half = np.where(self._bounded, (high - low) / 2, 1)
        return start + half, half, low, high

    @property
    def is_whole(self) -> bool:
        return not np.issubdtype(self.space.dtype, np.floating)

    def best(self, outputs: Tensor) -> Tensor:
        mean: Tensor = gaussian_mean(outputs, self.reach)
        return mean

    def sample(self, outputs: Tensor, deviations: Tensor) -> Tensor:
        return self.best(outputs) + self.noise * deviations

    def summed_loss(self, outputs: Tensor, actions: Tensor) -> Tensor:
        losses: Tensor = gaussian_loss((actions - self.best(outputs)) / self.noise)
        return losses.sum()

    def scaled(self, parts: Values, *scaling: Values) -> Values:
        middle, half, low, high = scaling
        values = xp.clip(middle + half * parts, low, high)
        return xp.floor(values + 0.5) if self.is_whole else values

    def unscaled(self, parts: Values) -> Values:
        middle, half, _, _ = self.scaling
        return (parts - middle) / (half + (half == 0))


Head: TypeAlias = Categorical | Gaussian


def masked(outputs: Tensor, masks: Tensor) -> Tensor:
    """With no chance left for the illegal choices. Masks with no columns forbid nothing."""
    return outputs.masked_fill(masks == 0, -torch.inf) if masks.shape[-1] else outputs


def for_env(head: Head, actions: NDArray[Any]) -> NDArray[Any]:
    """[row, part] actions as a new batch of the space's own."""
    parts = head.scaled(actions.astype(np.int64) if head.choices else actions, *head.scaling)
    return np.reshape(parts.astype(head.space.dtype, copy=False), (-1, *(head.space.shape or ())))


def head_for(space: Space[Any], noise: float, widest_range: float = WIDEST_RANGE) -> Head:
    match space:
        case Discrete():
            return Categorical(space, (int(space.n),))
        case MultiDiscrete():
            return Categorical(space, tuple(space.nvec.ravel().tolist()))
        case MultiBinary():
            return Categorical(space, (2,) * int(np.prod(space.shape)))
        case Box():
            return Gaussian(space, noise, widest_range)
    raise InputError(
        f"The action space {space} is not supported. Wrap the environment in gymnasium.wrappers.TransformAction "
        "to give it a Discrete, MultiDiscrete, MultiBinary or Box one."
    )
