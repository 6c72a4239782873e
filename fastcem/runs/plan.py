"""A `Config` resolved against the environment and the machine, so that bad input fails before any work."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from fastcem.backends.choice import build_backend, choose_backend
from fastcem.backends.memory import first_room
from fastcem.config import Config
from fastcem.envs.dynamics import Dynamics
from fastcem.envs.lookup import OwnEnv, find_task
from fastcem.envs.task import Task
from fastcem.errors import InputError
from fastcem.method.sampler import Sampler
from fastcem.method.state import Hyperparameters, TrainState
from fastcem.method.steps import Steps
from fastcem.method.stopping import Stopping
from fastcem.policy.agent import Agent
from fastcem.policy.module import OwnModule, module_for
from fastcem.policy.spaces import space_to_data
from fastcem.presets import Method, preset_for
from fastcem.system.devices import multiprocessors
from fastcem.system.profile import Phases, Profile, unprofiled
from fastcem.system.ranks import Ranks

SavedPreset: TypeAlias = Callable[[str | None], Method]  # what stood in for the preset, by the library's id


@dataclass
class Plan:
    config: Config
    method: Method
    sampler: Sampler
    target: float | None
    has_own_env: bool
    notes: tuple[str, ...]  # on what was chosen

    def __post_init__(self) -> None:
        self.task, self.backend, self.ranks = self.sampler.task, self.sampler.backend, self.sampler.ranks
        self.agent, self.seed = self.backend.agent, self.config.seed or 0
        self.profile = Profile(self.backend.device) if self.config.profile else None
        self.phase: Phases = self.profile.phase if self.profile else unprofiled
        self.steps = Steps(self.method, self.target, self.sampler, self.phase)
        self.stopping = Stopping(self.config, self.method, self.target, self.sampler, self.phase)

    def start(self, runs: dict[int, Hyperparameters] | None = None) -> TrainState:
        own = Hyperparameters(self.seed, self.method.learning_rate, self.method.percentile)
        return TrainState.start(self.agent, self.method, self.backend.device, runs or {0: own})

    @cached_property
    def settings(self) -> dict[str, Any]:
        """As `config.json` has them, with their defaults filled in."""
        config = self.config
        return {name: getattr(self.method, name, value) for name, value in config.saved.items()} | {
            "env_id": None if self.has_own_env else self.task.name,
            "env_kwargs": config.options,
            "device": config.device or "cpu",
            "backend": config.backend or "auto",
            "preset": config.preset or "default",
            "seed": self.seed,
            "hidden": None if self.agent.has_module else list(self.method.hidden),
            "target_return": str(math.inf) if self.target is None else self.target,  # JSON has no infinity
            "max_iterations": config.iteration_budget,
            "max_episode_steps": self.task.stated_limit,
        }


def make_plan(
    config: Config,
    env: OwnEnv | None = None,
    module: OwnModule | None = None,
    ranks: Ranks | None = None,
    saved_preset: SavedPreset | None = None,
    *,
    in_sweep: bool = False,
) -> Plan:
    ranks = ranks or Ranks()
    if module is not None and config.hidden:
        raise InputError("`module` takes the place of `hidden`. Leave one out.")
    module = module_for(module, config.seed or 0)
    task = find_task(config, env)
    choice = choose_backend(config, task, has_module=module is not None)
    if (first_device := ranks.from_first(choice.device.type)) != choice.device.type:
        raise InputError(f"Rank 0 is on {first_device}, and rank {ranks.rank} on {choice.device}. Name one --device.")
    # A sweep fills the card with runs, not with a large batch. Ranks with unlike cards must agree on the batch.
    fills_gpu = choice.device.type != "cpu" and not in_sweep and not config.episodes
    to_fill = ranks.from_first(multiprocessors(choice.device)) if fills_gpu else 0
    preset = (
        saved_preset(task.library_id)
        if saved_preset
        else preset_for(config.preset, task.library_id, choice.name, to_fill)
    )
    method, grouping_note = _with_groups(config.method(preset), config, task, is_saved=bool(saved_preset))
    agent = Agent.of(task.observation_space, task.action_space, method, module, is_masked=task.is_masked)
    space_to_data(task.observation_space)  # refuses one that could not be saved
    method = replace(method, normalize=method.normalize and not agent.features.indexed)
    if min(method.episodes // (method.group_size or 1), method.eval_episodes) < ranks.size:
        raise InputError(f"{ranks.size} ranks need an episode or a group each. Raise --episodes and --eval-episodes.")
    backend = build_backend(choice, config, task, agent, method.episodes)
    room = first_room(backend, math.ceil(method.episodes / ranks.size), method.final_episodes(solved=True))

    target = config.target_return
    if target is None and task.is_stock:
        target = task.reward_threshold if method.target_return is None else method.target_return
    notes = tuple(filter(None, (choice.note, task.note, grouping_note, backend.note)))
    sampler = Sampler(task, backend, ranks, ranks.from_first(room))
    return Plan(config, method, sampler, None if target == math.inf else target, env is not None, notes)


def _with_groups(method: Method, config: Config, task: Task, *, is_saved: bool) -> tuple[Method, str | None]:
    """A default group size or batch gives way to the other, if that was given."""
    size, episodes = method.group_size, method.episodes
    if size and not isinstance(task.played_by, Dynamics) and (obstacle := task.played_by.traits.why_no_replay):
        if config.group_size and is_saved:
            return method, None
        if config.group_size:
            raise InputError(f"--group-size needs {task.name} to replay a seed, but {obstacle}. Use --group-size 0.")
        return replace(method, group_size=0), f"The whole batch is ranked together, since {obstacle}."
    if not size or episodes % size == 0:
        return method, None
    if config.group_size:
        return replace(method, episodes=math.ceil(episodes / size) * size), None
    divisors = [each for each in range(4, 4 * size) if episodes % each == 0]
    return replace(method, group_size=min(divisors, key=lambda each: abs(math.log(each / size)), default=0)), None
