"""A `Config` resolved against the environment and the machine, so that bad input fails before any work."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

from fastcem.agent import Agent
from fastcem.backends import Backend, build_backend, choose_backend
from fastcem.buffer import EpisodeBuffer
from fastcem.collect import Request
from fastcem.config import Config
from fastcem.devices import multiprocessors
from fastcem.envs.dynamics import Dynamics
from fastcem.envs.lookup import OwnEnv, find_task
from fastcem.envs.task import Task
from fastcem.errors import InputError
from fastcem.memory import first_room
from fastcem.module_network import OwnModule, module_for
from fastcem.presets import Method, preset_for
from fastcem.profile import Profile, unprofiled
from fastcem.runs.spaces import space_to_data
from fastcem.team import Team


@dataclass(frozen=True)
class Plan:
    config: Config
    method: Method
    task: Task
    agent: Agent
    backend: Backend
    team: Team
    target: float | None
    has_own_env: bool
    notes: tuple[str, ...]  # on what was chosen
    profile: Profile | None
    room: int  # the steps of an episode that a buffer holds, until one is longer

    @property
    def seed(self) -> int:
        return self.config.seed or 0

    @property
    def ranked_together(self) -> int:
        return self.method.group_size or self.method.episodes

    @cached_property
    def share(self) -> range:
        """The episodes of a batch that this process plays."""
        return self.team.share(self.method.episodes, self.method.group_size or 1)

    @cached_property
    def phase(self) -> Callable[[str], AbstractContextManager[None]]:
        return self.profile.phase if self.profile else unprofiled

    def new_buffer(self, runs: int, episodes: int, room: int = 0, *, keep_steps: bool = True) -> EpisodeBuffer:
        device, layout = self.backend.device, self.backend.collector.layout._replace(time_limit=max(room, self.room))
        return EpisodeBuffer.empty(layout, runs, episodes, device, keep_steps=keep_steps)

    def load_kernels(self, on_compile: Callable[[], None]) -> None:
        """Load or compile the back end's kernels, by launching them on no runs at all."""
        if not self.backend.announcing_compilation:
            return
        buffer = self.new_buffer(0, 1)
        weights, seeds = buffer.observations.new_empty(0, self.agent.network.weight_count), buffer.lengths.new_empty(0)
        with self.backend.announcing_compilation(on_compile):
            self.backend.collector.play(Request(weights, seeds, seeds, 0), buffer)
            self.backend.cross_entropy(weights, buffer, elite=buffer.lengths > 0)


def make_plan(
    config: Config,
    env: OwnEnv | None = None,
    module: OwnModule | None = None,
    team: Team | None = None,
    *,
    in_sweep: bool = False,
) -> Plan:
    team = team or Team()
    if module is not None and config.hidden:
        raise InputError("`module` takes the place of `hidden`. Leave one out.")
    module = module_for(module, config.seed or 0)
    task = find_task(config, env)
    choice = choose_backend(config, task, has_module=module is not None)
    if (first_device := team.from_first(choice.device.type)) != choice.device.type:
        raise InputError(f"Rank 0 is on {first_device}, and rank {team.rank} on {choice.device}. Name one --device.")
    # A sweep fills the card with runs, not with a large batch. Ranks with unlike cards must agree on the batch.
    fills_gpu = choice.device.type != "cpu" and not in_sweep and not config.episodes
    to_fill = team.from_first(multiprocessors(choice.device)) if fills_gpu else 0
    preset = preset_for(config.preset, task.library_id, choice.name, to_fill)
    method, grouping_note = _with_groups(config.method(preset), config, task)
    agent = Agent.of(
        task.observation_space, task.action_space, method.hidden if module is None else module, method.noise
    )
    space_to_data(task.observation_space)  # refuses one that could not be saved
    method = replace(method, normalize=method.normalize and not agent.features.indexed)
    if min(method.episodes // (method.group_size or 1), method.eval_episodes) < team.size:
        raise InputError(f"{team.size} ranks need an episode or a group each. Raise --episodes and --eval-episodes.")
    backend = build_backend(choice, config, task, agent, method.episodes)
    room = first_room(backend, agent, math.ceil(method.episodes / team.size), method.final_episodes(solved=True))

    target = config.target_return
    if target is None and task.is_stock:
        target = task.reward_threshold if method.target_return is None else method.target_return
    notes = tuple(filter(None, (choice.note, task.note, grouping_note, backend.note)))
    profile = Profile(backend.device) if config.profile else None
    target = None if target == math.inf else target
    return Plan(
        config, method, task, agent, backend, team, target, env is not None, notes, profile, team.from_first(room)
    )


def _with_groups(method: Method, config: Config, task: Task) -> tuple[Method, str | None]:
    """A default group size or batch gives way to the other, if that was given."""
    size, episodes = method.group_size, method.episodes
    if size and not isinstance(task.played_by, Dynamics) and (obstacle := task.played_by.traits.why_no_replay):
        if config.group_size:
            raise InputError(f"--group-size needs {task.name} to replay a seed, but {obstacle}. Use --group-size 0.")
        return replace(method, group_size=0), f"The whole batch is ranked together, since {obstacle}."
    if not size or episodes % size == 0:
        return method, None
    if config.group_size:
        return replace(method, episodes=math.ceil(episodes / size) * size), None
    divisors = [each for each in range(4, 4 * size) if episodes % each == 0]
    return replace(method, group_size=min(divisors, key=lambda each: abs(math.log(each / size)), default=0)), None
