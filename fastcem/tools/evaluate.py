"""`fastcem eval`."""

import sys
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from fastcem.config import BackendName, checked
from fastcem.envs.lookup import OwnEnv
from fastcem.errors import InputError
from fastcem.method.evaluation import evaluate
from fastcem.policy.module import OwnModule
from fastcem.runs.checkpoint import Checkpoint
from fastcem.runs.display import Display, as_return
from fastcem.runs.resume import plan_of, require_trust
from fastcem.system.ranks import Ranks
from fastcem.tracing.streams import Serial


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
        plan = plan_of(checkpoint, config, env, module, Ranks())
    except InputError:
        if backend or checkpoint.contents["backend"] != "envpool":
            raise
        plan = plan_of(checkpoint, replace(config, backend="envpool"), env, module, Ranks())

    announcing = plan.backend.announcing_compilation or nullcontext
    state = plan.start()._replace(policy=checkpoint.weights(plan.agent, best=best)[None])
    with (
        closing(plan.sampler),
        plan.backend.running(),
        announcing(lambda: Display(plan).announce_compilation(sys.stderr)),
    ):
        evaluation = evaluate(plan.sampler, state, Serial.LATER_EVALUATION, episodes, greedy=greedy)
    (mean,), (margin,) = evaluation.mean, evaluation.margin
    figures = float(mean), float(mean - margin), float(mean + margin), float(evaluation.returns.std(ddof=1))
    return Score(*figures, episodes, greedy, plan.task.name, plan.backend.name, int(evaluation.cut[0]))
