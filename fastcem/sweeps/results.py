"""What a sweep found: `results.csv`, `summary.json`, the ranked table and the curves."""

import csv
import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastcem.runs.display import as_return, as_speed, count
from fastcem.runs.folder import CONFIG, RESULTS, SUMMARY
from fastcem.sweeps.design import Design, as_text
from fastcem.sweeps.statistics import bootstrap_mean, censored_median, solve_rate
from fastcem.system.console import as_table
from fastcem.system.files import as_json, read_json, write_whole

_OUTCOMES = ("solved", "iterations", "env_steps", "eval_return", "stop_reason", "eval_steps")


@dataclass(frozen=True)
class Results:
    run_dir: Path
    runs: list[dict[str, Any]]  # the rows of results.csv, for the runs that have ended
    summary: dict[str, Any]  # summary.json

    @classmethod
    def gather(cls, design: Design, folder: Path, seconds: float) -> "Results":
        runs, ranking = [], []
        for index, combination in enumerate(design.combinations):
            own = []
            for number in design.numbers_of(index):
                member = design.folder_of(folder, number)
                if (member / SUMMARY).exists():
                    settings, outcome = (read_json(member / name) for name in (CONFIG, SUMMARY))
                    place = member.relative_to(folder).as_posix()
                    own.append(
                        {"run": number, **settings, **{name: outcome[name] for name in _OUTCOMES}, "run_dir": place}
                    )
            runs += own
            if len(own) == design.seeds:  # the first to end are the quickest, so a part would mislead
                ranking.append({"settings": design.label(combination), **_estimates(own)})
        steps = sum(run["env_steps"] for run in runs)
        summary = {
            "finished": len(runs) == design.run_count,
            "runs": len(runs),
            "solved": sum(bool(run["solved"]) for run in runs),
            "env_steps": steps,
            "eval_steps": sum(run["eval_steps"] for run in runs),
            "train_seconds": seconds,
            "steps_per_second": steps / seconds if seconds else 0,
            "ranking": sorted(ranking, key=_rank),
        }
        return cls(folder, runs, summary)

    def save(self) -> None:
        writer = csv.writer(table := io.StringIO(), lineterminator="\n")
        writer.writerows([self.runs[0], *(map(as_text, run.values()) for run in self.runs)] if self.runs else [])
        write_whole(self.run_dir / RESULTS, table.getvalue().encode())
        write_whole(self.run_dir / SUMMARY, as_json(self.summary))

    def plot(self) -> None:
        from fastcem.sweeps.plot import Axes, plot_folders  # Matplotlib takes half a second to load

        if any(run["iterations"] for run in self.runs):
            plot_folders([self.run_dir], None, Axes())

    def __str__(self) -> str:
        def cell(estimate: list[float | None] | None, spell: Any) -> str:
            middle, low, high = ("never" if each is None else spell(each) for each in estimate or [None] * 3)
            return f"{middle} ({low} to {high})" if estimate else "-"

        rows = [
            [
                each["settings"] or "all runs",
                cell(each["solve_rate"], "{:.1%}".format),
                cell(each["steps_to_solve"], as_speed),
                cell(each["eval_return"], as_return) + (f", without {each['failed']} failed" if each["failed"] else ""),
            ]
            for each in self.summary["ranking"]
        ]
        summary, has_target = self.summary, any(run["solved"] is not None for run in self.runs)
        runs = count(summary["runs"], "run")
        outcome = f"{summary['solved']:,} of {runs} solved" if has_target else f"{runs} finished"
        return (
            f"\n{as_table(['settings', 'solved', 'median steps to solve', 'mean final return'], rows)}\n\n"
            f"{outcome}, in {summary['train_seconds']:.2f} s of "
            f"training. Intervals are 95%.\n{self.run_dir.as_posix()} has results.csv, curves.png, and each run's "
            "folder under runs/."
        )


def _estimates(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Each is [estimate, low, high], with None for a median that is never reached."""
    solved, steps = (np.array([run[name] or 0 for run in runs]) for name in ("solved", "env_steps"))
    returns = np.array([run["eval_return"] for run in runs if run["eval_return"] is not None])
    has_target = runs[0]["solved"] is not None
    return {
        "solve_rate": list(solve_rate(solved)) if has_target else None,
        "steps_to_solve": [x if x < math.inf else None for x in censored_median(steps, solved)] if has_target else None,
        "eval_return": list(map(float, bootstrap_mean(returns))) if len(returns) else None,
        "failed": len(runs) - len(returns),
    }


def _rank(each: dict[str, Any]) -> tuple[float, ...]:
    rate, steps, score = ((each[name] or [None])[0] for name in ("solve_rate", "steps_to_solve", "eval_return"))
    return -(rate or 0), steps or math.inf, each["failed"], math.inf if score is None else -score
