"""The settings of a run. One dataclass gives the flags, their help, the checks and `config.json`."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, TypeVar, get_args

from tyro.conf import FlagConversionOff, arg

from fastcem.errors import InputError
from fastcem.presets import Method, PresetName, StopOn

BackendName = Literal["auto", "fused", "torch", "gymnasium", "envpool"]

# A setting that may be left to the preset, the environment, the machine or a resumed run. Its help names the default.
Value = TypeVar("Value")
IfGiven = Annotated[Value | None, arg(help_behavior_hint="")]
Folder = Annotated[Path | str | None, arg(metavar="DIR", help_behavior_hint="")]

DEFAULT_ENV_ID = "CartPole-v1"
DEFAULT_MAX_ITERATIONS = 1000
MAX_LEARNING_RATE = 1000
BUDGETS = ("max_iterations", "total_timesteps", "max_seconds")
OF_THE_PROCESS = ("device", "threads", "num_envs", "run_dir", "resume", "profile", "quiet")

_WHOLE_NUMBERS = {
    "episodes": (1, 2**31 - 1),
    "group_size": (0, 2**31 - 1),
    "seed": (0, 2**63 - 1),
    "seeds": (1, 10**6),
    "num_envs": (1, 2**31 - 1),
    "threads": (1, 1024),
    "eval_every": (1, 2**63 - 1),
    "eval_episodes": (100, 2**31 - 1),
    "max_iterations": (1, 2**63 - 1),
    "total_timesteps": (1, 2**63 - 1),
    "max_episode_steps": (1, 2**31 - 1),
}
_REAL_NUMBERS: dict[str, tuple[Callable[[float], bool], str]] = {
    "percentile": (lambda x: 0 <= x <= 100, "a number from 0 to 100"),
    "gamma": (lambda x: 0 < x <= 1, "above 0 and at most 1"),
    "learning_rate": (lambda x: 0 < x <= MAX_LEARNING_RATE, f"above 0 and at most {MAX_LEARNING_RATE}"),
    "noise": (lambda x: 0.001 <= x <= 1000, "a number from 0.001 to 1000"),
    "target_return": (lambda x: x > -math.inf, "a number, or inf to never stop"),
    "max_seconds": (lambda x: 0 < x < math.inf, "a finite number above 0"),
}
_CHOICES = {"backend": get_args(BackendName), "preset": get_args(PresetName), "stop_on": get_args(StopOn)}


@dataclass(frozen=True, kw_only=True)
class Config:
    """Train a policy with the cross-entropy method. `fastcem envs` shows each environment's preset."""

    env_id: IfGiven[str] = None
    """Gymnasium id, or module:Id to import a module first. (default: CartPole-v1)"""
    env_kwargs: Annotated[Any, arg(constructor=str | None, metavar="JSON", help_behavior_hint="")] = None
    """Options for the environment, as in '{"is_slippery": false}'."""
    device: IfGiven[str] = None
    """cpu, cuda, cuda:N, mps, or auto for a GPU if there is one. (default: cpu)"""
    backend: IfGiven[BackendName] = None
    """What plays the episodes. auto takes the fastest that plays the very same task. (default: auto)"""
    preset: IfGiven[PresetName] = None
    """Values for the settings that are not given. tutorial also has the tutorial's filter and output."""

    episodes: IfGiven[int] = None
    """Episodes in a batch. (default: the preset's: 32 for CartPole, 128 if it has none, more on a GPU)"""
    percentile: IfGiven[float] = None
    """Episodes whose return reaches this percentile of their group are the elites. (default: the preset's, or 70)"""
    group_size: IfGiven[int] = None
    """Episodes that share a start and the environment's luck, ranked apart; 0 for no groups. (default: the preset's)"""
    gamma: IfGiven[float] = None
    """Discount of the score that is ranked. Reported returns are never discounted. (default: the preset's, or 1)"""
    hidden: Annotated[Sequence[int] | None, arg(metavar="INT [INT ...]", help_behavior_hint="")] = None
    """Width of each hidden layer, as in --hidden 64 64. (default: the preset's, or 128)"""
    learning_rate: IfGiven[float] = None
    """Adam's step size. (default: the preset's, or 0.01)"""
    noise: IfGiven[float] = None
    """Standard deviation of continuous actions, in half ranges. (default: the preset's, or 0.5)"""
    normalize: FlagConversionOff[IfGiven[bool]] = None
    """Whether to scale observations by their running mean and spread. (default: the preset's, or True)"""
    seed: IfGiven[int] = None
    """Equal seeds give equal runs. (default: 0)"""

    target_return: IfGiven[float] = None
    """Stop at this return; inf never stops. (default: the preset's, else the environment's threshold)"""
    stop_on: IfGiven[StopOn] = None
    """What must reach the target: an evaluation, or a batch's mean. (default: eval)"""
    eval_every: IfGiven[int] = None
    """Iterations between evaluations. (default: when it looks solved, and for under a tenth of the steps)"""
    eval_episodes: IfGiven[int] = None
    """Greedy episodes in an evaluation, at least 100. (default: the preset's, or 128)"""

    max_iterations: IfGiven[int] = None
    """Budget in iterations. (default: 1000 if no other budget is given)"""
    total_timesteps: IfGiven[int] = None
    """Budget in environment steps. The batch that passes it is finished."""
    max_seconds: IfGiven[float] = None
    """Budget in seconds of training. The batch that passes it is finished."""
    max_episode_steps: IfGiven[int] = None
    """Time limit of an episode. Changing it drops the default target. (default: the environment's own end)"""

    num_envs: IfGiven[int] = None
    """Most copies of the environment to step at once; a setting of speed. (default: by back end)"""
    threads: IfGiven[int] = None
    """CPU threads, or processes for a Gymnasium environment; a setting of speed. (default: one for each core)"""
    run_dir: Folder = None
    """Folder for the logs and the policy. (default: a new one under runs/)"""
    resume: Folder = None
    """Go on with the run in this folder, with its saved settings."""
    profile: bool = False
    """Report time by phase, idle lanes and peak memory, and write a torch.profiler trace."""
    quiet: bool = False
    """Print nothing but errors."""

    def __post_init__(self) -> None:
        for field in fields(Config):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, checked(field.name, value))
        if self.group_size == 1:
            raise InputError("--group-size must be 2 or more, since one episode cannot be ranked, or 0 for no groups.")
        if self.group_size and self.episodes and self.episodes % self.group_size:
            raise InputError(f"--group-size {self.group_size} must divide --episodes {self.episodes}.")
        if "max_episode_steps" in self.options:  # which `gymnasium.make` takes among them
            options = dict(self.options)
            limit = checked("max_episode_steps", options.pop("max_episode_steps"))
            if self.max_episode_steps not in (None, limit):
                raise InputError("--env-kwargs and --max-episode-steps give different time limits. Keep the second.")
            object.__setattr__(self, "max_episode_steps", limit)
            object.__setattr__(self, "env_kwargs", options)

    @property
    def options(self) -> dict[str, Any]:
        return self.env_kwargs or {}

    def method(self, preset: Method) -> Method:
        """The preset, overridden by the settings that are given."""
        given: dict[str, Any] = {field.name: getattr(self, field.name, None) for field in fields(Method)}
        return replace(preset, **{name: x for name, x in given.items() if x is not None})

    @property
    def iteration_budget(self) -> int | None:
        has_budget = self.max_iterations or self.total_timesteps or self.max_seconds
        return self.max_iterations if has_budget else DEFAULT_MAX_ITERATIONS


def refuse_fraction(percentile: float | None) -> None:
    """For new runs only, since a saved one with such a percentile must still open."""
    if percentile and percentile <= 1:
        raise InputError(
            f"--percentile counts from 0 to 100, so {percentile:g} would make nearly every episode elite. "
            f"Did you mean {100 * percentile:g}?"
        )


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def checked(name: str, value: Any) -> Any:
    """The value as a plain Python one, since NumPy's numbers cannot be saved."""

    def refuse(requirement: str) -> NoReturn:
        raise InputError(f"{flag(name)} must be {requirement}, not {value!r}.")

    if name in _WHOLE_NUMBERS:
        low, high = _WHOLE_NUMBERS[name]
        if not _is_whole(value) or value < low:
            refuse(f"a whole number, {low} or more")
        return int(value) if value <= high else refuse(f"at most {high}")
    if name == "target_return" and value == "inf":  # as config.json has it
        return math.inf
    if name in _REAL_NUMBERS:
        accepts, requirement = _REAL_NUMBERS[name]
        return float(value) if _is_number(value) and accepts(value) else refuse(requirement)
    if name in _CHOICES:
        return value if value in _CHOICES[name] else refuse(f"one of {', '.join(_CHOICES[name])}")
    match name:
        case "hidden":
            widths = tuple(value) if hasattr(value, "__iter__") else (value,)
            if not widths or not all(_is_whole(width) and 0 < width < 2**31 for width in widths):
                refuse("one or more whole numbers above 0")
            return tuple(int(width) for width in widths)
        case "device":
            known = re.fullmatch(r"cpu|mps|auto|cuda(:(0|[1-9][0-9]?))?", str(value))
            return str(value) if known else refuse("cpu, cuda, cuda:N, mps or auto")
        case "run_dir" | "resume":
            is_path = isinstance(value, str | PathLike) and str(value) and "\0" not in str(value)
            return Path(value) if is_path else refuse("the path of a folder")
        case "quiet" | "profile" | "normalize":
            return bool(value) if value in (True, False) else refuse("True or False")
        case "env_id":
            return value.strip() if isinstance(value, str) and value.strip() else refuse("a Gymnasium id")
        case "env_kwargs":
            try:
                options = json.loads(value if isinstance(value, str) else json.dumps(value))
                json.dumps(options, allow_nan=False)
            except (TypeError, ValueError):
                options = None
            wanted = """a JSON object such as '{"is_slippery": false}', with its double quotes kept from the shell"""
            return options if isinstance(options, dict) else refuse(wanted)
    return value


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_whole(value: Any) -> bool:
    return _is_number(value) and (isinstance(value, Integral) or float(value).is_integer())
