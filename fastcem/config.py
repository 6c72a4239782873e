"""The settings of a run. One dataclass gives the flags, their help, the checks and `config.json`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from tyro.conf import FlagConversionOff, arg

from fastcem import checks
from fastcem.checks import one_of, real, truth, whole
from fastcem.config_file import read_settings
from fastcem.errors import InputError
from fastcem.presets import Method, PresetName, StopOn

BackendName = Literal["auto", "fused", "torch", "gymnasium", "envpool"]

RankName = Literal["auto", "episodes", "steps"]

# A setting that may be left to the preset, the environment, the machine or a resumed run. Its help names the default.
Value = TypeVar("Value")
IfGiven = Annotated[Value | None, arg(help_behavior_hint="")]
Folder = Annotated[Path | str | None, arg(metavar="DIR", help_behavior_hint="")]

DEFAULT_ENV_ID = "CartPole-v1"
DEFAULT_MAX_ITERATIONS = 1000
_INT64 = 2**63 - 1


class Scope(Enum):
    """What a setting decides. Only those of LEARNING cannot change when a run resumes."""

    LEARNING = auto()
    STOPPING = auto()
    BUDGET = auto()
    BACKEND = auto()
    MACHINE = auto()
    OUTPUT = auto()  # and these are not saved


def setting(check: checks.Check, scope: Scope = Scope.LEARNING, default: Any = None) -> Any:
    return field(default=default, metadata={"check": check, "scope": scope})


@dataclass(frozen=True, kw_only=True)
class Config:
    """Train a policy with the cross-entropy method. `fastcem envs` shows the flags that each preset sets."""

    env_id: IfGiven[str] = setting(checks.env_id)
    """Gymnasium id, or module:Id to import a module first. (default: CartPole-v1)"""
    env_kwargs: Annotated[Any, arg(constructor=str | None, metavar="JSON", help_behavior_hint="")] = setting(
        checks.json_object
    )
    """Options for the environment, as in '{"is_slippery": false}'."""
    device: IfGiven[str] = setting(checks.device, Scope.MACHINE)
    """cpu, cuda, cuda:N, mps, or auto for a GPU if there is one. (default: cpu)"""
    backend: IfGiven[BackendName] = setting(one_of(BackendName), Scope.BACKEND)
    """What plays the episodes. auto takes the fastest that plays the very same task. (default: auto)"""
    preset: IfGiven[PresetName] = setting(one_of(PresetName))
    """Values for the settings that are not given. tutorial is the tutorial's method, and tabular learns a table."""
    config: Annotated[Path | str | None, arg(metavar="FILE", help_behavior_hint="")] = setting(
        checks.path, Scope.OUTPUT
    )
    """Settings from a TOML file or a run's config.json. Flags override them."""
    init_from: Folder = setting(lambda value: str(checks.path(value)))
    """Start from the policy of the run in this folder, with its environment and method unless others are given."""

    rank: IfGiven[RankName] = setting(one_of(RankName))
    """What the percentile is taken of: each episode's return, or each step's advantage. (default: auto)"""
    episodes: IfGiven[int] = setting(whole(1))
    """Episodes in a batch. (default: the preset's: 32 for CartPole, more on a GPU; for steps, sized as it goes)"""
    percentile: IfGiven[float] = setting(real(lambda x: 0 <= x <= 100, "a number from 0 to 100"))
    """The elites reach this percentile of their group. (default: the preset's, or 70; for steps, 50)"""
    group_size: IfGiven[int] = setting(whole(0))
    """Episodes that share a start and the environment's luck, ranked apart; 0 for no groups. (default: the preset's)"""
    keep_elites: IfGiven[int] = setting(whole(0))
    """So many of the best episodes of earlier batches compete in each new one. (default: 0)"""
    updates: IfGiven[int] = setting(whole(1, 10**6))
    """Adam steps on each batch. (default: 1; for steps, four passes in minibatches)"""
    gamma: IfGiven[float] = setting(real(lambda x: 0 < x <= 1, "above 0 and at most 1"))
    """Discount of what is ranked. Reported returns are never discounted. (default: 1; for steps, by their number)"""
    hidden: Annotated[Sequence[int] | None, arg(metavar="INT [INT ...]", help_behavior_hint="")] = setting(
        checks.widths
    )
    """Hidden layers' widths, as in 64 64, or 0 for none. (default: the preset's, or 128; for steps, 64 64)"""
    learning_rate: IfGiven[float] = setting(real(lambda x: 0 < x <= 1000, "above 0 and at most 1000"))
    """Adam's step size. (default: the preset's, or 0.01; for steps, 0.002)"""
    noise: IfGiven[float] = setting(real(lambda x: 0.001 <= x <= 1000, "a number from 0.001 to 1000"))
    """Standard deviation of continuous actions, as a share of half their range. (default: 0.5; for steps, learned)"""
    normalize: FlagConversionOff[IfGiven[bool]] = setting(truth)
    """Whether to scale observations by their running mean and spread. (default: the preset's, or True)"""
    seed: IfGiven[int] = setting(whole(0, _INT64))
    """Equal seeds give equal runs. (default: 0)"""

    target_return: IfGiven[float] = setting(
        real(lambda x: x > -math.inf, "a number, or inf to never stop"), Scope.STOPPING
    )
    """Stop at this return; inf never stops. (default: the preset's, else the environment's threshold)"""
    stop_on: IfGiven[StopOn] = setting(one_of(StopOn), Scope.STOPPING)
    """What must reach the target: an evaluation, or a batch's mean. (default: eval)"""
    eval_every: IfGiven[int] = setting(whole(1, _INT64), Scope.STOPPING)
    """Iterations between evaluations. (default: when it looks solved, and for under a tenth of the steps)"""
    eval_episodes: IfGiven[int] = setting(whole(100))
    """Greedy episodes in an evaluation, at least 100. (default: the preset's, or 128)"""

    max_iterations: IfGiven[int] = setting(whole(1, _INT64), Scope.BUDGET)
    """Budget in iterations. (default: 1000 if no other budget is given)"""
    total_timesteps: IfGiven[int] = setting(whole(1, _INT64), Scope.BUDGET)
    """Budget in environment steps. The batch that passes it is finished."""
    max_seconds: IfGiven[float] = setting(real(lambda x: 0 < x < math.inf, "a finite number above 0"), Scope.BUDGET)
    """Budget in seconds of training. The batch that passes it is finished."""
    max_episode_steps: IfGiven[int] = setting(whole(1))
    """Time limit of an episode. Changing it drops the default target. (default: the environment's own end)"""

    num_envs: IfGiven[int] = setting(whole(1), Scope.MACHINE)
    """Most copies of the environment to step at once; a setting of speed. (default: by back end)"""
    threads: IfGiven[int] = setting(whole(1, 1024), Scope.MACHINE)
    """CPU threads, or processes for a Gymnasium environment; a setting of speed. (default: one for each core)"""
    run_dir: Folder = setting(checks.path, Scope.OUTPUT)
    """Folder for the logs and the policy. (default: a new one under runs/)"""
    resume: Folder = setting(checks.path, Scope.OUTPUT)
    """Go on with the run in this folder, with its saved settings."""
    profile: bool = setting(truth, Scope.OUTPUT, False)
    """Report time by phase, idle lanes and peak memory, and write a torch.profiler trace."""
    quiet: bool = setting(truth, Scope.OUTPUT, False)
    """Print nothing but errors."""

    def __post_init__(self) -> None:
        if self.config is not None:
            self._take_from(checked("config", self.config))
        for each in fields(Config):
            if (value := getattr(self, each.name)) is not None or each.default is not None:
                object.__setattr__(self, each.name, checked(each.name, value))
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

    def _take_from(self, path: Path) -> None:
        names = [each.name for each in fields(Config) if each.name != "config"]
        settings = read_settings(path, names, may_import=bool(self.env_id))
        budgets = names_in(Scope.BUDGET)  # any that is given replaces them all
        ignored = budgets if any(getattr(self, name) for name in budgets) else []
        for name, value in (settings | {"config": None}).items():
            if name == "config" or (
                getattr(self, name) is self.__dataclass_fields__[name].default and name not in ignored
            ):
                object.__setattr__(self, name, value)

    @property
    def options(self) -> dict[str, Any]:
        return self.env_kwargs or {}

    @property
    def saved(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in names_in(Scope.OUTPUT)}

    def method(self, preset: Method) -> Method:
        """The preset, overridden by the settings that are given."""
        given: dict[str, Any] = {each.name: getattr(self, each.name, None) for each in fields(Method)}
        given = {name: value for name, value in given.items() if value not in (None, "auto")}
        return replace(preset, **given, adaptive=tuple(name for name in preset.adaptive if name not in given))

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


def names_in(*scopes: Scope) -> list[str]:
    return [each.name for each in fields(Config) if each.metadata["scope"] in scopes]


def checked(name: str, value: Any, check: checks.Check | None = None) -> Any:
    """By `check`, or else as the setting of that name."""
    try:
        return (check or Config.__dataclass_fields__[name].metadata["check"])(value)
    except ValueError as requirement:
        raise InputError(f"{flag(name)} must be {requirement}, not {value!r}.") from None


SWEPT = [name for name in names_in(Scope.LEARNING, Scope.STOPPING, Scope.BUDGET, Scope.BACKEND) if name != "seed"]
