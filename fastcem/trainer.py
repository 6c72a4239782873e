"""The cross-entropy method: play episodes, keep the elites, and learn to imitate them."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fastcem.config import Config, refuse_fraction
from fastcem.envs.lookup import OwnEnv
from fastcem.episodes.views import Episodes, Iteration
from fastcem.errors import InputError, RunsFailed
from fastcem.method.state import TrainState
from fastcem.method.step_ranking import RankedSteps
from fastcem.method.steps import FiveSteps, OwnSelection
from fastcem.method.stopping import Outcome, Stop, Stopping
from fastcem.policy.module import OwnModule
from fastcem.policy.policy import Policy
from fastcem.runs.callback import Callback, CallbackListener
from fastcem.runs.display import Display
from fastcem.runs.init_from import new_plan
from fastcem.runs.listener import Listener
from fastcem.runs.record import RunRecord
from fastcem.runs.resume import resume
from fastcem.runs.summary import Summary
from fastcem.system.ranks import Ranks
from fastcem.system.stopwatch import Stopwatch

State = TypeVar("State")


def iterate(steps: FiveSteps, state: State) -> tuple[State, Any, Tensor]:
    """One iteration of the method. `method/steps.py` has each step."""
    # 1. Play a batch of whole episodes, sampling each action from the policy.
    episodes = steps.play(state)

    # 2. Take a percentile of their returns as the bound.
    # 3. Keep the episodes that reach it: the elites.
    returns = steps.returns_of(state, episodes)
    bound, elite = steps.select(state, returns)

    # 4. Take an Adam step on the mean cross-entropy of the elites' (observation, action) pairs.
    state, loss = steps.imitate(state, episodes, elite)

    # 5. Log the loss, the mean return and the bound.
    return steps.log(state, episodes, bound, loss), episodes, elite


@torch.no_grad()
def train(
    steps: FiveSteps, stopping: Stopping, state: TrainState, stopwatch: Stopwatch, listeners: Sequence[Listener]
) -> None:
    """Iterate until every run has stopped. One that stops leaves the others."""
    only_judge = state.iterations > 0  # a run that goes on from earlier may have nothing left to do
    asked_to_stop = False
    while state.size:
        try:
            latest = state if only_judge else iterate(steps, state)[0]
            latest, verdict = stopping.judge(latest, stopwatch.seconds, asked_to_stop=asked_to_stop)
        except RunsFailed as failure:  # the others play the same iteration again
            failed = np.isin(state.constants.numbers, failure.numbers)
            for listener in listeners:
                listener.on_stop(state.take(failed), Outcome.cut_short(Stop.failed, failed.sum(), failure))
            state = state.take(~failed)
            continue
        for listener in [] if only_judge else listeners:
            listener.on_iteration(latest, verdict, stopwatch.seconds)
        if verdict.outcome:
            stopped = verdict.outcome.stops > 0
            ended, latest = latest.take(stopped), latest.take(~stopped)
            for listener in listeners:
                listener.on_stop(ended, verdict.outcome.take(stopped))
        state, only_judge = latest, (asked_to_stop := any(listener.asks_to_stop for listener in listeners))


class Trainer:
    """Trains one policy.

    `env` is a function that makes a Gymnasium environment, or a `VectorEnv`, in place of `config.env_id`.
    `module` is a network of your own in place of `config.hidden`, or a function that makes one. A copy is trained.
    `select` is steps 2 and 3 of your own: a function from a batch's returns to a mask of its elites.
    """

    def __init__(
        self,
        config: Config | None = None,
        *,
        env: OwnEnv | None = None,
        module: OwnModule | None = None,
        select: OwnSelection | None = None,
    ) -> None:
        config, ranks = config or Config(), Ranks.join()
        if config.resume:
            self.plan, self.state, seconds = resume(config, env, module, ranks, select)
        else:
            refuse_fraction(config.percentile)
            self.plan = new_plan(config, env, module, ranks, select=select)
            self.state, seconds = self.plan.start(), 0.0
        self._stopwatch, self._kernels_are_loaded = Stopwatch(seconds), False

    def run(self, callback: Callback | None = None) -> Summary:
        """Train until the target is reached or the budget is spent, and write a run folder.

        `callback` gets a `Report` after each iteration. A true result ends the run.
        """
        if callback is not None and not callable(callback):
            raise InputError(f"`callback` must be a function of a report, not {callback!r:.100}.")
        plan, record = self.plan, RunRecord(self.plan, self.state, self._stopwatch)
        try:
            with closing(self), plan.backend.running(), record as listeners:
                listeners += [CallbackListener(plan, callback)] if callback else []
                train(plan.steps, plan.stopping, self.state, self._stopwatch, listeners)
        finally:
            self.state = record.writer.latest
        return record.summary

    def step(self) -> Iteration:
        """Run one iteration and return its episodes. It writes no files, and ignores target and budget."""
        plan = self.plan
        if not self._kernels_are_loaded:
            Display(plan).load_kernels()
            self._kernels_are_loaded = True
        with plan.backend.running(), self._stopwatch:
            self.state, episodes, elite = iterate(plan.steps, self.state)
        plan.sampler.give_away()
        if isinstance(episodes, RankedSteps):
            lengths = (episodes := episodes.rollouts).lengths[0]
            own_elite = elite[0, int(lengths[: episodes.share.start].sum()) :][: int(episodes.buffer.lengths.sum())]
        else:
            own_elite = episodes.share.own(elite[:, : episodes.share.total])[0]
        bound, loss = float(self.state.progress.reward_bound[0]), float(self.state.progress.loss[0])
        return Iteration(Episodes(episodes.buffer, plan.agent), episodes.buffer.returns[0], bound, own_elite, loss)

    @property
    def policy(self) -> Policy:
        """A copy of the policy as it is now."""
        return self.plan.policy_of(self.state)

    def close(self) -> None:
        """End any worker processes and close the environments, as `run` does. Another step opens them again."""
        self.plan.sampler.close()
