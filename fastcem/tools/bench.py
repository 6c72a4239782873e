"""`fastcem bench`: training speed on this machine."""

import math
import time
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import torch
from matplotlib.figure import Figure

from fastcem.config import BackendName, Config
from fastcem.envs.lookup import OwnEnv
from fastcem.errors import InputError
from fastcem.policy.module import OwnModule
from fastcem.runs.display import as_speed
from fastcem.runs.folder import create_folder
from fastcem.runs.plan import make_plan
from fastcem.sweeps.plot import save_figure
from fastcem.system.console import say
from fastcem.system.files import as_json, write_whole
from fastcem.trainer import iterate

_BATCHES = (32, 256, 4096, 65536)


@dataclass(frozen=True)
class Speed:
    backend: str
    episodes: int
    threads: int
    steps_per_second: float
    seconds_per_iteration: float


def measure_speed(
    config: Config, seconds: float, env: OwnEnv | None = None, module: OwnModule | None = None, *, iterations: int = 1
) -> Speed:
    """Of at least so many seconds and iterations from a new network, after one to warm up. Nothing is logged."""
    plan = make_plan(config, env, module)
    plan.load_kernels(lambda: None)
    with closing(plan.sampler), plan.backend.running(), torch.no_grad():
        first = state = iterate(plan.steps, plan.start())[0]
        began = time.perf_counter()
        while (taken := time.perf_counter() - began) < seconds or state.iterations <= iterations:
            state = iterate(plan.steps, state)[0]
    steps, backend = float((state.progress.env_steps - first.progress.env_steps)[0]), plan.backend
    return Speed(
        backend.name, int(state.progress.episodes[0]), backend.threads, steps / taken, taken / (state.iterations - 1)
    )


def run_bench(config: Config, seconds: float, env: OwnEnv | None, module: OwnModule | None) -> list[Speed]:
    if not 0 < seconds < math.inf:
        raise InputError(f"--seconds must be a finite number above 0, not {seconds!r}.")
    plan, report = make_plan(config, env, module), (lambda line: None) if config.quiet else say
    folder = create_folder(config.run_dir, f"bench_{plan.task.name}", plan.seed, plan.settings)
    backends: list[BackendName] = ["fused", "torch", "gymnasium", *(["envpool"] if find_spec("envpool") else [])]  # type: ignore[list-item]
    cores, speeds = torch.get_num_threads(), list[Speed]()
    thread_counts = sorted({1, max(1, cores // 4), max(1, cores // 2), cores})
    report(f"Training steps a second on {plan.task.name}, with a {plan.agent.model} network on {plan.backend.device}.")
    report(f"{'back end':<10}{'episodes':>9}{'threads':>9}{'steps/s':>10}")
    for backend in backends if config.backend in (None, "auto") else [config.backend]:
        for threads in [config.threads] if config.threads else thread_counts:
            for episodes in [config.episodes] if config.episodes else _BATCHES:
                try:
                    speed = measure_speed(
                        replace(config, backend=backend, threads=threads, episodes=episodes), seconds, env, module
                    )
                except InputError:  # this back end cannot play it, or the batch does not fit
                    break
                if not any(vars(each) | _key(speed) == vars(each) for each in speeds):  # it may use fewer threads
                    speeds.append(speed)
                    report(f"{backend:<10}{speed.episodes:>9,}{speed.threads:>9}{as_speed(speed.steps_per_second):>10}")
                if speed.seconds_per_iteration > seconds / 4:  # the next size would take many times as long
                    break
    if not speeds:
        raise InputError("No back end can play these settings.")

    top = max(speed.steps_per_second for speed in speeds)
    # A larger batch learns less from each step, so take the smallest that is nearly as fast.
    near_top = [speed for speed in speeds if speed.steps_per_second >= 0.85 * top]
    best = min(near_top, key=lambda speed: (speed.episodes, -speed.steps_per_second))
    write_whole(folder / "bench.json", as_json({"speeds": [vars(speed) for speed in speeds], "best": vars(best)}))
    _plot(speeds, plan.task.name, folder / "bench.png")
    report(f"Wrote bench.json and bench.png in {folder.as_posix()}.")
    report(f"For throughput, use:  --backend {best.backend} --episodes {best.episodes} --threads {best.threads}")
    return speeds


def _key(speed: Speed) -> dict[str, object]:
    return {"backend": speed.backend, "episodes": speed.episodes, "threads": speed.threads}


def _plot(speeds: list[Speed], title: str, path: Path) -> None:
    axes = (figure := Figure(figsize=(7, 4.2), layout="constrained")).add_subplot()
    for line in dict.fromkeys((speed.backend, speed.threads) for speed in speeds):
        points = sorted((s.episodes, s.steps_per_second) for s in speeds if (s.backend, s.threads) == line)
        axes.loglog(*zip(*points, strict=True), marker="o", label="{}, threads={}".format(*line))
    axes.set(title=title, xlabel="episodes in a batch", ylabel="training steps a second")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    save_figure(figure, path)
