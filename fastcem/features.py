"""How observations become rows of float32: flattened as by Gymnasium, or for a Discrete one, its index."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from fastcem.errors import InputError

_MOST_STATES = 2**24  # that float32 can number


@dataclass(frozen=True)
class Features:
    space: Space[Any]

    def __post_init__(self) -> None:
        try:
            usable = self.inputs > 0 and (not self.indexed or self.inputs <= _MOST_STATES)
        except (ValueError, NotImplementedError):
            usable = False
        if not usable:
            raise InputError(
                f"The observation space {self.space} cannot be flattened to a network's inputs. Wrap the "
                "environment in gymnasium.wrappers.TransformObservation to give it a Box one."
            )

    @cached_property
    def indexed(self) -> bool:
        return isinstance(self.space, spaces.Discrete)

    @cached_property
    def inputs(self) -> int:
        """Of the network. An index stands for a one-hot row."""
        return int(spaces.flatdim(self.space))

    @property
    def columns(self) -> int:
        return 1 if self.indexed else self.inputs

    def of_one(self, observation: Any) -> Any:
        """Something that NumPy can assign to a row."""
        if isinstance(self.space, spaces.Discrete):
            return observation - self.space.start
        return spaces.flatten(self.space, observation)

    def of_batch(self, observations: Any, count: int) -> NDArray[Any]:
        """From a vector environment's form of `count` observations to [row, column]."""
        if isinstance(self.space, spaces.Box | spaces.MultiBinary):
            return np.reshape(observations, (count, self.columns))
        if self.indexed:
            return np.reshape(self.of_one(np.asarray(observations)), (count, 1))
        return np.array([self.of_one(each) for each in iterate(batch_space(self.space, count), observations)])
