"""Runs a sweep in waves. Each run gets an ordinary run folder, which is also how a sweep resumes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from fastcem.config import BUDGETS, Config, refuse_fraction
from fastcem.console import as_command, say
from fastcem.envs.lookup import OwnEnv
from fastcem.errors import InputError
from fastcem.free_memory import free_bytes
from fastcem.memory import bytes_per_run
from fastcem.module_network import OwnModule
from fastcem.plan import Plan, make_plan
from fastcem.runs import folder as files
from fastcem.runs.checkpoint import Checkpoint
from fastcem.runs.display import Display, StatusLine, as_speed, count
from fastcem.runs.metrics import metrics_up_to
from fastcem.runs.resume import changed_settings, refuse_other_folder
from fastcem.stack import Member, Stack
from fastcem.stopwatch import Stopwatch
from fastcem.sweeps.design import Design
from fastcem.sweeps.recorder import Record, StackRecorder
from fastcem.sweeps.results import Results
from fastcem.team import Team
from fastcem.trainer import train_stack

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
    team, design = Team.join(), Design.of(config, seeds, alternatives)
    if config.resume:
        refuse_other_folder(config)
        design = team.from_first(_resumed(design, seeds) if team.rank == 0 else design)
    else:
        for percentile in design.alternatives.get("percentile", [design.config.percentile]):
            refuse_fraction(percentile)
    return Sweep(design, env, module, team).run()


def _resumed(given: Design, seeds: int | None) -> Design:
    folder = Path(str(given.config.resume)).expanduser()
    saved = Design.from_data(files.read_json(folder / files.CONFIG))
    if seeds not in (None, saved.seeds) or any(saved.alternatives.get(n) != v for n, v in given.alternatives.items()):
        raise InputError("--seeds and the alternatives cannot change when a sweep resumes. Leave them out.")
    ids = saved.alternatives.get("env_id", [saved.config.env_id or ""])
    if any(":" in env_id for env_id in ids) and not (given.config.env_id or "env_id" in given.alternatives):
        repeated = as_command(["fastcem", "sweep", f"--resume={folder}", "--env-id", *ids])
        raise InputError(f"The sweep's environment imports code. If you trust it, name it yourself: {repeated}")
    # A larger budget would favour the runs that happen to be unfinished.
    changed = changed_settings(saved.config, given.config, fixed=(*BUDGETS, "target_return", "stop_on", "eval_every"))
    return replace(saved, config=replace(saved.config, resume=folder, **changed))


class Sweep:
    def __init__(self, design: Design, env: OwnEnv | None, module: OwnModule | None, team: Team) -> None:
        self._design, self._team, self._quiet = design, team, design.config.quiet or team.rank > 0
        self._from_python = [name for name, given in (("env", env), ("module", module)) if given is not None]
        self._env, self._module = env, module
        self._makes_modules = module is not None and not isinstance(module, nn.Module)
        # Combinations that can train in one stack share the plan of the first of them, their leader.
        self._plans: dict[int, Plan] = {}
        self._leaders: list[int] = []
        leader_of: dict[str, int] = {}
        for index, combination in enumerate(design.combinations):
            shared = design.label({name: x for name, x in combination.items() if name not in Member._fields})
            self._leaders.append(leader_of.setdefault(shared, index))
            if self._leaders[-1] == index:
                config = replace(design.config_of(index), quiet=self._quiet)
                self._plans[index] = make_plan(config, env, module, in_sweep=True)
        self._stopwatch, self._done, self._steps = Stopwatch(), 0, 0.0
        self._status: StatusLine | None = None

    def run(self) -> Results:
        design, team = self._design, self._team
        with ExitStack() as cleanup:
            earlier_seconds, waves = team.from_first(self._open(cleanup) if team.rank == 0 else (0.0, []))
            self._stopwatch, self._earlier_seconds = Stopwatch(earlier_seconds), earlier_seconds
            self._done = design.run_count - sum(len(wave.numbers) for wave in waves)
            self._status = None if self._quiet else StatusLine()
            try:
                for combination, own_waves in groupby(waves, lambda wave: wave.combination):
                    plan = self._plans[combination]
                    with closing(plan.backend.collector):
                        plan.load_kernels(Display(plan).announce_compilation)
                        for wave in own_waves:
                            self._train(wave)
            finally:
                if self._status:
                    self._status.show(self._line(0), self._stopwatch.seconds)
                    self._status.close()
                if team.rank == 0:
                    results = Results.gather(design, self._folder, self._stopwatch.seconds)
                    results.save()
                    if not results.summary["finished"]:
                        self._say(
                            f"Stopped. Go on with: {as_command(['fastcem', 'sweep', f'--resume={self._folder}'])}"
                        )
            if team.rank == 0:
                results.plot()
                self._say(str(results))
        return team.from_first(results if team.rank == 0 else Results(Path(), [], {}))

    def _open(self, cleanup: ExitStack) -> tuple[float, list[Wave]]:
        """Take the folder. Returns the seconds spent so far, and what is left to do."""
        design, config, plan = self._design, self._design.config, self._plans[0]
        name, data = f"sweep_{plan.task.name}", design.as_data() | {"from_python": self._from_python}
        folder = Path(config.resume) if config.resume else files.create_folder(config.run_dir, name, plan.seed, data)
        cleanup.callback(files.lock(folder).release)
        if (given := files.read_json(folder / files.CONFIG).get("from_python")) != self._from_python:
            raise InputError(
                f"The sweep was given {' and '.join(given or ['no env or module'])} in Python. Do the same."
            )
        files.record_provenance(folder)
        self._folder, summary = folder, folder / files.SUMMARY
        self._say(
            f"Sweeping {count(len(design.combinations), 'combination')} of {count(design.seeds, 'seed')} with the "
            f"{plan.backend.name} back end on {plan.backend.device}, into {folder.as_posix()}."
        )
        if isinstance(self._module, nn.Module):
            self._say("Every seed starts from this module's weights. To vary those too, pass a function that makes it.")
        return files.read_json(summary)["train_seconds"] if summary.exists() else 0.0, list(self._waves())

    def _waves(self) -> Iterator[Wave]:
        alike: dict[tuple[int, int], list[tuple[int, Checkpoint | None]]] = defaultdict(list)
        for number in range(self._design.run_count):
            folder = self._design.folder_of(self._folder, number)
            if not (folder / files.SUMMARY).exists():
                saved = Checkpoint.load(folder) if (folder / files.CHECKPOINT).exists() else None
                iterations = saved.contents["iterations"] if saved else -1
                alike[self._leaders[number // self._design.seeds], iterations].append((number, saved))
        for (leader, _), runs in alike.items():
            size = self._team.size * (1 if self._makes_modules else _runs_at_once(self._plans[leader]))
            for first in range(0, len(runs), size):
                own = runs[first : first + size]
                yield Wave(leader, [number for number, _ in own], [saved for _, saved in own if saved])

    def _member(self, number: int) -> Member:
        combination = number // self._design.seeds
        own, method = self._design.combinations[combination], self._plans[self._leaders[combination]].method
        rate, percentile = own.get("learning_rate", method.learning_rate), own.get("percentile", method.percentile)
        return Member(self._design.seed_of(number), rate, percentile)

    def _train(self, wave: Wave) -> None:
        plan, team, records = self._plans[wave.combination], self._team, list[Record]()
        numbers, checkpoints = wave.numbers[team.rank :: team.size], wave.checkpoints[team.rank :: team.size]
        if self._makes_modules and numbers:  # its buffers may be random too, so each run has a plan of its own
            config = replace(plan.config, seed=self._design.seed_of(numbers[0]))
            plan = make_plan(config, self._env, self._module, in_sweep=True)
        try:
            with self._stopwatch:
                if numbers:
                    stack = Stack.start(plan, [self._member(number) for number in numbers], numbers)
                    if checkpoints:
                        stack = Stack.join(
                            [saved.restore(stack.at(run), plan.agent) for run, saved in enumerate(checkpoints)]
                        )
                    seconds = max((saved.contents["train_seconds"] for saved in checkpoints), default=0.0)
                    self._train_stack(plan, stack, seconds, records)
                team.add_up(torch.zeros(1))  # the wave lasts until its slowest rank is done
            records = [record for own in team.to_first(records) for record in own]
        finally:
            if self._makes_modules:
                plan.backend.collector.close()
            if team.rank == 0:
                self._write(records)
        self._done += len(wave.numbers)

    def _train_stack(self, plan: Plan, stack: Stack, seconds: float, records: list[Record]) -> None:
        save = self._write if self._team.rank == 0 else None
        recorder = StackRecorder(plan, stack, self._member, seconds, self._on_iteration, save)
        try:
            with plan.backend.running(), torch.no_grad(), recorder.stopwatch:
                train_stack(plan, stack, recorder)
        finally:
            with self._stopwatch.paused():  # as for a single run, the last save is not training
                records += recorder.records()

    def _write(self, records: Iterable[Record]) -> None:
        for record in records:
            (folder := self._design.folder_of(self._folder, record.number)).mkdir(parents=True, exist_ok=True)
            metrics = metrics_up_to(folder, record.after_iteration) + record.new_rows
            for name, contents in {files.METRICS: metrics.encode(), **record.files}.items():
                files.write_whole(folder / name, contents)
            if record.failure:
                self._say(f"Run {record.number} failed: {record.failure}")

    def _on_iteration(self, stopped: int, steps: float) -> None:
        self._steps += steps * self._team.size
        if self._status and self._status.is_due(seconds := self._stopwatch.seconds):
            self._status.show(self._line(stopped * self._team.size), seconds)

    def _line(self, stopped: int) -> str:
        done, total = min(self._done + stopped, self._design.run_count), self._design.run_count
        speed = as_speed(self._steps / max(self._stopwatch.seconds - self._earlier_seconds, 1e-9))
        return f"[{'#' * (30 * done // total):<30}] {done:,} of {total:,} runs  {speed:>6} steps/s"

    def _say(self, text: str) -> None:
        if not self._quiet:
            say(text)


def _runs_at_once(plan: Plan) -> int:
    method, device = plan.method, plan.backend.device
    needed = bytes_per_run(plan.backend, plan.agent, method.episodes, method.final_episodes(solved=True), plan.room)
    if plan.task.may_outlast_cut or plan.room < plan.task.time_limit:
        needed *= 16  # its episodes may outgrow their room
    # A launch takes up to 65,535 runs. A back end that loops over them gains nothing from a large wave.
    most = 2**15 if plan.backend.name == "fused" else 8
    return max(1, min(_WAVE_EPISODES[device.type] // method.episodes, free_bytes(device) // 2 // needed, most))
