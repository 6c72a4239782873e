"""`fastcem eval`."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist

import torch
from torch import nn

from fastcem.config import BackendName, checked
from fastcem.envs.lookup import OwnEnv
from fastcem.errors import InputError
from fastcem.evaluation import evaluate
from fastcem.runs.checkpoint import Checkpoint
from fastcem.runs.display import Display, as_return
from fastcem.runs.resume import plan_of, require_trust
from fastcem.stack import Stack
from fastcem.streams import Serial
from fastcem.team import Team


@dataclass(frozen=True)
class Score:
    mean_return: float
    ci_low: float
    ci_high: float
    std: float
    episodes: int
    greedy: bool
    env_id: str
    backend: str

    def __str__(self) -> str:
        low, high, actions = as_return(self.ci_low), as_return(self.ci_high), "greedy" if self.greedy else "sampled"
        return (
            f"Mean return {as_return(self.mean_return)} (95% interval {low} to {high}) over {self.episodes:,} "
            f"episodes of {self.env_id} on the {self.backend} back end, with {actions} actions."
        )


def score_run(
    run_dir: Path | str,
    episodes: int,
    seed: int,
    backend: BackendName | None,
    env_id: str | None,
    env: OwnEnv | None,
    module: nn.Module | None,
    *,
    greedy: bool,
    best: bool,
) -> Score:
    if (episodes := checked("episodes", episodes)) not in range(5, 10**7 + 1):
        raise InputError(f"--episodes must be from 5, for a confidence interval, to 10 million, not {episodes}.")
    checkpoint = Checkpoint.load(run_dir)
    require_trust(checkpoint, env_id, env, ["eval", str(run_dir)])
    # The batch is never played. The evaluation's size is given for the check of memory.
    config = replace(checkpoint.config, episodes=1, group_size=0, eval_episodes=max(episodes, 100), seed=seed)
    config = replace(config, backend=backend or "gymnasium", device="cpu", threads=None, num_envs=None)
    try:
        plan = plan_of(checkpoint, config, env, module, Team())
    except InputError:
        if backend or checkpoint.contents["backend"] != "envpool":
            raise
        plan = plan_of(checkpoint, replace(config, backend="envpool"), env, module, Team())

    announcing = plan.backend.announcing_compilation or nullcontext
    stack = Stack.start(plan)._replace(policy=checkpoint.weights(plan.agent, best=best)[None])
    try:
        with (
            plan.backend.running(),
            torch.no_grad(),
            announcing(lambda: Display(plan).announce_compilation(sys.stderr)),
        ):
            _, (mean,), (error,) = evaluate(plan, stack, int(Serial.LATER_EVALUATION), episodes, greedy=greedy)
    finally:
        plan.backend.collector.close()
    margin = _student_quantile(episodes - 1) * error
    figures = float(mean), float(mean - margin), float(mean + margin), float(error * episodes**0.5)
    return Score(*figures, episodes, greedy, plan.task.name, plan.backend.name)


def _student_quantile(freedom: int) -> float:
    """At 97.5%, by the Cornish-Fisher expansion, which is within 0.1% from 4 degrees of freedom up."""
    z = NormalDist().inv_cdf(0.975)
    terms = z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return float(sum(term / freedom**power for power, term in enumerate(terms)))
