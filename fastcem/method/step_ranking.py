"""The five steps with `--rank steps`: the percentile is of each step's advantage, not of each episode's return."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcem.backends.passes import load_passes, passes_for
from fastcem.episodes.interfaces import Request
from fastcem.method.adam import load_adam_kernel
from fastcem.method.advantages import advantages_of
from fastcem.method.elites import Percentiles, Totals, select_elites
from fastcem.method.evidence import reaches
from fastcem.method.normalization import Normalization
from fastcem.method.sampler import Rollouts, Sampler
from fastcem.method.state import Baseline, TrainState, baseline_model
from fastcem.method.steps import Loss, Steps
from fastcem.policy.loss import fit
from fastcem.presets import MOST_EPISODES, Method
from fastcem.system.devices import upload
from fastcem.system.profile import Phases
from fastcem.tracing.streams import Serial

# A batch is this share of all steps so far, within these limits: small ones learn fast, and large ones finely.
_BATCH_SHARE, _LEAST_STEPS, _MOST_STEPS = 0.03, 512, 8192
_PASSES = 4  # through a batch
_LARGEST_MOVE = 0.2  # of a step's probability, after which a batch pushes it no further
_ENTROPY_BONUS = 0.05  # for episodes of up to 10 steps, and as much in all for longer ones
_LOST_BONUS = 0.2  # while episodes run out of time among Discrete states, each of which must be explored by itself
_BASELINE_RATE = 0.003
_LEAST_NOISE = 0.1
_LEAST_UNBOUNDED_NOISE = 0.5  # a mean moves by a share of its noise, and without bounds it may have far to go
_AVERAGING = 0.4  # the share of the playing policy that each batch adds to the saved one


class RankedSteps(NamedTuple):
    """All ranks' steps, episode after episode. Every rank learns from them all."""

    rollouts: Rollouts
    normalization: Normalization  # which has measured them
    inputs: Tensor
    actions: Tensor
    masks: Tensor
    values: Tensor
    advantages: Tensor
    truncated_share: float
    are_tied: bool  # so that the advantages are only the baseline's errors


def _are_tied(returns: Tensor, lengths: Tensor, state: TrainState) -> bool:
    """Sampled actions may all get there while the greedy ones go in circles. Then the sooner counts as the better."""
    if returns.min() != returns.max():
        return False
    greedy = state.eval_history.best_return[0]
    return bool(greedy == -math.inf or reaches(greedy, float(returns[0])) or lengths.min() == lengths.max())


class StepRanking:
    """It trains one run at a time, since each has a batch of its own size."""

    def __init__(self, method: Method, target: float | None, sampler: Sampler, phase: Phases) -> None:
        self._method, self._sampler, self._phase, self._agent = method, sampler, phase, sampler.backend.agent
        self._episode_steps, self._device = Steps(method, target, sampler, phase), sampler.backend.device
        self._baseline = baseline_model(self._agent)
        self._with_numba = with_numba = sampler.backend.has_numba
        self._policy_passes = passes_for(self._agent.model, with_numba=with_numba)
        self._baseline_passes = passes_for(self._baseline, with_numba=with_numba)

    def load_kernels(self) -> None:
        if self._with_numba:
            load_adam_kernel()
        load_passes(self._baseline_passes, self._baseline, self._device)

    def play(self, state: TrainState) -> RankedSteps:
        assert state.baseline and state.playing_policy is not None
        first_serial = Serial.TRAINING + (state.iterations << 32)
        sticky = self._episode_steps.sticky(state)
        request = Request(state.playing_policy, state.constants.seeds, sticky, first_serial, noise=state.noise)
        rollouts = self._episode_steps.play_request(state, request, self._episode_count(state))
        with self._phase("select"):
            return self._ranked(state, state.baseline, rollouts)

    def _episode_count(self, state: TrainState) -> int:
        progress, least = state.progress, self._method.episodes
        if "episodes" not in self._method.adaptive or not progress.steps[0]:
            return least
        steps = np.clip(_BATCH_SHARE * progress.env_steps[0], _LEAST_STEPS, _MOST_STEPS)
        return int(
            np.clip(np.ceil(steps / progress.mean_length[0]), least, min(MOST_EPISODES, 4 * progress.episodes[0]))
        )

    def _ranked(self, state: TrainState, baseline: Baseline, rollouts: Rollouts) -> RankedSteps:
        returns, lengths = rollouts.returns[0].cpu(), rollouts.lengths[0]
        self._sampler.require_finite(state, rollouts, returns.sum().numpy()[None])
        observations, actions, masks, rewards = rollouts.steps("observations", "actions", "masks", "rewards")
        are_tied, normalization = _are_tied(returns, lengths, state), state.normalization
        if self._method.normalize and not are_tied:
            normalization = normalization.updated(observations[None], int(state.progress.measured_batches[0]))
        inputs = normalization.applied_to(observations)

        truncated = rollouts.share.joined(rollouts.buffer.truncated)[0] > 0
        # The discount looks about as far ahead as a truncated episode can show.
        horizon = float(lengths[truncated].float().mean()) / 2.5 if truncated.any() else math.inf
        gamma = self._method.gamma
        gamma = min(gamma, max(0, 1 - 1 / horizon)) if "gamma" in self._method.adaptive else gamma
        decay = float(np.clip(1 - 3 * len(lengths) / len(inputs), 0, 0.97))
        outputs, _ = self._baseline_passes(baseline.adam.weights[0], inputs)
        values = outputs[:, 0] * float(baseline.spread[0]) + float(baseline.mean[0])
        advantages = advantages_of(rewards[:, 0], values, lengths, truncated, gamma, decay)
        return RankedSteps(
            rollouts,
            normalization,
            inputs,
            actions,
            masks,
            values,
            advantages,
            float(truncated.float().mean()),
            are_tied,
        )

    def returns_of(self, state: TrainState, steps: RankedSteps) -> Tensor:
        return steps.advantages[None]

    def select(self, state: TrainState, advantages: Tensor) -> tuple[Tensor, Tensor]:
        with self._phase("select"):
            count = advantages.shape[1]
            percentiles = Percentiles.of(state.constants.hyperparameters.percentile.tolist(), count, self._device)
            return select_elites(advantages, *percentiles, group_size=count)

    def imitate(self, state: TrainState, steps: RankedSteps, elite: Tensor) -> tuple[TrainState, Loss]:
        baseline = state.baseline
        assert baseline
        if steps.are_tied:
            elite.zero_()
        summed_loss = torch.zeros(1, dtype=torch.float32, device=self._device)
        if elite.any():
            # An elite weighs as much as it lies above the bound. The others weigh less than nothing.
            weights = steps.advantages - steps.advantages[~elite[0]].max()
            weights /= steps.advantages.std(correction=0) + 1e-30
            shuffler = np.random.default_rng([int(state.constants.hyperparameters.seed[0]), state.iterations])
            with self._phase("gradient"):
                state, losses = self._with_better_policy(state, steps, weights, shuffler)
            with self._phase("update"):
                state = state._replace(baseline=self._fitted(baseline, steps, shuffler))
            summed_loss += (losses * elite[0]).sum()
        rollouts = steps.rollouts
        return state, Loss(
            summed_loss, Totals(rollouts.returns.sum(1), rollouts.lengths.sum(1), elite.sum(1), elite.sum(1))
        )

    def _with_better_policy(
        self, state: TrainState, steps: RankedSteps, weights: Tensor, shuffler: np.random.Generator
    ) -> tuple[TrainState, Tensor]:
        """Also each step's cross-entropy before the updates."""
        assert state.log_noise
        head, adam, log_noise, rates = self._agent.head, state.adam, state.log_noise, state.constants.learning_rates
        outputs, _ = self._policy_passes(adam.weights[0], steps.inputs)
        losses = fit(head, outputs, steps.actions, steps.masks, log_noise.weights).losses
        bonus = _ENTROPY_BONUS * min(1, 10 * steps.rollouts.share.total / len(weights))
        bonus = max(bonus, _LOST_BONUS * steps.truncated_share * self._agent.features.indexed)
        noise_limits = math.log(_LEAST_NOISE if head.reach == 1 else _LEAST_UNBOUNDED_NOISE), 0
        # The loss at which each step has moved far enough.
        limits = losses - (1 + _LARGEST_MOVE * weights.sign()).log()
        columns = steps.inputs, steps.actions, steps.masks, weights, limits
        for count, (inputs, actions, masks, weight, limit) in self._minibatches(columns, shuffler):
            outputs, gradient_of = self._policy_passes(adam.weights[0], inputs)
            now = fit(head, outputs, actions, masks, log_noise.weights)
            weight = (weight * ((now.losses - limit) * weight >= 0))[:, None]
            gradient = gradient_of(weight * now.slopes - bonus * now.entropy_slopes)
            adam = adam.step(gradient[None], count, rates, with_numba=self._with_numba)
            if head.reals and "noise" in self._method.adaptive:
                log_noise = log_noise.step((weight * now.noise_slopes).sum(0, keepdim=True), count, rates)
                log_noise = log_noise._replace(weights=log_noise.weights.clamp(*noise_limits))
        playing = steps.normalization.folded_into(self._agent.model, adam.weights)
        measured = state.progress.measured_batches + 1
        policy = state.policy.lerp(playing, max(_AVERAGING, 1 / measured[0]))
        learned = state._replace(adam=adam, log_noise=log_noise, normalization=steps.normalization, policy=policy)
        return learned._replace(
            playing_policy=playing, progress=state.progress._replace(measured_batches=measured)
        ), losses

    def _fitted(self, baseline: Baseline, steps: RankedSteps, shuffler: np.random.Generator) -> Baseline:
        """It learns the returns in units of their running mean and spread, so that their scale does not matter."""
        targets = steps.values + steps.advantages
        share, change = 0.2 if baseline.spread[0] else 1, float(targets.mean()) - baseline.mean
        variance = (1 - share) * (baseline.spread**2 + share * change**2) + share * float(
            targets.std(correction=0)
        ) ** 2
        adam, mean, spread = baseline.adam, baseline.mean + share * change, np.sqrt(variance) + 1e-30
        rate = targets.new_full((1, 1), _BASELINE_RATE)
        columns = steps.inputs, (targets[:, None] - float(mean[0])) / float(spread[0])
        for count, (inputs, wanted) in self._minibatches(columns, shuffler):
            outputs, gradient_of = self._baseline_passes(adam.weights[0], inputs)
            adam = adam.step(gradient_of(outputs - wanted)[None], count, rate, with_numba=self._with_numba)
        return Baseline(adam, mean, spread)

    def _minibatches(
        self, columns: tuple[Tensor, ...], shuffler: np.random.Generator
    ) -> Iterator[tuple[Tensor, tuple[Tensor, ...]]]:
        """Each with its number of steps, as Adam takes that."""
        steps, updates = len(columns[0]), self._method.updates
        if "updates" in self._method.adaptive:
            updates = _PASSES * max(1, min(8, round(steps / 128)), steps // 512)
        parts = min(math.ceil(updates / _PASSES), steps)
        count = columns[-1].new_full((1, 1), steps / parts)
        for first in range(0, updates, parts):
            order = upload(shuffler.permutation(steps), self._device)
            shuffled = (column.index_select(0, order).tensor_split(parts)[: updates - first] for column in columns)
            yield from ((count, minibatch) for minibatch in zip(*shuffled, strict=True))

    def log(self, state: TrainState, steps: RankedSteps, bound: Tensor, loss: Loss) -> TrainState:
        return self._episode_steps.log(state, steps.rollouts, bound, loss)
