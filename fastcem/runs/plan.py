"""A `Config` resolved against the environment and the machine, so that bad input fails before any work."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from fastcem.backends.choice import build_backend, choose_backend
from fastcem.backends.memory import first_room
from fastcem.config import Config
from fastcem.envs.lookup import OwnEnv, find_task
from fastcem.errors import InputError
from fastcem.method.sampler import Sampler
from fastcem.method.state import Hyperparameters, TrainState
from fastcem.method.step_ranking import StepRanking
from fastcem.method.steps import OwnSelection, Steps
from fastcem.method.stopping import Stopping
from fastcem.method.variants import KeepingElites, Tabular
from fastcem.policy.agent import Agent
from fastcem.policy.module import OwnModule, module_for
from fastcem.policy.policy import Policy
from fastcem.policy.spaces import space_to_data
from fastcem.presets import MOST_EPISODES, Method, preset_for
from fastcem.runs.resolution import choose_rank, resolve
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
        method = self.method
        kind = Tabular if method.is_tabular else KeepingElites if method.keep_elites else Steps
        self.steps = (StepRanking if method.rank == "steps" else kind)(method, self.target, self.sampler, self.phase)
        self.initialize: Callable[[TrainState], TrainState] = lambda fresh: fresh
        self.stopping = Stopping(self.config, self.method, self.target, self.sampler, self.phase)

    def start(self, runs: dict[int, Hyperparameters] | None = None) -> TrainState:
        own = Hyperparameters(self.seed, self.method.learning_rate, self.method.percentile)
        return self.initialize(TrainState.start(self.agent, self.method, self.backend.device, runs or {0: own}))

    def load_kernels(self, on_compile: Callable[[], None]) -> None:
        if self.backend.announcing_compilation:
            with self.backend.announcing_compilation(on_compile):
                self.sampler.load_kernels()
                self.steps.load_kernels()

    def policy_of(self, state: TrainState) -> Policy:
        """The one that the first run would save."""
        saves_best = state.progress.restarts[0] and state.eval_history.best_return[0] > -math.inf
        weights, noise = state.best_policy if saves_best else state.policy, state.noise
        return Policy(self.agent, weights[0], None if noise is None else noise[0])

    @cached_property
    def settings(self) -> dict[str, Any]:
        """As `config.json` has them, with their defaults filled in."""
        config = self.config
        return {name: getattr(self.method, name, value) for name, value in config.saved.items()} | {
            **dict.fromkeys(self.method.adaptive),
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
    select: OwnSelection | None = None,
) -> Plan:
    ranks = ranks or Ranks()
    if module is not None and config.hidden is not None:
        raise InputError("`module` takes the place of `hidden`. Leave one out.")
    module = module_for(module, config.seed or 0)
    task = find_task(config, env)
    choice = choose_backend(config, task, has_module=module is not None)
    if (first_device := ranks.from_first(choice.device.type)) != choice.device.type:
        raise InputError(f"Rank 0 is on {first_device}, and rank {ranks.rank} on {choice.device}. Name one --device.")
    # A sweep fills the card with runs, not with a large batch. Ranks with unlike cards must agree on the batch.
    fills_gpu = choice.device.type != "cpu" and not in_sweep and not config.episodes
    to_fill = ranks.from_first(multiprocessors(choice.device)) if fills_gpu else 0
    rank, rank_note = choose_rank(config, task, has_own_selection=bool(select))
    preset = (
        saved_preset(task.library_id)
        if saved_preset
        else preset_for(config.preset, rank, task.library_id, choice.name, to_fill)
    )
    method, grouping_note = resolve(
        config, preset, task, ranks.size, has_own_selection=bool(select), has_module=module is not None
    )
    task = replace(task, is_masked=method.uses_masks and task.is_masked)
    agent = Agent.of(task.observation_space, task.action_space, method, module, is_masked=task.is_masked)
    space_to_data(task.observation_space)  # refuses one that could not be saved
    backend = build_backend(choice, config, task, agent, method.episodes)
    most_episodes = MOST_EPISODES if "episodes" in method.adaptive else method.episodes
    room = first_room(backend, math.ceil(most_episodes / ranks.size), method.final_episodes(solved=True))

    target = config.target_return
    if target is None and task.is_stock:
        target = task.reward_threshold if method.target_return is None else method.target_return
    notes = tuple(
        filter(None, (choice.note, task.note, None if saved_preset else rank_note, grouping_note, backend.note))
    )
    sampler = Sampler(task, backend, ranks, ranks.from_first(room), keep_rewards=method.rank == "steps")
    plan = Plan(config, method, sampler, None if target == math.inf else target, env is not None, notes)
    if isinstance(plan.steps, Steps):
        plan.steps.own_selection = select
    return plan
