"""A policy made of torch's own modules, so that it can be saved and used without fastcem."""

import torch
from gymnasium import spaces
from torch import Tensor, nn

from fastcem.policy.agent import Agent
from fastcem.policy.heads import Composite, Gaussian
from fastcem.policy.network import elementwise


@torch.no_grad()
def plain_module(agent: Agent, weights: Tensor) -> nn.Module:
    space, head = agent.features.space, agent.head
    with torch.random.fork_rng(devices=[]):  # new layers draw weights
        layers = agent.model.as_layers(weights)
        if isinstance(space, spaces.Box | spaces.MultiBinary) and len(space.shape) > 1:
            layers.insert(0, nn.Flatten(-len(space.shape)))
        if isinstance(head, Gaussian):
            layers += _means(head, head.reach)
        elif isinstance(head, Composite) and head.reals:
            layers.append(_EachPart(head))
    return nn.Sequential(*layers).eval()


def _means(head: Gaussian, reach: float) -> list[nn.Module]:
    middle, half, _, _ = (torch.tensor(each, dtype=torch.float32) for each in head.scaling)
    narrowing = [elementwise(torch.full_like(half, 1 / reach), 0 * half)] if reach != 1 else []
    return [*narrowing, nn.Tanh(), elementwise(half * reach, middle)]


class _EachPart(nn.Module):
    """Of an action with both choices and real parts, which torch has no module for."""

    def __init__(self, head: Composite) -> None:
        super().__init__()
        self.sizes = [part.outputs for part in head.heads.values()]
        parts = (_means(part, head.reach) if isinstance(part, Gaussian) else [] for part in head.heads.values())
        self.parts = nn.ModuleList(nn.Sequential(*layers) for layers in parts)

    def forward(self, outputs: Tensor) -> Tensor:
        return torch.cat([part(own) for part, own in zip(self.parts, outputs.split(self.sizes, -1), strict=True)], -1)
