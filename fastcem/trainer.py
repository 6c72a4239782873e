"""The cross-entropy method: play episodes, keep the elites, and learn to imitate them."""

import math

import torch
from torch import Tensor

from fastcem.adam import Adam
from fastcem.buffer import EpisodeBuffer, require_finite_returns
from fastcem.config import Config
from fastcem.devices import fetch
from fastcem.elites import select_elites
from fastcem.episodes import Episodes, Iteration
from fastcem.errors import TrainingError
from fastcem.evaluation import Evaluator
from fastcem.plan import make_plan
from fastcem.policy import Policy
from fastcem.progress import Progress
from fastcem.referee import Referee
from fastcem.runs.display import Display
from fastcem.runs.recorder import Recorder
from fastcem.runs.summary import Summary
from fastcem.stopwatch import Stopwatch
from fastcem.streams import Serial


class Trainer:
    """Trains one policy. Its tensors have a leading run axis, of length 1."""

    def __init__(self, config: Config | None = None) -> None:
        self.plan = plan = make_plan(config or Config())
        device, seeds = plan.backend.device, torch.tensor([plan.config.seed], device="cpu")
        self._seeds = seeds.to(device)
        self._learning_rate = torch.tensor([[plan.method.learning_rate]], dtype=torch.float32, device=device)
        self._evaluator = Evaluator(plan, self._seeds)
        self._stopwatch = Stopwatch()
        self.adam = Adam.start(plan.network.initial_weights(seeds).to(device))
        self.progress = Progress()

    def _iterate(self, buffer: EpisodeBuffer) -> Tensor:
        """One iteration of the method. Returns the [run, episode] mask of elites."""
        method, backend, weights, before = (self.plan.method, self.plan.backend, self.adam.weights, self.progress)

        # 1. Play a batch of whole episodes, sampling each action from the policy.
        first_serial = Serial.TRAINING + before.iterations * method.episodes
        backend.collector.play(weights, self._seeds, first_serial, buffer)

        # 2, 3. A percentile of their returns is the bound, and the episodes that reach it are the elites.
        bound, elite = select_elites(buffer.returns, method.percentile, keep_worst=method.keep_worst)

        # 4. Take one Adam step on the cross-entropy of the elites' (observation, action) pairs.
        loss, gradient = backend.cross_entropy(weights, buffer, elite)
        adam = self.adam.step(gradient, self._learning_rate, active=elite.any(1, keepdim=True))

        # 5. Note the figures to log. Only here does the host wait for a GPU.
        counts = buffer.lengths.sum(), (buffer.lengths * elite).sum(), elite.count_nonzero()
        figures = fetch(*counts, loss, buffer.returns.sum(), bound, adam.weights.sum())
        steps, elite_steps, elites, mean_loss, total_return, reward_bound, _ = figures
        progress = Progress(
            iterations=before.iterations + 1,
            env_steps=before.env_steps + int(steps),
            elite_steps=before.elite_steps + int(elite_steps),
            updates=before.updates + bool(elites),
            loss=mean_loss,
            reward_mean=total_return / method.episodes,
            reward_bound=reward_bound,
            elites=int(elites),
        )
        if not math.isfinite(sum(figures)):
            require_finite_returns(buffer, self.plan.task)
            raise TrainingError(f"The loss is not finite in iteration {progress.iterations}. Lower --learning-rate.")
        self.adam, self.progress = adam, progress
        return elite

    def run(self) -> Summary:
        """Train until the target is reached or the budget is spent, and write a run folder."""
        referee = Referee(self.plan, self._evaluator)
        recorder = Recorder(self.plan, self._evaluator, self._stopwatch, self.adam, self.progress)
        with self.plan.backend.running(), torch.inference_mode(), recorder, self._stopwatch:
            buffer = self._new_buffer()
            verdict = referee.judge(self.progress, self.adam.weights, self._stopwatch.seconds)
            while not verdict.stop_reason:
                self._iterate(buffer)
                verdict = referee.judge(self.progress, self.adam.weights, self._stopwatch.seconds)
                recorder.log(self.adam, self.progress, verdict)
            return recorder.finish(verdict.stop_reason, self._evaluator.final_return(self.adam.weights))

    def step(self) -> Iteration:
        """Run one iteration and return its episodes. It writes no files, and ignores target and budget."""
        if self.progress.iterations == 0:
            self.plan.load_kernels(Display(self.plan).announce_compilation)
        with self.plan.backend.running(), self._stopwatch:
            buffer = self._new_buffer()  # the caller keeps it
            elite = self._iterate(buffer)
        progress = self.progress
        return Iteration(Episodes(buffer, 0), buffer.returns[0], progress.reward_bound, elite[0], progress.loss)

    @property
    def policy(self) -> Policy:
        """A copy of the policy as it is now."""
        return Policy(self.plan.network, self.adam.weights[0])

    def _new_buffer(self) -> EpisodeBuffer:
        return self.plan.new_buffer(1, self.plan.method.episodes)
