"""Running normalisation of the observations.

It is folded into the first layer, so kernels, buffers and saved policies see only raw observations.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fastcem.episodes.buffer import EpisodeBuffer
from fastcem.policy.agent import Model
from fastcem.system.ranks import Share
from fastcem.system.small_ops import array_on_cpu, as_tensor, library_of, through_numpy_on_cpu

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
        return Normalization(*_updated(samples, *self[:4], share=1 / (earlier_batches + 1)))


@through_numpy_on_cpu
def _updated(samples: Any, mean: Any, variance: Any, low: Any, high: Any, *, share: float) -> tuple[Any, ...]:
    own, count = library_of(samples), samples.shape[1]
    columns = samples.swapaxes(1, 2).reshape(len(samples), -1).reshape(len(samples), -1, count)  # a contiguous copy
    batch_mean = columns.sum(2) / count
    change, deviations = batch_mean - mean, columns - batch_mean[..., None]
    mean = mean + share * change
    variance = (1 - share) * (variance + share * change * change) + share / count * (deviations * deviations).sum(2)
    low, high = own.minimum(low, own.amin(columns, 2)), own.maximum(high, own.amax(columns, 2))
    # By its deviation alone, a feature that seldom changes would be huge when it does.
    size = abs(mean)
    spread = own.maximum(own.maximum(own.sqrt(variance), (high - low) / 8), size * 1e-4)
    return mean, variance, low, high, 1 / own.where(high > low, spread, own.where(size > 1, size, 1))


def sample_observations(buffer: EpisodeBuffer, share: Share) -> Tensor:
    """[run, sample, feature], with zeros for the episodes that other ranks played."""
    batch = buffer.arrays if buffer.lengths.is_cpu else buffer.tensors
    observations, starts, lengths = batch.observations, batch.starts, batch.lengths
    runs, fractions = _places(buffer.lengths.device, len(lengths))
    fractions, wanted = fractions[share.start : share.start + share.size], min(_EPISODES, share.total)
    count = len(fractions)
    rows = starts[:, :count, None] + (lengths[:, :count, None] * fractions >> 16) * buffer.stride
    samples = as_tensor(observations[runs, rows.reshape(len(rows), count * _STEPS)])
    before = min(share.start, wanted)
    return samples if count == wanted else pad(samples, (0, 0, before * _STEPS, (wanted - before - count) * _STEPS))


@lru_cache(4)
def _places(device: torch.device, runs: int) -> tuple[Any, Any]:
    """Each run's index, and [episode, step] shares of an episode's length, of 2^16, spread by the golden ratio."""
    fractions = (torch.arange(_EPISODES * _STEPS, device=device) * 40503 % 2**16).view(_EPISODES, _STEPS)
    return array_on_cpu(torch.arange(runs, device=device)[:, None]), array_on_cpu(fractions)
