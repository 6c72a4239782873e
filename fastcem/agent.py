"""The shape of a policy: from observations to features, through a network, to a head that gives actions."""

from dataclasses import dataclass
from typing import Any

from gymnasium import Space
from torch import nn

from fastcem.features import Features
from fastcem.heads import Head, head_for
from fastcem.module_network import ModuleNetwork
from fastcem.network import Network


@dataclass(frozen=True)
class Agent:
    features: Features
    network: Network | ModuleNetwork
    head: Head

    @classmethod
    def of(
        cls, observation_space: Space[Any], action_space: Space[Any], hidden: tuple[int, ...] | nn.Module, noise: float
    ) -> "Agent":
        features, head = Features(observation_space), head_for(action_space, noise)
        if isinstance(hidden, nn.Module):
            return cls(features, ModuleNetwork(hidden, features, head.outputs), head)
        return cls(
            features, Network((features.inputs, *hidden, head.outputs), head.is_one_softmax, features.indexed), head
        )

    @property
    def slopes(self) -> int:
        """How many a gradient kernel needs of each step. There is no such kernel for a table or a module."""
        return self.network.free_outputs if isinstance(self.network, Network) and not self.network.indexed else 0
