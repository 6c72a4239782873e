"""The five steps as the tutorial has them, on whole episodes. `trainer.iterate` calls them in turn."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from torch import Tensor

from fastcem.episodes.interfaces import Request
from fastcem.errors import RunsFailed
from fastcem.method.adam import load_adam_kernel
from fastcem.method.elites import Totals, add_up, own_elites, select_elites
from fastcem.method.normalization import sample_observations
from fastcem.method.restarts import WINDOW, restarted, stalled, with_window_closed
from fastcem.method.sampler import Rollouts, Sampler
from fastcem.method.state import TrainState
from fastcem.presets import Method
from fastcem.system.devices import fetch, upload
from fastcem.system.profile import Phases
from fastcem.system.small_ops import array_on_cpu, library_of
from fastcem.tracing.streams import STICKY, Serial


class Loss(NamedTuple):
    """Over all ranks, for each run."""

    summed: Tensor
    totals: Totals
    was_learned: bool = True


OwnSelection: TypeAlias = Callable[[Tensor], Any]  # from [episode] returns to a mask of the elites


class FiveSteps(Protocol):
    """What `trainer.iterate` calls. A variant has its own kind of batch, and a search its own state."""

    def play(self, state: Any) -> Any: ...

    def returns_of(self, state: Any, batch: Any, /) -> Tensor: ...

    def select(self, state: Any, returns: Tensor, /) -> tuple[Tensor, Tensor]: ...

    def imitate(self, state: Any, batch: Any, elite: Tensor, /) -> tuple[Any, Any]: ...

    def log(self, state: Any, batch: Any, bound: Tensor, loss: Any, /) -> Any: ...


class Steps:
    """Each takes the state of all the runs that train together."""

    own_selection: OwnSelection | None = None

    def __init__(self, method: Method, target: float | None, sampler: Sampler, phase: Phases) -> None:
        self._method, self._target, self._sampler, self._phase = method, target, sampler, phase
        self._backend, self._ranks, self._model = sampler.backend, sampler.ranks, sampler.backend.agent.model
        self._with_numba = sampler.backend.has_numba

    def load_kernels(self) -> None:
        if self._with_numba and not self._method.is_tabular:
            load_adam_kernel()
        if self._method.updates > 1 or self._method.keep_elites:
            self._backend.cross_entropy(*self._sampler.no_runs())

    def play(self, state: TrainState) -> Rollouts:
        method, first_serial = self._method, Serial.TRAINING + state.iterations * self._method.episodes
        sampling = self.sticky(state), first_serial, method.group_size or 1, method.gamma
        return self.play_request(state, Request(state.policy, state.constants.seeds, *sampling), method.episodes)

    def sticky(self, state: TrainState) -> Tensor:
        """For the runs whose returns all tie."""
        is_sticky = state.progress.is_stuck(self._target) | self._method.always_sticky
        return upload(is_sticky * STICKY, self._backend.device)

    def play_request(self, state: TrainState, request: Request, episodes: int) -> Rollouts:
        with self._phase("collect"):
            progress, may_scout = state.progress, state.iterations >= state.progress.next_scout[0]
            return self._sampler.play(request, episodes, int(progress.room[0]), keep_steps=True, may_scout=may_scout)

    def returns_of(self, state: TrainState, episodes: Rollouts) -> Tensor:
        """[run, episode], discounted by `gamma`."""
        return episodes.share.joined(episodes.buffer.scores)

    def select(self, state: TrainState, returns: Tensor) -> tuple[Tensor, Tensor]:
        """Each run's bound, and its mask of elites."""
        size, keep_worst = self._method.group_size or self._method.episodes, self._method.keep_worst
        with self._phase("select"):
            if self.own_selection:
                return own_elites(self.own_selection, returns)
            return select_elites(returns, *state.constants.percentiles, group_size=size, keep_worst=keep_worst)

    def imitate(self, state: TrainState, episodes: Rollouts, elite: Tensor) -> tuple[TrainState, Loss]:
        model, normalization, adam, progress = self._model, state.normalization, state.adam, state.progress
        gradient, loss = self._cross_entropy(state, episodes, elite, state.policy)
        # The first batch only measures the observations for the normalisation: its gradient could be of any size.
        learns = not self._method.normalize or progress.measured_batches[0] > 0
        for update in range(self._method.updates * learns):
            if update:
                moved = normalization.folded_into(model, adam.weights)
                gradient, _ = self._cross_entropy(state, episodes, elite, moved)
            with self._phase("update"):
                gradient = normalization.unfolded_gradient(model, gradient)
                samples, rates = loss.totals.elite_steps[:, None], state.constants.learning_rates
                adam = adam.step(gradient, samples, rates, with_numba=self._with_numba)
        if not self._method.normalize:
            return state._replace(adam=adam, policy=adam.weights), loss
        with self._phase("update"):
            (samples,) = self._ranks.add_up(sample_observations(episodes.buffer, episodes.share))
            normalization = normalization.updated(samples, int(progress.measured_batches[0]))
            policy = normalization.folded_into(model, adam.weights)
        progress = progress._replace(measured_batches=progress.measured_batches + 1)
        state = state._replace(adam=adam, normalization=normalization, policy=policy, progress=progress)
        return state, loss._replace(was_learned=learns)

    def _cross_entropy(
        self, state: TrainState, episodes: Rollouts, elite: Tensor, weights: Tensor
    ) -> tuple[Tensor, Loss]:
        """The elites' summed gradient over all ranks, and their loss."""
        with self._phase("gradient"):
            backend, buffer, elite = self._backend, episodes.buffer, episodes.share.own(elite)
            cross_entropy = backend.recorded_cross_entropy if weights is state.policy else backend.cross_entropy
            own = *cross_entropy(weights, buffer, elite), *add_up(buffer, elite)
            summed, gradient, *totals = self._ranks.add_up(*own)
        return gradient, Loss(summed, Totals(*totals))

    def log(self, state: TrainState, episodes: Rollouts, bound: Tensor, loss: Loss) -> TrainState:
        """Only here does the host wait for a GPU."""
        with self._phase("log"):
            returns = episodes.returns
            policy, own = array_on_cpu(state.policy), array_on_cpu(returns)
            figures = fetch(loss.summed, bound, policy.sum(1), library_of(own).amin(own, 1), *loss.totals)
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
                updates=before.updates + (totals.elites > 0) if loss.was_learned else before.updates,
                best_reward_mean=np.maximum(before.best_reward_mean, reward_mean),
                worst_return=np.minimum(before.worst_return, worst_return),
                room=np.maximum(before.room, episodes.buffer.time_limit),
                next_scout=before.next_scout + 4 * iterations if episodes.met_endless else before.next_scout,
                window_sum=before.window_sum + reward_mean,
                episodes=np.full(len(reward_mean), float(episodes.share.total)),
                steps=totals.steps,
                elites=totals.elites,
                loss=summed_loss / np.maximum(totals.elite_steps, 1),
                reward_mean=reward_mean,
                reward_bound=reward_bound,
            )
        state = state._replace(iterations=iterations, progress=progress, returns=returns, info=episodes.info)
        if iterations % WINDOW:
            return state
        state = with_window_closed(state)
        if self._method.restarts and self._target is not None and (chosen := stalled(state, self._target)).any():
            return restarted(state, self._model, chosen)
        return state
