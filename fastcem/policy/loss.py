"""Each step's cross-entropy and its slopes at the model's outputs, for any head, without autograd's overhead."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastcem.policy.heads import Head, gaussian_loss, gaussian_mean, masked


class Fit(NamedTuple):
    losses: Tensor  # [step]; for real parts, less a constant
    slopes: Tensor  # [step, output]
    entropy_slopes: Tensor  # [step, output]: of the choices' entropy
    noise_slopes: Tensor  # [step, real part]: of the loss, at the noise's logarithm


def fit(head: Head, outputs: Tensor, actions: Tensor, masks: Tensor, log_noise: Tensor) -> Fit:
    *all_logits, real_outputs = masked(outputs, masks).split((*head.choices, head.reals), 1)
    losses, slopes, entropy_slopes, noise_slopes = [], [], [], real_outputs
    for part, logits in enumerate(all_logits):
        logs, taken = logits.log_softmax(1), actions[:, part, None].long()
        chances = logs.exp()
        surprises = chances * logs.clamp(min=-100)  # an illegal choice has none
        losses.append(-logs.gather(1, taken)[:, 0])
        slopes.append(chances.scatter(1, taken, chances.gather(1, taken) - 1))
        entropy_slopes.append(chances * surprises.sum(1, keepdim=True) - surprises)
    if head.reals:
        mean, noise = gaussian_mean(real_outputs, head.reach), log_noise.exp()
        deviations = (actions[:, len(all_logits) :] - mean) / noise
        losses.append((gaussian_loss(deviations) + log_noise).sum(1))
        slopes.append(deviations / noise * ((mean / head.reach).square() - 1))
        entropy_slopes.append(torch.zeros_like(mean))
        noise_slopes = 1 - deviations.square()
    if len(losses) == 1:
        return Fit(losses[0], slopes[0], entropy_slopes[0], noise_slopes)
    return Fit(torch.stack(losses).sum(0), torch.cat(slopes, 1), torch.cat(entropy_slopes, 1), noise_slopes)
