"""How much better things went after each step than a baseline expected (Schulman and others, 2016)."""

import torch
from torch import Tensor


def advantages_of(
    rewards: Tensor, values: Tensor, lengths: Tensor, truncated: Tensor, gamma: float, decay: float
) -> Tensor:
    """For the steps of episodes that lie end to end. `decay` is the paper's lambda.

    An episode that was truncated would have gone on, and is taken to be worth as much as at its last step.
    """
    last_steps = lengths.cumsum(0) - 1
    following = values.roll(-1).index_copy(0, last_steps, values[last_steps] * truncated)
    advantages = rewards + gamma * following - values
    # Each adds up the surprises after it, in strides that double, since a loop over steps would be slow.
    carried, stride = torch.full_like(values, gamma * decay).index_fill(0, last_steps, 0), 1
    while stride < int(lengths.max()):
        advantages[:-stride] += carried[:-stride] * advantages[stride:]
        carried[:-stride] *= carried[stride:].clone()
        stride *= 2
    return advantages
