"""Settles the method: what is ranked, and which defaults give way to the settings that are given."""

import math
from dataclasses import replace

from gymnasium.spaces import Discrete

from fastcem.config import Config, flag
from fastcem.envs.dynamics import Dynamics
from fastcem.envs.task import Task
from fastcem.errors import InputError
from fastcem.presets import BY_ENVIRONMENT, Method, Rank


def choose_rank(config: Config, task: Task, *, has_own_selection: bool) -> tuple[Rank, str | None]:
    """Also why, if `auto` had a choice."""
    for_episodes = [flag(name) for name in ("group_size", "keep_elites") if getattr(config, name)]
    for_episodes += [f"--preset {config.preset}"] * (config.preset in ("tutorial", "tabular"))
    for_episodes += ["`select`"] * has_own_selection
    if config.rank == "steps" and for_episodes:
        raise InputError(f"{for_episodes[0]} is for ranking episodes. Leave it out, or leave out --rank steps.")
    if config.rank in ("episodes", "steps"):
        return config.rank, None
    if for_episodes or task.library_id in BY_ENVIRONMENT:
        return "episodes", None
    if isinstance(task.played_by, Dynamics):
        return "episodes", "--rank auto ranks whole episodes, since compiled steps cost less than learning from each."
    return (
        "steps",
        "--rank auto ranks each step, to learn from fewer of them. --rank episodes is the tutorial's method.",
    )


def resolve(
    config: Config, preset: Method, task: Task, ranks: int, *, has_own_selection: bool, has_module: bool
) -> tuple[Method, str | None]:
    """Also a note, if groups had to go."""
    method, is_indexed = config.method(preset), isinstance(task.observation_space, Discrete)
    if config.resume and method.has_own_selection != has_own_selection:
        raise InputError(f"The run was trained with{'' if method.has_own_selection else 'out'} `select`. Do the same.")
    method = replace(method, normalize=method.normalize and not is_indexed, has_own_selection=has_own_selection)
    if method.is_tabular:
        if not (is_indexed and isinstance(task.action_space, Discrete)):
            raise InputError(f"--preset tabular needs Discrete observations and actions, and {task.name} has others.")
        if method.hidden or has_module or method.keep_elites or method.updates > 1 or method.learning_rate > 1:
            raise InputError(
                "--preset tabular takes no --hidden, module, --keep-elites or --updates, and its --learning-rate is a "
                "share of the way, of at most 1."
            )
    if method.keep_elites and config.group_size:
        raise InputError("Kept elites belong to no group. Leave out --group-size or --keep-elites.")
    if (method.keep_elites or has_own_selection) and not config.group_size:
        method = replace(method, group_size=0)
    if "episodes" in method.adaptive:
        method = replace(method, episodes=max(method.episodes, ranks))
    method, note = _with_groups(method, config, task)
    if min(method.episodes // (method.group_size or 1), method.eval_episodes) < ranks:
        raise InputError(f"{ranks} ranks need an episode or a group each. Raise --episodes and --eval-episodes.")
    return method, note


def _with_groups(method: Method, config: Config, task: Task) -> tuple[Method, str | None]:
    """A default group size or batch gives way to the other, if that was given."""
    size, episodes = method.group_size, method.episodes
    if size and not isinstance(task.played_by, Dynamics) and (obstacle := task.played_by.traits.why_no_replay):
        if not config.group_size:
            return replace(method, group_size=0), f"The whole batch is ranked together, since {obstacle}."
        if not config.resume:
            raise InputError(f"--group-size needs {task.name} to replay a seed, but {obstacle}. Use --group-size 0.")
    if not size or episodes % size == 0:
        return method, None
    if config.group_size:
        return replace(method, episodes=math.ceil(episodes / size) * size), None
    divisors = [each for each in range(4, 4 * size) if episodes % each == 0]
    return replace(method, group_size=min(divisors, key=lambda each: abs(math.log(each / size)), default=0)), None
