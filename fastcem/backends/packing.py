"""How the kernels take a policy.

A softmax depends only on differences. So for a lone softmax they compute each logit less the first, and skip that one:
the outputs that remain are the free ones.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastcem.policy.agent import Agent
from fastcem.policy.network import Network, Table


@dataclass(frozen=True)
class Packing:
    network: Network
    skipped: int  # 1 or 0

    @classmethod
    def of(cls, agent: Agent) -> "Packing | None":
        """None for a module, which no kernel can run."""
        model, head = agent.model, agent.head
        return cls(model, head.parts == 1 and not head.reals) if isinstance(model, Network) else None

    @property
    def is_table(self) -> bool:
        """Whether the kernels look the outputs up."""
        return isinstance(self.network, Table)

    @property
    def is_linear(self) -> bool:
        return len(self.network.sizes) == 2 and not self.is_table

    @property
    def has_layers(self) -> bool:
        """Whether the kernels run hidden layers, and take the gradient."""
        return not (self.is_table or self.is_linear)

    @property
    def free_outputs(self) -> int:
        return self.network.sizes[-1] - self.skipped

    @property
    def slopes(self) -> int:
        """How many a gradient kernel needs of each step."""
        return self.free_outputs * self.has_layers

    def free_tables(self, weights: Tensor) -> Tensor:
        """Every run's free outputs for every state, flat."""
        # A batched product would round a run among others differently.
        tables = [self.network.one_hot_outputs(weights[run]) for run in range(weights.shape[0])]
        joined = torch.stack(tables) if tables else weights.new_empty(0, self.network.sizes[0], self.network.sizes[-1])
        return (joined[..., 1:] - joined[..., :1] if self.skipped else joined).flatten(1)
