"""From an id, a factory or a vector environment to a task."""

import importlib
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium
from gymnasium import Env
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import DependencyNotInstalled, DeprecatedEnv, UnregisteredEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from fastcem.config import DEFAULT_ENV_ID, Config
from fastcem.envs.built_in import CLASSIC, GRIDS
from fastcem.envs.custom import EnvMaker
from fastcem.envs.dynamics import Dynamics
from fastcem.envs.grid import grid_dynamics
from fastcem.envs.sources import PlainSource, PoolSource, VectorSource
from fastcem.envs.task import DEFAULT_TIME_LIMIT, Task
from fastcem.errors import InputError, describe

OwnEnv: TypeAlias = Callable[[], Env[Any, Any]] | VectorEnv[Any, Any, Any]

_LIMIT = "_max_episode_steps"  # of the TimeLimit wrapper
_RUNNING_STATISTICS = {
    "obs_rms": (
        "NormalizeObservation and any clipping after it",
        "since a saved policy would not work without them. fastcem scales observations itself, inside the policy",
    ),
    "return_rms": (
        "NormalizeReward and any clipping after it",
        "since returns would have no fixed unit. A ranking needs no scaling",
    ),
}
# Packages that register their ids only when imported, by how those begin. EnvPool has other tasks of the same names.
_PACKAGES = {
    "minigrid": ("MiniGrid-", "BabyAI-"),
    "ale_py": ("ALE/",),
    "gymnasium_robotics": ("Fetch", "Hand", "Adroit", "PointMaze", "AntMaze", "FrankaKitchen"),
    "highway_env": ("highway", "merge", "roundabout", "parking", "intersection", "racetrack", "two-way", "u-turn"),
}


def find_task(config: Config, env: OwnEnv | None = None) -> Task:
    task = _named_task(config) if env is None else _own_task(config, env)
    played_by = task.played_by
    return replace(
        task,
        is_masked=played_by.is_masked if isinstance(played_by, Dynamics) else bool(played_by.traits.masks),
    )


def _named_task(config: Config) -> Task:
    env_id = config.env_id or DEFAULT_ENV_ID
    if config.backend == "envpool":
        return _pool_task(env_id, config)
    try:
        return _registered_task(env_id, config)
    except DeprecatedEnv as error:
        raise InputError(f"--env-id {env_id!r} is retired. {error}") from error
    except (UnregisteredEnv, DependencyNotInstalled) as error:
        if config.backend in (None, "auto") and _envpool_has(env_id):
            return replace(_pool_task(env_id, config), note=f"Gymnasium cannot make {env_id}, so EnvPool plays it.")
        if isinstance(error, DependencyNotInstalled):
            mend = "EnvPool may have it too: pip install envpool"
            raise InputError(f"--env-id {env_id!r} needs another package: {error}\n{mend}") from error
        raise InputError(
            f"--env-id {env_id!r} is not a known environment. {error} Name one of your own as module:Id. "
            "`fastcem envs` lists the built-in ones."
        ) from error


def find_spec_of(env_id: str) -> EnvSpec:
    """As `gymnasium.make` reads an id. A module may also lie in the working folder."""
    module, _, name = env_id.rpartition(":")
    for package, beginnings in _PACKAGES.items():
        if name.startswith(beginnings) and name not in gymnasium.registry and find_spec(package):
            importlib.import_module(package)
    if module:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            importlib.import_module(module.removesuffix(".py"))
        except Exception as error:
            raise InputError(f"--env-id {env_id!r}: importing {module!r} raised {describe(error)}") from error
    try:
        namespace, base, version = registration.parse_env_id(name.strip())
    except gymnasium.error.Error as error:
        raise InputError(f"--env-id {env_id!r} is not an id such as CartPole-v1 or module:Id.") from error
    if version is None:
        version = registration.find_highest_version(namespace, base)
    return gymnasium.spec(registration.get_env_id(namespace, base, version))


def _registered_task(env_id: str, config: Config) -> Task:
    spec = find_spec_of(env_id)
    options = _changed_options(spec, config.options)
    if options.get("render_mode") == "rgb_array":  # it draws nothing until it is asked to
        options = {name: value for name, value in options.items() if name != "render_mode"}
    if isinstance(spec.entry_point, str) and not spec.entry_point.startswith("gymnasium."):
        # So that a worker gets the class as it is now, and does not import it anew.
        spec = replace(spec, entry_point=_made(env_id, partial(registration.load_env_creator, spec.entry_point)))
    stated_limit = config.max_episode_steps or spec.max_episode_steps
    limit = stated_limit or DEFAULT_TIME_LIMIT
    make = partial(gymnasium.make, spec, max_episode_steps=stated_limit, disable_env_checker=True, **options)
    played_by: Any = (
        None if config.backend == "gymnasium" or spec.additional_wrappers else _dynamics(spec, options, make)
    )
    if played_by:
        spaces = played_by.observation_space, played_by.action_space
    elif spec.vector_entry_point and not spec.additional_wrappers and not (config.group_size and spec.entry_point):
        own_limit: dict[str, Any] = (
            {"max_episode_steps": limit} if spec.max_episode_steps else {}
        )  # else it may take none
        played_by = VectorSource(partial(gymnasium.make_vec, spec, **own_limit, **options))
        with closing(_made(env_id, partial(played_by.envs, 1), options)) as envs:
            _refuse_running_statistics(envs)
            spaces = envs.single_observation_space, envs.single_action_space
    else:
        with closing(_made(env_id, make, options)) as env:
            _refuse_running_statistics(env)
            played_by, spaces = (
                PlainSource(make, limit, config.num_envs != 1),
                (env.observation_space, env.action_space),
            )
    name = f"{env_id.rpartition(':')[0]}:{spec.id}".lstrip(":")
    task = Task(name, *spaces, limit, played_by, is_cut=not stated_limit)
    return _with_registration(task, spec, changed=bool(options))


def _dynamics(spec: EnvSpec, options: dict[str, Any], make: Callable[[], Env[Any, Any]]) -> Dynamics | None:
    if spec.entry_point in GRIDS:
        grid = _made(spec.id, make, options).unwrapped
        if options and getattr(grid, "P", None) != getattr(make().unwrapped, "P", None):
            raise InputError("These --env-kwargs draw a new map each time. Give one map as `desc`.")
        return grid_dynamics(grid)
    if isinstance(spec.entry_point, EnvMaker):
        return spec.entry_point.with_options(spec.kwargs | options)
    if options or spec.kwargs or not isinstance(spec.entry_point, str) or spec.entry_point not in CLASSIC:
        return None
    dynamics: Dynamics = pkgutil.resolve_name(f"fastcem.envs.{CLASSIC[spec.entry_point]}")
    return dynamics


def _changed_options(spec: EnvSpec, options: dict[str, Any]) -> dict[str, Any]:
    """Without those that only repeat the registered value or the default."""
    if isinstance(spec.entry_point, EnvMaker):
        given = {name: value for name, value in options.items() if name != "render_mode"}
        return {} if spec.entry_point.with_options(given) is spec.entry_point.dynamics else given
    if not options or not isinstance(spec.entry_point, str) or not spec.entry_point.startswith("gymnasium."):
        return options
    parameters = inspect.signature(registration.load_env_creator(spec.entry_point)).parameters
    usual = {name: parameter.default for name, parameter in parameters.items()} | spec.kwargs
    for name, value in options.items():
        if isinstance(usual.get(name), bool) and isinstance(value, str):  # "false" would count as true
            raise InputError(f"In --env-kwargs, {name} must be true or false without quotes, not {value!r}.")
    return {name: value for name, value in options.items() if name not in usual or usual[name] != value}


def _own_task(config: Config, env: OwnEnv) -> Task:
    if config.env_id or config.options or config.backend not in (None, "auto", "gymnasium"):
        raise InputError("An `env` is played by the gymnasium back end. Leave out env_id, env_kwargs and backend.")
    if isinstance(env, VectorEnv):
        _refuse_running_statistics(env)
        spec, spaces = env.spec, (env.single_observation_space, env.single_action_space)
        own_limit = spec.kwargs.get("max_episode_steps", spec.max_episode_steps) if spec else None
        if isinstance(inner := env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            spec, has_limit = inner.get_attr("spec")[0], all(inner.call("has_wrapper_attr", _LIMIT))
            own_limit = max(inner.get_attr(_LIMIT)) if has_limit else None
        wrapped, kind = env is not env.unwrapped, type(env.unwrapped).__name__
    elif callable(env):
        with closing(_plain_env(env)) as made:
            _refuse_running_statistics(made)
            spec, spaces, kind = made.spec, (made.observation_space, made.action_space), type(made.unwrapped).__name__
            has_limit = made.has_wrapper_attr(_LIMIT)
            own_limit, wrapped = made.get_wrapper_attr(_LIMIT) if has_limit else None, False
        with closing(_plain_env(env)) as other:
            if made.unwrapped is other.unwrapped:
                raise InputError("The `env` factory must make a new environment at each call, as in lambda: MyEnv().")
    else:
        raise InputError("`env` must be a VectorEnv, or a function that makes an environment, as in lambda: MyEnv().")
    limit = config.max_episode_steps or own_limit or DEFAULT_TIME_LIMIT
    if own_limit and limit > own_limit:
        raise InputError(
            f"The `env` ends its episodes after {own_limit:,} steps. Give it the longer limit as you make it."
        )
    known = gymnasium.registry.get(spec.id) if spec else None
    played_by = (
        VectorSource(env)
        if isinstance(env, VectorEnv)
        else PlainSource(env, limit, config.num_envs != 1, {known.id: known} if known else {})
    )
    task = Task(
        spec.id if spec else kind, *spaces, limit, played_by, is_cut=not (config.max_episode_steps or own_limit)
    )
    if not (spec and known) or wrapped or spec.additional_wrappers:
        return task
    ignored = ("num_envs", "vectorization_mode", "vector_kwargs", "max_episode_steps", "render_mode")
    options = _changed_options(known, {name: value for name, value in spec.kwargs.items() if name not in ignored})
    return _with_registration(task, known, changed=bool(options) or own_limit != known.max_episode_steps)


def _plain_env(factory: Callable[[], Any]) -> Env[Any, Any]:
    if isinstance(env := _made("The `env` factory's environment", factory), Env):
        return env
    is_old = any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__)
    mend = "It has the old `gym` API: derive it from gymnasium.Env" if is_old else "Pass a VectorEnv itself"
    raise InputError(f"The `env` factory must return a gymnasium.Env, not {env!r}. {mend}.")


def _refuse_running_statistics(env: Any) -> None:
    """Each copy would keep statistics of its own, and a saved policy would have none of them."""
    while env is not None:
        for statistics, (wrapper, reason) in _RUNNING_STATISTICS.items():
            inside = isinstance(env, SyncVectorEnv | AsyncVectorEnv) and any(env.call("has_wrapper_attr", statistics))
            updates = any(env.get_attr("update_running_mean")) if inside else getattr(env, "update_running_mean", True)
            if (inside or statistics in vars(env)) and updates:
                raise InputError(f"The environment keeps running statistics. Leave out {wrapper}, {reason}.")
        env = env.env if env is not env.unwrapped else None


def _with_registration(task: Task, spec: EnvSpec, *, changed: bool) -> Task:
    return replace(
        task,
        library_id=spec.id if isinstance(spec.entry_point, str) and spec.entry_point.startswith("gymnasium.") else None,
        is_stock=not changed and task.time_limit == (spec.max_episode_steps or DEFAULT_TIME_LIMIT),
        reward_threshold=spec.reward_threshold,
    )


def _envpool_has(env_id: str) -> bool:
    return bool(find_spec("envpool")) and env_id in importlib.import_module("envpool").list_all_envs()


def _pool_task(env_id: str, config: Config) -> Task:
    if not find_spec("envpool"):
        raise InputError("--backend envpool needs the envpool extra. Add it with: pip install envpool")
    if not _envpool_has(env_id):
        raise InputError(f"EnvPool has no {env_id!r}. See envpool.list_all_envs(), or use --backend gymnasium.")
    if taken := {"num_envs", "batch_size", "num_threads", "seed", "env_seed"} & set(config.options):
        raise InputError(f"fastcem sets EnvPool's {min(taken)} itself. Use --num-envs, --threads and --seed.")
    import envpool

    spec = _made(env_id, partial(envpool.make_spec, env_id, **config.options), config.options)
    own_limit = spec.config.max_episode_steps if spec.config.max_episode_steps < 2**31 - 1 else None
    limit = config.max_episode_steps or own_limit or DEFAULT_TIME_LIMIT
    source = PoolSource(partial(envpool.make_gymnasium, env_id, max_episode_steps=limit, **config.options))
    is_stock = not config.options and limit == (own_limit or DEFAULT_TIME_LIMIT)
    warnings.filterwarnings("ignore", ".*precision lowered by casting to float32")  # of EnvPool's own spaces
    spaces = spec.gymnasium_observation_space, spec.gymnasium_action_space
    return Task(
        env_id,
        *spaces,
        limit,
        source,
        env_id,
        is_stock,
        spec.reward_threshold,
        is_cut=not (config.max_episode_steps or own_limit),
    )


def _made(name: str, make: Callable[[], Any], options: dict[str, Any] | None = None) -> Any:
    try:
        return make()
    except (DependencyNotInstalled, InputError):
        raise
    except Exception as error:
        cause = describe(error).split(" was raised from the environment creator")[0]
        raise InputError(f"{name} could not be made{' with these --env-kwargs' if options else ''}: {cause}") from error
