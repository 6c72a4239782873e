"""`fastcem eval`."""

import sys
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from fastcem.checks import whole
from fastcem.config import BackendName, checked
from fastcem.envs.lookup import OwnEnv
from fastcem.errors import InputError
from fastcem.method.evaluation import evaluate, student_quantile
from fastcem.policy.module import OwnModule
from fastcem.runs.checkpoint import Checkpoint
from fastcem.runs.display import Display, as_return, count
from fastcem.runs.folder import CHECKPOINT, CONFIG
from fastcem.runs.plan import Plan
from fastcem.runs.resume import plan_of, require_trust
from fastcem.sweeps.design import Design
from fastcem.system.console import as_table
from fastcem.system.files import read_json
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
    info: dict[str, float]  # the means of the numbers in the episodes' last `info`

    def __str__(self) -> str:
        low, high, actions = as_return(self.ci_low), as_return(self.ci_high), "greedy" if self.greedy else "sampled"
        lines = [
            f"Mean return {as_return(self.mean_return)} (95% interval {low} to {high}) over {self.episodes:,} "
            f"episodes of {self.env_id} on the {self.backend} back end, with {actions} actions."
        ]
        lines += [f"{self.episodes_cut:,} of them did not end, and were cut."] * bool(self.episodes_cut)
        return "\n".join([*lines, *(f"Mean {name}: {value:.4g}" for name, value in self.info.items())])


@dataclass(frozen=True)
class SweepScores:
    runs: list[dict[str, Any]]  # each one's number, settings and seed, and the fields of its `Score`
    combinations: list[dict[str, Any]]  # each one's settings, and the mean over its seeds, with a 95% interval

    def __str__(self) -> str:
        def interval(each: dict[str, Any]) -> str:
            return "-" if each["ci_low"] is None else f"{as_return(each['ci_low'])} to {as_return(each['ci_high'])}"

        rows = [
            [each["settings"] or "all runs", str(each["seeds"]), as_return(each["mean_return"]), interval(each)]
            for each in self.combinations
        ]
        table = as_table(["settings", "seeds", "mean return", "95% interval over seeds"], rows)
        return f"{table}\n\nEach of {count(len(self.runs), 'run')} played {self.runs[0]['episodes']:,} episodes."


class Scorer(NamedTuple):
    episodes: int
    seed: int
    greedy: bool
    best: bool
    backend: BackendName | None
    env_id: str | None
    env_kwargs: Any
    env: OwnEnv | None
    module: OwnModule | None

    def score(self, run_dir: Path | str) -> Score | SweepScores:
        if (episodes := checked("episodes", self.episodes, whole(0))) not in range(5, 10**7 + 1):
            raise InputError(f"--episodes must be from 5, for a confidence interval, to 10 million, not {episodes}.")
        scorer, folder = self._replace(episodes=episodes), Path(run_dir).expanduser()
        if (
            (folder / CONFIG).is_file()
            and not (folder / CHECKPOINT).exists()
            and "sweep" in (data := read_json(folder / CONFIG))
        ):
            return scorer._of_sweep(Design.from_data(data), folder)
        (score,) = scorer._scores([Checkpoint.load(run_dir)], str(run_dir))
        return score

    def _of_sweep(self, design: Design, folder: Path) -> SweepScores:
        runs, combinations = [], []
        for index, combination in enumerate(design.combinations):
            numbers = [
                each for each in design.numbers_of(index) if (design.folder_of(folder, each) / CHECKPOINT).exists()
            ]
            if not numbers:
                continue
            checkpoints, settings = (
                [Checkpoint.load(design.folder_of(folder, each)) for each in numbers],
                design.label(combination),
            )
            # The id is given only to allow an import, so it may be that of another combination.
            is_other = "env_id" in combination and ":" not in combination["env_id"]
            scores = list(self._replace(env_id=None if is_other else self.env_id)._scores(checkpoints, str(folder)))
            for number, score in zip(numbers, scores, strict=True):
                runs.append({"run": number, "settings": settings, "seed": design.seed_of(number), **vars(score)})
            means = np.array([score.mean_return for score in scores])
            margin = (
                student_quantile(len(means) - 1) * means.std(ddof=1) / len(means) ** 0.5 if len(means) > 1 else None
            )
            bounds = [None] * 2 if margin is None else [float(means.mean() - margin), float(means.mean() + margin)]
            combinations.append(
                {
                    "settings": settings,
                    "seeds": len(means),
                    "mean_return": float(means.mean()),
                    "ci_low": bounds[0],
                    "ci_high": bounds[1],
                }
            )
        if not runs:
            raise InputError(f"The sweep in {str(folder)!r} has saved no run yet.")
        return SweepScores(runs, sorted(combinations, key=lambda each: -each["mean_return"]))

    def _scores(self, checkpoints: list[Checkpoint], named: str) -> Iterator[Score]:
        """Of runs that differ only in their seed."""
        if self.module is not None and not isinstance(self.module, nn.Module) and len(checkpoints) > 1:
            yield from (score for each in checkpoints for score in self._scores([each], named))  # each has its buffers
            return
        require_trust(checkpoints[0], self.env_id, self.env, ["eval", named])
        plan = self._plan(checkpoints[0])
        announcing = plan.backend.announcing_compilation or nullcontext
        with (
            closing(plan.sampler),
            plan.backend.running(),
            announcing(lambda: Display(plan).announce_compilation(sys.stderr)),
        ):
            for checkpoint in checkpoints:
                state = checkpoint.restore(plan.start(), plan.agent)
                state = state._replace(policy=checkpoint.weights(plan.agent, best=self.best)[None])
                played = evaluate(plan.sampler, state, Serial.LATER_EVALUATION, self.episodes, greedy=self.greedy)
                (mean,), (margin,), info = played.mean, played.margin, {} if played.info is None else played.info[0]
                figures = float(mean), float(mean - margin), float(mean + margin), float(played.returns.std(ddof=1))
                yield Score(
                    *figures, self.episodes, self.greedy, plan.task.name, plan.backend.name, int(played.cut[0]), info
                )

    def _plan(self, checkpoint: Checkpoint) -> Plan:
        # The batch is never played. The evaluation's size is given for the check of memory.
        config = replace(checkpoint.config_with(self.env_kwargs, self.env), episodes=1, group_size=0, seed=self.seed)
        config = replace(
            config, eval_episodes=max(self.episodes, 100), backend=self.backend or "gymnasium", device="cpu"
        )
        config = replace(config, threads=None, num_envs=1 if config.num_envs == 1 else None)
        try:
            return plan_of(checkpoint, config, self.env, self.module, Ranks())
        except InputError:
            if self.backend or checkpoint.contents["backend"] != "envpool":
                raise
            return plan_of(checkpoint, replace(config, backend="envpool"), self.env, self.module, Ranks())
