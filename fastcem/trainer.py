"""The cross-entropy method: play episodes, keep the elites, and learn to imitate them."""

import numpy as np
import torch
from torch import Tensor

from fastcem.buffer import EpisodeBuffer
from fastcem.collect import Request
from fastcem.config import Config, refuse_fraction
from fastcem.devices import fetch, upload
from fastcem.elites import count_up, select_elites
from fastcem.envs.lookup import OwnEnv
from fastcem.episodes import Episodes, Iteration
from fastcem.errors import RunsFailed
from fastcem.evaluation import require_finite
from fastcem.horizon import play_to_the_end
from fastcem.module_network import OwnModule
from fastcem.plan import Plan, make_plan
from fastcem.policy import Policy
from fastcem.progress import Progress
from fastcem.referee import judge
from fastcem.runs.display import Display
from fastcem.runs.recorder import Recorder, RunRecorder
from fastcem.runs.resume import resume
from fastcem.runs.summary import Summary
from fastcem.scaling import sample_observations
from fastcem.stack import Stack
from fastcem.stopwatch import Stopwatch
from fastcem.streams import HOLD, Serial
from fastcem.team import Team


def iterate(plan: Plan, stack: Stack, buffer: EpisodeBuffer) -> tuple[Stack, EpisodeBuffer, Tensor]:
    """One iteration for every run of the stack. Also returns its episodes, and their [run, episode] mask of elites."""
    method, backend, team, share, before = plan.method, plan.backend, plan.team, plan.share, stack.progress

    # 1. Play a batch of whole episodes, sampling each action from the policy.
    with plan.phase("collect"):
        holding = upload((before.is_stuck(plan.target) | method.always_hold) * HOLD, backend.device)
        first_serial = Serial.TRAINING + stack.iterations * method.episodes + share.start
        request = Request(stack.policy, stack.seeds, holding, first_serial, method.group_size or 1, method.gamma)
        may_scout = stack.iterations >= before.next_scout[0]
        buffer, met_endless, _ = play_to_the_end(plan, request, buffer, share, method.episodes, may_scout=may_scout)

    # 2, 3. A percentile of their returns is the bound, and the episodes that reach it are the elites.
    with plan.phase("select"):
        scores, group_size = team.join_shares(buffer.scores, share, method.episodes), plan.ranked_together
        returns = scores if method.gamma == 1 else team.join_shares(buffer.returns, share, method.episodes)
        bound, all_elite = select_elites(
            scores, *stack.percentiles, group_size=group_size, keep_worst=method.keep_worst
        )
        elite = all_elite if team.size == 1 else all_elite[:, share.start : share.stop].contiguous()

    # 4. Take one Adam step on the mean cross-entropy of the elites' (observation, action) pairs.
    with plan.phase("gradient"):
        counts = count_up(buffer.returns, buffer.lengths, elite)
        loss, gradient, *sums = team.add_up(*backend.cross_entropy(stack.policy, buffer, elite), *counts)
    with plan.phase("update"):
        learned = _learn(plan, stack, buffer, gradient, elite_steps=sums[2][:, None])

    # 5. Note the figures to log. Only here does the host wait for a GPU.
    with plan.phase("log"):
        figures = fetch(loss, bound, learned.policy.sum(1), returns.amin(1), *sums)
        summed_loss, reward_bound, _, worst_return, total_return, steps, elite_steps, elites = figures
        if not np.isfinite(figures).all():
            require_finite(plan, stack, buffer, total_return)
            message = f"The loss is not finite in iteration {learned.iterations}. Lower --learning-rate."
            raise RunsFailed(message, stack.numbers[~np.isfinite(figures).all(0)].tolist())
        progress = Progress(
            env_steps=before.env_steps + steps,
            elite_steps=before.elite_steps + elite_steps,
            updates=before.updates + (elites > 0) if stack.iterations or not method.normalize else before.updates,
            best_reward_mean=np.maximum(before.best_reward_mean, reward_mean := total_return / method.episodes),
            worst_return=np.minimum(before.worst_return, worst_return),
            room=0 * steps + buffer.time_limit,
            next_scout=before.next_scout + met_endless * 4 * learned.iterations,
            steps=steps,
            elites=elites,
            loss=summed_loss / np.maximum(elite_steps, 1),
            reward_mean=reward_mean,
            reward_bound=reward_bound,
        )
    return learned._replace(progress=progress), buffer, elite


def _learn(plan: Plan, stack: Stack, buffer: EpisodeBuffer, gradient: Tensor, elite_steps: Tensor) -> Stack:
    network, scaling, adam = plan.agent.network, stack.scaling, stack.adam
    if not plan.method.normalize:
        adam = adam.step(gradient, elite_steps, stack.learning_rates)
        return stack._replace(iterations=stack.iterations + 1, adam=adam, policy=adam.weights)
    if stack.iterations:  # the first batch only measures the observations: its gradient could be of any size
        adam = adam.step(
            network.unfold_gradient(gradient, scaling.mean, scaling.scale), elite_steps, stack.learning_rates
        )
    (samples,) = plan.team.add_up(sample_observations(buffer, plan.share.start, plan.method.episodes))
    scaling = scaling.updated(samples, stack.iterations)
    policy = network.fold(adam.weights, scaling.mean, scaling.scale)
    return stack._replace(iterations=stack.iterations + 1, adam=adam, scaling=scaling, policy=policy)


def train_stack(plan: Plan, stack: Stack, recorder: Recorder) -> None:
    """Iterate until every run has stopped. One that stops leaves the stack."""
    buffer = plan.new_buffer(stack.size, len(plan.share), int(stack.progress.room.max()))
    only_judge = stack.iterations > 0  # a run that goes on from earlier may have nothing left to do
    while stack.size:
        buffer = buffer.first(stack.size)
        try:
            latest, buffer = (stack, buffer) if only_judge else iterate(plan, stack, buffer)[:2]
            with plan.phase("evaluate"):
                latest, verdict = judge(plan, latest, recorder.stopwatch.seconds)
        except RunsFailed as failure:  # the others play the same iteration again
            failed = np.isin(stack.numbers, failure.numbers)
            recorder.fail(stack.take(failed), failure)
            stack = stack.take(~failed)
            continue
        with plan.phase("log"):
            if not only_judge:
                recorder.log(latest, verdict)
            if verdict.final:
                stopped = verdict.stops > 0
                recorder.finish(latest.take(stopped), verdict.final.take(stopped), verdict.stops[stopped])
                latest = latest.take(~stopped)
        stack, only_judge = latest, False


class Trainer:
    """Trains one policy.

    `env` is a function that makes a Gymnasium environment, or a `VectorEnv`, in place of `config.env_id`.
    `module` is a network of your own in place of `config.hidden`, or a function that makes one. A copy is trained.
    """

    def __init__(
        self, config: Config | None = None, *, env: OwnEnv | None = None, module: OwnModule | None = None
    ) -> None:
        config, team = config or Config(), Team.join()
        if config.resume:
            self.plan, self.stack, seconds = resume(config, env, module, team)
        else:
            refuse_fraction(config.percentile)
            self.plan = make_plan(config, env, module, team)
            self.stack, seconds = Stack.start(self.plan), 0.0
        self._stopwatch, self._kernels_are_loaded = Stopwatch(seconds), False

    def run(self) -> Summary:
        """Train until the target is reached or the budget is spent, and write a run folder."""
        recorder = RunRecorder(self.plan, self.stack, self._stopwatch)
        try:
            with self.plan.backend.running(), torch.no_grad(), recorder:
                train_stack(self.plan, self.stack, recorder)
        finally:
            self.stack = recorder.latest
            self.close()
        return recorder.summary

    def step(self) -> Iteration:
        """Run one iteration and return its episodes. It writes no files, and ignores target and budget."""
        plan = self.plan
        if not self._kernels_are_loaded:
            plan.load_kernels(Display(plan).announce_compilation)
            self._kernels_are_loaded = True
        with plan.backend.running(), self._stopwatch:
            buffer = plan.new_buffer(1, len(plan.share), int(self.stack.progress.room[0]))  # the caller keeps it
            self.stack, buffer, elite = iterate(plan, self.stack, buffer)
        bound, loss = float(self.stack.progress.reward_bound[0]), float(self.stack.progress.loss[0])
        return Iteration(Episodes(buffer, plan.agent), buffer.returns[0], bound, elite[0], loss)

    @property
    def policy(self) -> Policy:
        """A copy of the policy as it is now."""
        return Policy(self.plan.agent, self.stack.policy[0])

    def close(self) -> None:
        """End any worker processes and close the environments, as `run` does. Another step opens them again."""
        self.plan.backend.collector.close()
