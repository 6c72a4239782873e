"""The shape of a policy: from observations to features, through a model, to a head that gives actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from gymnasium import Space
from numpy.typing import NDArray
from torch import Tensor, nn

from fastcem.policy.features import Features
from fastcem.policy.heads import Head, head_for
from fastcem.policy.module import ModuleModel
from fastcem.policy.network import Network, Table
from fastcem.presets import Method


class Model(Protocol):
    """A network, a table or a user's module, as functions of flat [run, weight] weights."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of its inputs, any known hidden layers, and its outputs."""

    @property
    def weight_count(self) -> int: ...

    def initial_weights(self, seeds: Tensor) -> Tensor: ...

    def untrained_state(self) -> dict[str, Tensor] | None:
        """What a checkpoint needs beside the weights. None if it needs no code of the user's either."""

    def function(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        """One run's, from [sample, column] observations to [sample, output]."""

    def array_function(self, weights: Tensor) -> Callable[[NDArray[Any]], NDArray[Any]]:
        """The same on NumPy's arrays, for a batch or a single row."""

    def as_layers(self, weights: Tensor) -> list[nn.Module]:
        """The same as torch's modules."""

    def unfold(self, folded: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        """The reverse of `fold`."""

    def fold(self, weights: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        """Weights that do to x what these do to `(x - shift) * scale`."""

    def unfold_gradient(self, gradient: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        """From the gradient at the folded weights, by the chain rule."""


@dataclass(frozen=True)
class Agent:
    features: Features
    model: Model
    head: Head
    is_masked: bool = False  # whether it is told which actions are legal

    @classmethod
    def of(
        cls,
        observations: Space[Any],
        actions: Space[Any],
        method: Method,
        module: nn.Module | None,
        *,
        is_masked: bool = False,
    ) -> "Agent":
        features, head = Features(observations), head_for(actions, method.noise, method.widest_range)
        if module is not None:
            return cls(features, ModuleModel(module, features, head.outputs), head, is_masked)
        sizes = (features.inputs, *method.hidden, head.outputs)
        return cls(features, (Table if features.indexed else Network)(sizes, method.head_scale), head, is_masked)

    @property
    def mask_size(self) -> int:
        """A mask has each part's choices end to end."""
        return sum(self.head.choices) * self.is_masked

    @property
    def has_module(self) -> bool:
        return self.model.untrained_state() is not None
