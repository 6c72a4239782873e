"""The five steps as the tutorial has them, on whole episodes. `trainer.iterate` calls them in turn."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from fastcem.episodes.interfaces import Request
from fastcem.errors import RunsFailed
from fastcem.method.elites import Totals, add_up, select_elites
from fastcem.method.normalization import sample_observations
from fastcem.method.sampler import Rollouts, Sampler
from fastcem.method.state import TrainState
from fastcem.presets import Method
from fastcem.system.devices import fetch, upload
from fastcem.system.profile import Phases
from fastcem.tracing.streams import STICKY, Serial


class Loss(NamedTuple):
    """Over all ranks, for each run."""

    summed: Tensor
    totals: Totals


class Steps:
    def __init__(self, method: Method, target: float | None, sampler: Sampler, phase: Phases) -> None:
        self._method, self._target, self._sampler, self._phase = method, target, sampler, phase
        self._backend, self._ranks, self._model = sampler.backend, sampler.ranks, sampler.backend.agent.model

    def play(self, state: TrainState) -> Rollouts:
        method, progress = self._method, state.progress
        with self._phase("collect"):
            sticky = upload((progress.is_stuck(self._target) | method.always_sticky) * STICKY, self._backend.device)
            first_serial = Serial.TRAINING + state.iterations * method.episodes
            request = Request(
                state.policy, state.constants.seeds, sticky, first_serial, method.group_size or 1, method.gamma
            )
            may_scout = state.iterations >= progress.next_scout[0]
            return self._sampler.play(
                request, method.episodes, int(progress.room[0]), keep_steps=True, may_scout=may_scout
            )

    def returns_of(self, state: TrainState, episodes: Rollouts) -> Tensor:
        """[run, episode], discounted by `gamma`."""
        return episodes.share.joined(episodes.buffer.scores)

    def select(self, state: TrainState, returns: Tensor) -> tuple[Tensor, Tensor]:
        """Each run's bound, and its mask of elites."""
        size, keep_worst = self._method.group_size or self._method.episodes, self._method.keep_worst
        with self._phase("select"):
            return select_elites(returns, *state.constants.percentiles, group_size=size, keep_worst=keep_worst)

    def imitate(self, state: TrainState, episodes: Rollouts, elite: Tensor) -> tuple[TrainState, Loss]:
        buffer, elite, normalization, adam = episodes.buffer, episodes.share.own(elite), state.normalization, state.adam
        with self._phase("gradient"):
            own = *self._backend.recorded_cross_entropy(state.policy, buffer, elite), *add_up(buffer, elite)
            summed, gradient, *totals = self._ranks.add_up(*own)
            loss = Loss(summed, Totals(*totals))
        with self._phase("update"):
            if self._learns_from(state):
                gradient = normalization.unfolded_gradient(self._model, gradient)
                adam = adam.step(gradient, loss.totals.elite_steps[:, None], state.constants.learning_rates)
            if self._method.normalize:
                (samples,) = self._ranks.add_up(sample_observations(buffer, episodes.share))
                normalization = normalization.updated(samples, state.iterations)
            policy = normalization.folded_into(self._model, adam.weights)
        return state._replace(adam=adam, normalization=normalization, policy=policy), loss

    def _learns_from(self, state: TrainState) -> bool:
        """With normalisation, the first batch only measures the observations: its gradient could be of any size."""
        return state.iterations > 0 or not self._method.normalize

    def log(self, state: TrainState, episodes: Rollouts, bound: Tensor, loss: Loss) -> TrainState:
        """Only here does the host wait for a GPU."""
        with self._phase("log"):
            figures = fetch(loss.summed, bound, state.policy.sum(1), episodes.returns.amin(1), *loss.totals)
            summed_loss, reward_bound, _, worst_return, *rest = figures
            totals, before, iterations = Totals(*rest), state.progress, state.iterations + 1
            if not (finite := np.isfinite(figures)).all():
                self._sampler.require_finite(state, episodes, totals.returns)
                message = f"The loss is not finite in iteration {iterations}. Lower --learning-rate."
                raise RunsFailed(message, state.constants.numbers[~finite.all(0)].tolist())
            reward_mean = totals.returns / episodes.share.total
            progress = before._replace(
                env_steps=before.env_steps + totals.steps,
                elite_steps=before.elite_steps + totals.elite_steps,
                updates=before.updates + (totals.elites > 0) if self._learns_from(state) else before.updates,
                best_reward_mean=np.maximum(before.best_reward_mean, reward_mean),
                worst_return=np.minimum(before.worst_return, worst_return),
                room=np.maximum(before.room, episodes.buffer.time_limit),
                next_scout=before.next_scout + 4 * iterations if episodes.met_endless else before.next_scout,
                steps=totals.steps,
                elites=totals.elites,
                loss=summed_loss / np.maximum(totals.elite_steps, 1),
                reward_mean=reward_mean,
                reward_bound=reward_bound,
            )
        return state._replace(iterations=iterations, progress=progress)
