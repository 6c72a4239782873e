"""The cross-entropy method: play episodes, keep the elites, and learn to imitate them."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from fastcem.config import Config, refuse_fraction
from fastcem.envs.lookup import OwnEnv
from fastcem.episodes.views import Episodes, Iteration
from fastcem.errors import RunsFailed
from fastcem.method.sampler import Rollouts
from fastcem.method.state import TrainState
from fastcem.method.steps import Steps
from fastcem.method.stopping import Outcome, Stop, Stopping
from fastcem.policy.module import OwnModule
from fastcem.policy.policy import Policy
from fastcem.runs.display import Display
from fastcem.runs.listener import Listener
from fastcem.runs.plan import make_plan
from fastcem.runs.record import RunRecord
from fastcem.runs.resume import resume
from fastcem.runs.summary import Summary
from fastcem.system.ranks import Ranks
from fastcem.system.stopwatch import Stopwatch


def iterate(steps: Steps, state: TrainState) -> tuple[TrainState, Rollouts, Tensor]:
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
    steps: Steps, stopping: Stopping, state: TrainState, stopwatch: Stopwatch, listeners: Sequence[Listener]
) -> None:
    """Iterate until every run has stopped. One that stops leaves the others."""
    only_judge = state.iterations > 0  # a run that goes on from earlier may have nothing left to do
    while state.size:
        try:
            latest, verdict = stopping.judge(state if only_judge else iterate(steps, state)[0], stopwatch.seconds)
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
            for listener in listeners:
                listener.on_stop(latest.take(stopped), verdict.outcome.take(stopped))
            latest = latest.take(~stopped)
        state, only_judge = latest, False


class Trainer:
    """Trains one policy.

    `env` is a function that makes a Gymnasium environment, or a `VectorEnv`, in place of `config.env_id`.
    `module` is a network of your own in place of `config.hidden`, or a function that makes one. A copy is trained.
    """

    def __init__(
        self, config: Config | None = None, *, env: OwnEnv | None = None, module: OwnModule | None = None
    ) -> None:
        config, ranks = config or Config(), Ranks.join()
        if config.resume:
            self.plan, self.state, seconds = resume(config, env, module, ranks)
        else:
            refuse_fraction(config.percentile)
            self.plan = make_plan(config, env, module, ranks)
            self.state, seconds = self.plan.start(), 0.0
        self._stopwatch, self._kernels_are_loaded = Stopwatch(seconds), False

    def run(self) -> Summary:
        """Train until the target is reached or the budget is spent, and write a run folder."""
        plan, record = self.plan, RunRecord(self.plan, self.state, self._stopwatch)
        try:
            with closing(self), plan.backend.running(), record as listeners:
                train(plan.steps, plan.stopping, self.state, self._stopwatch, listeners)
        finally:
            self.state = record.writer.latest
        return record.summary

    def step(self) -> Iteration:
        """Run one iteration and return its episodes. It writes no files, and ignores target and budget."""
        plan = self.plan
        if not self._kernels_are_loaded:
            plan.sampler.load_kernels(Display(plan).announce_compilation)
            self._kernels_are_loaded = True
        with plan.backend.running(), self._stopwatch:
            self.state, episodes, elite = iterate(plan.steps, self.state)
        plan.sampler.give_away()
        buffer, progress = episodes.buffer, self.state.progress
        bound, loss = float(progress.reward_bound[0]), float(progress.loss[0])
        return Iteration(Episodes(buffer, plan.agent), buffer.returns[0], bound, episodes.share.own(elite)[0], loss)

    @property
    def policy(self) -> Policy:
        """A copy of the policy as it is now."""
        return Policy(self.plan.agent, self.state.policy[0])

    def close(self) -> None:
        """End any worker processes and close the environments, as `run` does. Another step opens them again."""
        self.plan.sampler.close()
