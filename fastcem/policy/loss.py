"""Each step's cross-entropy and its slopes at the model's outputs, for any head, without autograd's overhead."""

from itertools import groupby
from typing import Any, NamedTuple

from torch import Tensor

from fastcem.policy.heads import Head, gaussian_loss, gaussian_mean, masked
from fastcem.system.small_ops import library_of, through_numpy_on_cpu

_LOWEST_LOG = -1e30


class Fit(NamedTuple):
    losses: Tensor  # [step]; for real parts, less a constant
    slopes: Tensor  # [step, output]
    entropy_slopes: Tensor  # [step, output]: of the choices' entropy
    noise_slopes: Tensor  # [step, real part]: of the loss, at the noise's logarithm


def fit(head: Head, outputs: Tensor, actions: Tensor, masks: Tensor, log_noise: Tensor) -> Fit:
    return Fit(*_fit(masked(outputs, masks), actions, log_noise, head=head))


@through_numpy_on_cpu
def _fit(outputs: Any, actions: Any, log_noise: Any, *, head: Head) -> tuple[Tensor, ...]:
    own, steps, device = library_of(outputs), len(outputs), outputs.device
    slopes, entropy_slopes, losses = own.empty_like(outputs), own.zeros_like(outputs), own.zeros_like(outputs[:, 0])
    first = part = 0
    for count, alike in groupby(head.choices):  # neighbouring parts with equally many choices go together
        parts = len(list(alike))
        columns, taken = slice(first, first + parts * count), actions[:, part : part + parts].T[:, None]
        # As [part, choice, step], since both libraries are slow along a short last axis.
        logits = outputs[:, columns].T.reshape(-1).reshape(parts, count, steps)
        logits = logits - own.amax(logits, 1)[:, None]
        logs = logits - own.log(own.exp(logits).sum(1))[:, None]
        chances, logs = own.exp(logs), logs.clip(_LOWEST_LOG, None)  # so that an illegal choice adds 0, not NaN
        is_taken = own.asarray(taken == own.arange(count, device=device)[:, None], dtype=logs.dtype, device=device)
        losses -= (is_taken * logs).sum((0, 1))
        slopes[:, columns], surprises = (chances - is_taken).reshape(parts * count, steps).T, chances * logs
        entropy_slopes[:, columns] = (chances * surprises.sum(1)[:, None] - surprises).reshape(parts * count, steps).T
        first, part = columns.stop, part + parts
    if not head.reals:
        return losses, slopes, entropy_slopes, outputs[:, :0]
    mean, noise = gaussian_mean(outputs[:, first:], head.reach), own.exp(log_noise)
    deviations = (actions[:, part:] - mean) / noise
    losses += (gaussian_loss(deviations) + log_noise).sum(1)
    slopes[:, first:] = deviations / noise * ((mean / head.reach) ** 2 - 1)
    return losses, slopes, entropy_slopes, 1 - deviations * deviations
