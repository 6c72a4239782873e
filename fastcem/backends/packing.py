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
        """None for what no kernel can run: a module, or a network with no hidden layer."""
        model, head = agent.model, agent.head
        fits = isinstance(model, Network) and (len(model.sizes) > 2 or isinstance(model, Table))
        return cls(model, head.parts == 1 and not head.reals) if fits and isinstance(model, Network) else None

    @property
    def is_table(self) -> bool:
        """Whether the kernels look the outputs up. They then have no layers, and no gradient."""
        return isinstance(self.network, Table)

    @property
    def free_outputs(self) -> int:
        return self.network.sizes[-1] - self.skipped

    @property
    def slopes(self) -> int:
        """How many a gradient kernel needs of each step."""
        return 0 if self.is_table else self.free_outputs

    def free_tables(self, weights: Tensor) -> Tensor:
        """Every run's free outputs for every state, flat."""
        # A batched product would round a run among others differently.
        tables = [self.network.one_hot_outputs(weights[run]) for run in range(weights.shape[0])]
        joined = torch.stack(tables) if tables else weights.new_empty(0, self.network.sizes[0], self.network.sizes[-1])
        return (joined[..., 1:] - joined[..., :1] if self.skipped else joined).flatten(1)
