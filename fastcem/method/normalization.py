"""Running normalisation of the observations.

It is folded into the first layer, so kernels, buffers and saved policies see only raw observations.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from fastcem.episodes.buffer import EpisodeBuffer
from fastcem.policy.agent import Model
from fastcem.system.ranks import Share

_EPISODES, _STEPS = 32, 8  # of each batch are looked at


class Normalization(NamedTuple):
    """Each is [run, feature], over the samples of all batches so far. With no features, it does nothing."""

    mean: Tensor
    variance: Tensor
    low: Tensor
    high: Tensor
    scale: Tensor  # an input is (observation - mean) * scale

    @classmethod
    def start(cls, weights: Tensor, features: int) -> "Normalization":
        zeros = weights.new_zeros(len(weights), features)
        return cls(zeros, zeros, zeros + torch.inf, zeros - torch.inf, zeros + 1)

    def folded_into(self, model: Model, weights: Tensor) -> Tensor:
        return model.fold(weights, self.mean, self.scale) if self.mean.shape[1] else weights

    def unfolded_from(self, model: Model, policy: Tensor) -> Tensor:
        return model.unfold(policy, self.mean, self.scale) if self.mean.shape[1] else policy

    def applied_to(self, observations: Tensor) -> Tensor:
        return (observations - self.mean) * self.scale if self.mean.shape[1] else observations

    def unfolded_gradient(self, model: Model, gradient: Tensor) -> Tensor:
        return model.unfold_gradient(gradient, self.mean, self.scale) if self.mean.shape[1] else gradient

    def updated(self, samples: Tensor, earlier_batches: int) -> "Normalization":
        """With [run, sample, feature] observations of one more batch."""
        columns, share = samples.transpose(1, 2).contiguous(), 1 / (earlier_batches + 1)
        change = columns.mean(2) - self.mean
        mean = self.mean + share * change
        variance = (1 - share) * (self.variance + share * change * change) + share * columns.var(2, correction=0)
        low, high = self.low.minimum(columns.amin(2)), self.high.maximum(columns.amax(2))
        # By its deviation alone, a feature that seldom changes would be huge when it does.
        spread = variance.sqrt().maximum((high - low) / 8).maximum(mean.abs() * 1e-4)
        return Normalization(mean, variance, low, high, 1 / torch.where(high > low, spread, mean.abs().clamp(min=1)))


def sample_observations(buffer: EpisodeBuffer, share: Share) -> Tensor:
    """[run, sample, feature], with zeros for the episodes that other ranks played."""
    (runs, _, columns), first_episode = buffer.observations.shape, share.start
    samples = buffer.observations.new_zeros(runs, min(_EPISODES, share.total), _STEPS, columns)
    own = samples[:, first_episode : first_episode + buffer.lengths.shape[1]]
    count = own.shape[1]
    steps = buffer.lengths[:, :count, None] * _places(samples.device)[first_episode : first_episode + count] >> 16
    rows = (buffer.starts[:, :count, None] + steps * buffer.stride).flatten(1)
    own.copy_(buffer.observations.gather(1, rows[..., None].expand(-1, -1, columns)).view_as(own))
    return samples.flatten(1, 2)


@cache
def _places(device: torch.device) -> Tensor:
    """[episode, step] shares of an episode's length, out of 2^16, spread evenly by the golden ratio."""
    return (torch.arange(_EPISODES * _STEPS, device=device) * 40503 % 2**16).view(_EPISODES, _STEPS)
