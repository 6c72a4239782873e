"""`fastcem eval`."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from fastcem.config import BackendName, checked
from fastcem.envs.lookup import OwnEnv
from fastcem.errors import InputError
from fastcem.evaluation import evaluate
from fastcem.module_network import OwnModule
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
    episodes_cut: int  # by fastcem's own limit, since they never seem to end

    def __str__(self) -> str:
        low, high, actions = as_return(self.ci_low), as_return(self.ci_high), "greedy" if self.greedy else "sampled"
        return (
            f"Mean return {as_return(self.mean_return)} (95% interval {low} to {high}) over {self.episodes:,} "
            f"episodes of {self.env_id} on the {self.backend} back end, with {actions} actions."
        ) + f" {self.episodes_cut:,} of them did not end, and were cut." * bool(self.episodes_cut)


def score_run(
    run_dir: Path | str,
    episodes: int,
    seed: int,
    backend: BackendName | None,
    env_id: str | None,
    env: OwnEnv | None,
    module: OwnModule | None,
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
    config = replace(
        config, backend=backend or "gymnasium", device="cpu", threads=None, num_envs=1 if config.num_envs == 1 else None
    )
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
            evaluation = evaluate(plan, stack, int(Serial.LATER_EVALUATION), episodes, greedy=greedy)
    finally:
        plan.backend.collector.close()
    (mean,), (margin,) = evaluation.mean, evaluation.margin
    figures = float(mean), float(mean - margin), float(mean + margin), float(evaluation.returns.std(ddof=1))
    return Score(*figures, episodes, greedy, plan.task.name, plan.backend.name, int(evaluation.cut[0]))
