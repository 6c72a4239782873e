"""Runs a sweep in waves. Each run gets an ordinary run folder, which is also how a sweep resumes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from fastcem.backends.memory import bytes_per_run
from fastcem.config import Config, Scope, refuse_fraction
from fastcem.envs.lookup import OwnEnv
from fastcem.errors import InputError
from fastcem.method.state import Hyperparameters, TrainState
from fastcem.method.stopping import Outcome, Verdict
from fastcem.policy.module import OwnModule
from fastcem.presets import Method
from fastcem.runs import format_1
from fastcem.runs.checkpoint import Checkpoint
from fastcem.runs.display import Display, StatusLine, as_speed, count
from fastcem.runs.folder import CHECKPOINT, CONFIG, SUMMARY, create_folder, lock, record_provenance
from fastcem.runs.init_from import new_plan
from fastcem.runs.listener import Listener
from fastcem.runs.plan import Plan, SavedPreset
from fastcem.runs.resume import changed_settings, refuse_other_folder
from fastcem.runs.writer import RunFiles, RunWriter
from fastcem.sweeps.design import Design
from fastcem.sweeps.results import Results
from fastcem.system.console import as_command, say
from fastcem.system.files import read_json
from fastcem.system.free_memory import free_bytes
from fastcem.system.ranks import Ranks
from fastcem.system.stopwatch import Stopwatch
from fastcem.trainer import train

# Episodes in the batches of a wave. On a CPU, more gain nothing and no longer fit in the caches.
_WAVE_EPISODES = {"cpu": 2**13, "cuda": 2**19, "mps": 2**16}


class Wave(NamedTuple):
    combination: int  # one of those whose plan it has
    numbers: list[int]
    checkpoints: list[Checkpoint]  # none, or one for each run


def run_sweep(
    config: Config, seeds: int | None, alternatives: dict[str, Any], env: OwnEnv | None, module: OwnModule | None
) -> Results:
    if config.profile:
        raise InputError("--profile is for a single run. Profile `fastcem train` with the same settings.")
    ranks, design = Ranks.join(), Design.of(config, seeds, alternatives)
    if config.resume:
        refuse_other_folder(config)
        design = ranks.from_first(_resumed(design, seeds) if ranks.rank == 0 else design)
    else:
        for percentile in design.alternatives.get("percentile", [design.config.percentile]):
            refuse_fraction(percentile)
    return Sweep(design, env, module, ranks).run()


def _resumed(given: Design, seeds: int | None) -> Design:
    folder = Path(str(given.config.resume)).expanduser()
    saved = Design.from_data(read_json(folder / CONFIG))
    if seeds not in (None, saved.seeds) or any(saved.alternatives.get(n) != v for n, v in given.alternatives.items()):
        raise InputError("--seeds and the alternatives cannot change when a sweep resumes. Leave them out.")
    ids = saved.alternatives.get("env_id", [saved.config.env_id or ""])
    if any(":" in env_id for env_id in ids) and not (given.config.env_id or "env_id" in given.alternatives):
        repeated = as_command(["fastcem", "sweep", f"--resume={folder}", "--env-id", *ids])
        raise InputError(f"The sweep's environment imports code. If you trust it, name it yourself: {repeated}")
    # A larger budget would favour the runs that happen to be unfinished.
    changed = changed_settings(saved.config, given.config, Scope.BUDGET, Scope.STOPPING)
    return replace(saved, config=replace(saved.config, resume=folder, **changed))


def _saved_preset(design: Design, methods: dict[str, Any] | None, combination: int) -> SavedPreset | None:
    if not design.config.resume:
        return None
    if methods is None:
        return partial(format_1.preset, design.config_of(combination).preset)
    fields = methods[str(combination)].items()
    saved: Any = {name: tuple(each) if isinstance(each, list) else each for name, each in fields}
    return lambda _: Method(**saved)


class Sweep(Listener):
    def __init__(self, design: Design, env: OwnEnv | None, module: OwnModule | None, ranks: Ranks) -> None:
        self._design, self._ranks, self._quiet = design, ranks, design.config.quiet or ranks.rank > 0
        self._from_python = [name for name, given in (("env", env), ("module", module)) if given is not None]
        self._env, self._module = env, module
        self._makes_modules = module is not None and not isinstance(module, nn.Module)
        # Combinations that can train together share the plan of the first of them, their leader.
        self._plans: dict[int, Plan] = {}
        self._leaders: list[int] = []
        leader_of: dict[str, int] = {}
        resumed = design.config.resume if ranks.rank == 0 else None
        methods = ranks.from_first(read_json(Path(resumed) / CONFIG).get("methods") if resumed else None)
        for index, combination in enumerate(design.combinations):
            shared = design.label({name: x for name, x in combination.items() if name not in Hyperparameters._fields})
            self._leaders.append(leader_of.setdefault(shared, index))
            if self._leaders[-1] == index:
                config = replace(design.config_of(index), quiet=self._quiet)
                self._plans[index] = new_plan(
                    config, env, module, Ranks(), _saved_preset(design, methods, index), in_sweep=True
                )
        self._stopwatch, self._done, self._steps = Stopwatch(), 0, 0.0
        self._status: StatusLine | None = None

    def run(self) -> Results:
        design, ranks = self._design, self._ranks
        with ExitStack() as cleanup:
            earlier_seconds, waves = ranks.from_first(self._open(cleanup) if ranks.rank == 0 else (0.0, []))
            self._stopwatch, self._earlier_seconds = Stopwatch(earlier_seconds), earlier_seconds
            self._done = design.run_count - sum(len(wave.numbers) for wave in waves)
            self._status = None if self._quiet else StatusLine()
            try:
                for combination, own_waves in groupby(waves, lambda wave: wave.combination):
                    plan = self._plans[combination]
                    with closing(plan.sampler):
                        Display(plan).load_kernels()
                        for wave in own_waves:
                            self._train(wave)
            finally:
                if self._status:
                    self._status.show(self._line(), self._stopwatch.seconds)
                    self._status.close()
                if ranks.rank == 0:
                    results = Results.gather(design, self._folder, self._stopwatch.seconds)
                    results.save()
                    if not results.summary["finished"]:
                        self._say(
                            f"Stopped. Go on with: {as_command(['fastcem', 'sweep', f'--resume={self._folder}'])}"
                        )
            if ranks.rank == 0:
                results.plot()
                self._say(str(results))
        return ranks.from_first(results if ranks.rank == 0 else Results(Path(), [], {}))

    def _open(self, cleanup: ExitStack) -> tuple[float, list[Wave]]:
        """Take the folder. Returns the seconds spent so far, and what is left to do."""
        design, config, plan = self._design, self._design.config, self._plans[0]
        methods = {
            index: asdict(replace(each.method, target_return=each.target)) for index, each in self._plans.items()
        }
        name, data = (
            f"sweep_{plan.task.name}",
            design.as_data() | {"from_python": self._from_python, "methods": methods},
        )
        folder = Path(config.resume) if config.resume else create_folder(config.run_dir, name, plan.seed, data)
        cleanup.callback(lock(folder).release)
        if (given := read_json(folder / CONFIG).get("from_python")) != self._from_python:
            raise InputError(
                f"The sweep was given {' and '.join(given or ['no env or module'])} in Python. Do the same."
            )
        record_provenance(folder)
        self._folder, summary = folder, folder / SUMMARY
        self._say(
            f"Sweeping {count(len(design.combinations), 'combination')} of {count(design.seeds, 'seed')} with the "
            f"{plan.backend.name} back end on {plan.backend.device}, into {folder.as_posix()}."
        )
        if isinstance(self._module, nn.Module):
            self._say("Every seed starts from this module's weights. To vary those too, pass a function that makes it.")
        return read_json(summary)["train_seconds"] if summary.exists() else 0.0, list(self._waves())

    def _waves(self) -> Iterator[Wave]:
        alike: dict[tuple[int, int], list[tuple[int, Checkpoint | None]]] = defaultdict(list)
        for number in range(self._design.run_count):
            folder = self._design.folder_of(self._folder, number)
            if not (folder / SUMMARY).exists():
                saved = Checkpoint.load(folder) if (folder / CHECKPOINT).exists() else None
                iterations = saved.iterations if saved else -1
                alike[self._leaders[number // self._design.seeds], iterations].append((number, saved))
        for (leader, _), runs in alike.items():
            size = self._ranks.size * (
                1
                if self._makes_modules or self._plans[leader].method.trains_alone
                else _runs_at_once(self._plans[leader])
            )
            for first in range(0, len(runs), size):
                own = runs[first : first + size]
                yield Wave(leader, [number for number, _ in own], [saved for _, saved in own if saved])

    def _hyperparameters(self, number: int) -> Hyperparameters:
        combination = number // self._design.seeds
        own, method = self._design.combinations[combination], self._plans[self._leaders[combination]].method
        rate, percentile = own.get("learning_rate", method.learning_rate), own.get("percentile", method.percentile)
        return Hyperparameters(self._design.seed_of(number), rate, percentile)

    def _train(self, wave: Wave) -> None:
        plan, ranks, unsaved = self._plans[wave.combination], self._ranks, list[RunFiles]()
        numbers, checkpoints = wave.numbers[ranks.rank :: ranks.size], wave.checkpoints[ranks.rank :: ranks.size]
        if self._makes_modules and numbers:  # its buffers may be random too, so each run has a plan of its own
            config, method = replace(plan.config, seed=self._design.seed_of(numbers[0])), plan.method
            plan = new_plan(config, self._env, self._module, Ranks(), lambda _: method, in_sweep=True)
        try:
            with self._stopwatch:
                if numbers:
                    self._train_together(plan, numbers, checkpoints, unsaved)
                ranks.add_up(torch.zeros(1))  # the wave lasts until its slowest rank is done
            unsaved = [files for own in ranks.to_first(unsaved) for files in own]
        finally:
            if self._makes_modules:
                plan.sampler.close()
            for files in unsaved if ranks.rank == 0 else []:
                self._write(files)

    def _train_together(
        self, plan: Plan, numbers: list[int], checkpoints: list[Checkpoint], unsaved: list[RunFiles]
    ) -> None:
        state = plan.start({number: self._hyperparameters(number) for number in numbers})
        if checkpoints:
            state = TrainState.join([saved.restore(state.at(run), plan.agent) for run, saved in enumerate(checkpoints)])
        stopwatch = Stopwatch(max((saved.contents["train_seconds"] for saved in checkpoints), default=0.0))
        writer = RunWriter(plan, state, stopwatch, self._write if self._ranks.rank == 0 else None, gap=10)
        try:
            with plan.backend.running(), stopwatch:
                train(plan.steps, plan.stopping, state, stopwatch, [writer, self])
        finally:
            with self._stopwatch.paused():  # as for a single run, the last save is not training
                writer.save(unsaved.append)

    def _write(self, files: RunFiles) -> None:
        (folder := self._design.folder_of(self._folder, files.number)).mkdir(parents=True, exist_ok=True)
        files.write(folder)
        if files.failure:
            self._say(f"Run {files.number} failed: {files.failure}")

    def on_iteration(self, state: TrainState, verdict: Verdict, seconds: float) -> None:
        self._steps += state.progress.steps.sum() * self._ranks.size
        if self._status and self._status.is_due(seconds := self._stopwatch.seconds):
            self._status.show(self._line(), seconds)

    def on_stop(self, state: TrainState, outcome: Outcome) -> None:
        self._done += state.size * self._ranks.size

    def _line(self) -> str:
        done, total = min(self._done, self._design.run_count), self._design.run_count
        speed = as_speed(self._steps / max(self._stopwatch.seconds - self._earlier_seconds, 1e-9))
        return f"[{'#' * (30 * done // total):<30}] {done:,} of {total:,} runs  {speed:>6} steps/s"

    def _say(self, text: str) -> None:
        if not self._quiet:
            say(text)


def _runs_at_once(plan: Plan) -> int:
    method, device = plan.method, plan.backend.device
    needed = bytes_per_run(plan.backend, method.episodes, method.final_episodes(solved=True), plan.sampler.first_room)
    if plan.task.may_outlast_cut or plan.sampler.first_room < plan.task.time_limit:
        needed *= 16  # its episodes may outgrow their room
    # A launch takes up to 65,535 runs. A back end that loops over them gains nothing from a large wave.
    most = 2**15 if plan.backend.name == "fused" else 8
    return max(1, min(_WAVE_EPISODES[device.type] // method.episodes, free_bytes(device) // 2 // needed, most))
