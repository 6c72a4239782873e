"""How the network's outputs become actions: a softmax over each choice, or a Gaussian around a mean.

Inside fastcem an action is a row of parts. A choice counts from 0, and a real part is scaled to [-1, 1]. A head's
`scaled` turns parts into the environment's numbers, given its `scaling` as arrays, tensors or one part's numbers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, overload

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from fastcem.errors import InputError
from fastcem.policy.features import leaves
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
    if isinstance(output, np.ndarray):
        return np.tanh(output) if reach == 1 else reach * np.tanh(output / reach)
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
    """Its mean stays within `reach` of the middle."""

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

    @cached_property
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


class Composite:
    """For a Dict or Tuple of other spaces. All choices come first, and then all real parts."""

    dtype = torch.float32

    def __init__(self, space: Space[Any], heads: dict[tuple[Any, ...], Categorical | Gaussian]) -> None:
        """`heads` are by the keys that lead to each."""
        self.space, self.heads = space, dict(sorted(heads.items(), key=lambda item: item[1].reals > 0))
        ordered = list(self.heads.values())
        self.choices = tuple(count for head in ordered for count in head.choices)
        self.reals, self.noise = sum(head.reals for head in ordered), ordered[-1].noise
        self.parts, self.outputs = len(self.choices) + self.reals, sum(self.choices) + self.reals
        self.reach = max(head.reach for head in ordered)

    def best(self, outputs: Tensor) -> Tensor:
        *all_logits, reals = outputs.split((*self.choices, self.reals), 1)
        choices = [logits.argmax(1, keepdim=True).float() for logits in all_logits]
        return torch.cat([*choices, gaussian_mean(reals, self.reach)] if self.reals else choices, 1)

    def summed_loss(self, outputs: Tensor, actions: Tensor) -> Tensor:
        own_outputs, losses = outputs.split([head.outputs for head in self.heads.values()], 1), []
        for own, (_, head, taken) in zip(own_outputs, self.columns(actions), strict=True):
            mean = gaussian_mean(own, self.reach)
            losses.append(
                head.summed_loss(own, taken) if head.choices else gaussian_loss((taken - mean) / self.noise).sum()
            )
        return torch.stack(losses).sum()

    def columns(self, parts: Values) -> Iterator[tuple[tuple[Any, ...], Categorical | Gaussian, Values]]:
        """Each head with its keys, and its own columns of [row, part] actions."""
        first = 0
        for keys, head in self.heads.items():
            yield keys, head, parts[:, first : (first := first + head.parts)]


Head: TypeAlias = Categorical | Gaussian | Composite


def masked(outputs: Tensor, masks: Tensor) -> Tensor:
    """With no chance left for the illegal choices. Outputs past the masks' columns stay as they are."""
    if not (count := masks.shape[-1]):
        return outputs
    logits = outputs[..., :count].masked_fill(masks == 0, -torch.inf)
    return logits if count == outputs.shape[-1] else torch.cat([logits, outputs[..., count:]], -1)


def for_env(head: Head, actions: NDArray[Any]) -> Any:
    """[row, part] actions as a new batch of the space's own, in a vector environment's form."""
    if isinstance(head, Composite):
        return _nested(head.space, (), {keys: for_env(part, own) for keys, part, own in head.columns(actions)})
    parts = head.scaled(actions.astype(np.int64) if head.choices else actions, *head.scaling)
    return parts.astype(head.space.dtype, copy=False).reshape(-1, *(head.space.shape or ()))


def _nested(space: Space[Any], keys: tuple[Any, ...], values: dict[tuple[Any, ...], Any]) -> Any:
    if isinstance(space, Dict):
        return {key: _nested(part, (*keys, key), values) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(_nested(part, (*keys, index), values) for index, part in enumerate(space))
    return values[keys]


@overload
def head_for(space: Box | Discrete[Any] | MultiDiscrete, noise: float) -> Categorical | Gaussian: ...
@overload
def head_for(space: Space[Any], noise: float, widest_range: float = WIDEST_RANGE) -> Head: ...
def head_for(space: Space[Any], noise: float, widest_range: float = WIDEST_RANGE) -> Head:
    if isinstance(space, Dict | Tuple) and (parts := dict(leaves(space))):
        return Composite(space, {keys: _simple_head(part, noise, widest_range) for keys, part in parts.items()})
    return _simple_head(space, noise, widest_range)


def _simple_head(space: Space[Any], noise: float, widest_range: float) -> Categorical | Gaussian:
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
        "to give it a Discrete, MultiDiscrete, MultiBinary or Box one, or a Dict or Tuple of those."
    )
