"""Runs trainers in turn on the same seeds, and prints medians, spread and ratios as Markdown."""

import os
import platform
import sys
from collections.abc import Collection, Iterable
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Literal

from llvmlite.binding import get_host_cpu_features, get_host_cpu_name
from matplotlib.figure import Figure

from benchmarks.measure import Case, Result

Measure = Literal["steps_per_second", "train_seconds", "command_seconds"]
_LABELS = {"steps_per_second": "steps/s", "train_seconds": "loop time", "command_seconds": "whole command"}


def describe_machine(*libraries: str) -> str:
    vectors = next((name for name in ("avx512f", "avx2", "neon") if get_host_cpu_features().get(name)), "no wide SIMD")
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "gymnasium", *libraries))
    hardware = f"{os.cpu_count()} logical cores of {get_host_cpu_name()} ({vectors}), {platform.system()}"
    return f"{hardware}, Python {platform.python_version()}, {versions}"


class Report:
    def __init__(self, cases: Iterable[Case], seeds: int, thrice: Collection[Case] = ()) -> None:
        """Measure the cases, interleaved so that all see the same noise. Some get three times the seeds."""
        self._results: dict[Case, list[Result]] = {case: [] for case in cases}
        for seed in range(3 * seeds):
            for case, results in self._results.items():
                if seed % 3 == 0 or case in thrice:
                    print(f"seed {seed}: {case}", file=sys.stderr)
                    results.append(case.measure(seed))

    def fastest(self, cases: Iterable[Case], measure: Measure) -> Case:
        return max(cases, key=lambda case: self._speed(case, measure))

    def print_table(self, cases: Iterable[Case]) -> None:
        print("\nMedian (lowest to highest) over seeds.\n")
        print("| trainer | solved | million steps/s | loop, ms | whole command, s |\n|---|---|---|---|---|")
        for case in cases:
            results = self._results[case]
            columns = [("steps_per_second", 1e6), ("train_seconds", 1e-3), ("command_seconds", 1)]
            cells = " | ".join(spread([getattr(result, name) / unit for result in results]) for name, unit in columns)
            print(f"| {case} | {sum(result.solved for result in results)}/{len(results)} | {cells} |")

    def print_ratios(self, *comparisons: tuple[Measure, Case, Case]) -> None:
        print("\n| measure | of | against | times as fast |\n|---|---|---|---|")
        for measure, ours, other in comparisons:
            ratio = self._speed(ours, measure) / self._speed(other, measure)
            print(f"| {_LABELS[measure]} | {ours} | {other} | {ratio:.2f} |")

    def draw(self, labelled: dict[str, Case], path: Path) -> None:
        """A bar of steps/s for each case."""
        speeds = [self._speed(case, "steps_per_second") / 1e6 for case in labelled.values()]
        axes = (figure := Figure(figsize=(7, 2.2), layout="constrained")).add_subplot()
        colours = ["tab:blue" if label.startswith("fastcem") else "tab:gray" for label in labelled]
        axes.bar_label(axes.barh(list(labelled), speeds, color=colours), fmt="%.3g", padding=3)
        axes.set(xlabel="million training steps a second on CartPole-v1", xlim=(0, 1.1 * max(speeds)))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, dpi=110)

    def _speed(self, case: Case, measure: Measure) -> float:
        middle = float(median(getattr(result, measure) for result in self._results[case]))
        return middle if measure == "steps_per_second" else 1 / middle


def spread(values: list[float]) -> str:
    middle, low, high = (f"{float(f'{pick(values):.3g}'):,g}" for pick in (median, min, max))
    return f"{middle} ({low} to {high})"
