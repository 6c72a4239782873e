"""Plays a few episodes of an environment before training, to find out how its copies may be used."""

import hashlib
import inspect
import random
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv

from fastcem.envs.masks import MaskPlace, find_masks, mask_reader
from fastcem.errors import InputError
from fastcem.policy.features import Features, item_of
from fastcem.policy.heads import Head, for_env, head_for
from fastcem.policy.masks import as_masks

_LEAST_STEPS, _MOST_STEPS = 25, 1000
_RESETS = 131  # between two plays: more than an evaluation has, and a prime, so that no shorter cycle comes round
_OLD_API = (
    "The environment has the old `gym` API: {}. Gymnasium's `reset(*, seed=None, options=None)` returns "
    "(observation, info), and its `step` returns (observation, reward, terminated, truncated, info). "
    "Change those, or wrap it in shimmy.GymV21CompatibilityV0."
)


@dataclass(frozen=True)
class Traits:
    why_no_replay: str | None = None  # why the same seed and actions may give another episode
    keeps_history: bool = False  # or cannot be told from one that does
    shares_simulator: bool = False  # so that a process can hold only one copy
    is_single: bool = False  # so that the machine can
    seed_bits: int = 31
    fingerprint: bytes | None = None  # of the episodes, if they repeat
    masks: MaskPlace | None = None
    adds_copies: bool = False  # whether each is made only when it is needed


def try_out(make: Callable[[], Env[Any, Any]], time_limit: int, *, may_make_two: bool) -> Traits:
    with _generators_kept(), closing(make()) as env:
        _require_gymnasium_api(env)
        traits = Traits(
            shares_simulator=not may_make_two, is_single=not may_make_two, seed_bits=_seed_bits(env), adds_copies=True
        )
        try:
            traits = replace(traits, masks=find_masks(env, *env.reset(seed=0)))
            return _traits_of(env, make, time_limit, traits)
        except InputError:
            raise
        except (Exception, SystemExit) as error:  # training will meet it too, and report it
            if "expected 5, got 4" in str(error):  # here, or in a wrapper
                raise InputError(_OLD_API.format("its `step` returns four values")) from error
            return replace(traits, why_no_replay=f"it raised {error!r} when tried")


def _traits_of(env: Env[Any, Any], make: Callable[[], Env[Any, Any]], time_limit: int, traits: Traits) -> Traits:
    first, draws = fingerprint(env, time_limit, masks := traits.masks), _global_draws()
    for seed in range(_RESETS):
        env.reset(seed=seed)
    if fingerprint(env, time_limit, masks) != first:
        cause = "its episodes differ with the same seed and actions (draw from `self.np_random`, and keep no history)"
        traits = replace(traits, why_no_replay=cause, keeps_history=True)
    else:
        _seed_generators()
        cause = "it draws from a global generator, not from `self.np_random`"
        traits = replace(traits, why_no_replay=None if draws == _global_draws() else cause, fingerprint=first)
    if traits.is_single:
        return traits

    try:
        other = make()
    except Exception:
        return replace(traits, shares_simulator=True, is_single=True)
    try:
        with closing(other):
            spoilt = fingerprint(env, time_limit, masks, beside=other) != first and not traits.keeps_history
        next(_steps(env, time_limit, masks, 0))  # closing the other may have closed their simulator
    except Exception:
        spoilt = True
    return replace(traits, shares_simulator=spoilt)


def fingerprint(
    env: Env[Any, Any], time_limit: int, masks: MaskPlace | None, beside: Env[Any, Any] | None = None
) -> bytes:
    """Of whole episodes with seeded, random actions. Another copy may take other steps in between."""
    _seed_generators()
    digest, others = hashlib.sha256(), _steps(beside, time_limit, masks, 1000) if beside else None
    for count, (seen, over) in enumerate(_steps(env, time_limit, masks, 0), 1):
        digest.update(seen)
        if others and count < _LEAST_STEPS:
            with _generators_kept():
                next(others)
        if (over and count >= _LEAST_STEPS) or count == _MOST_STEPS:
            break
    return digest.digest()


def _steps(env: Env[Any, Any], time_limit: int, masks: MaskPlace | None, seed: int) -> Iterator[tuple[bytes, bool]]:
    """What each step shows, and whether it ends an episode."""
    head, features, rng = head_for(env.action_space, 1), Features(env.observation_space), np.random.default_rng(seed)
    read_mask = mask_reader(masks, env) if masks else lambda observation, info: None
    while True:
        observation, info = env.reset(seed=(seed := seed + 1))
        for step in range(1, time_limit + 1):
            row, actions = features.of_one(observation), _random_actions(head, rng, read_mask(observation, info), 1)
            action = int(actions[0]) if isinstance(head.space, Discrete) else item_of(head.space, actions, 0)
            observation, reward, terminated, truncated, info = env.step(action)
            _require_one_number(reward)
            over = bool(terminated or truncated) or step == time_limit
            yield row.tobytes() + np.float64(reward).tobytes() + bytes(over), over
            if over:
                break


def _random_actions(head: Head, rng: np.random.Generator, masks: Any, count: int) -> Any:
    """Legal ones."""
    draws = 1 + rng.random((count, head.outputs))
    if masks is not None:
        draws[:, : sum(head.choices)] *= as_masks(masks, head.choices, count)
    *parts, reals = np.split(draws, np.cumsum(head.choices, dtype=int), 1)
    return for_env(head, np.column_stack([*(part.argmax(1) for part in parts), 2 * reals - 3]))


def try_out_vector(envs: VectorEnv[Any, Any, Any]) -> Traits:
    def first_episode() -> list[bytes]:
        _seed_generators()
        (observations, infos), rng, seen = envs.reset(seed=0), np.random.default_rng(0), []
        for _ in range(_MOST_STEPS):
            seen.append(features.of_batch(observations, envs.num_envs).tobytes())
            masks = mask_reader(traits.masks, envs)(observations, infos) if traits.masks else None
            observations, rewards, *ends, infos = envs.step(_random_actions(head, rng, masks, envs.num_envs))
            seen.append(np.asarray(rewards).tobytes())
            if np.any(ends):
                break
        return seen

    head, features = head_for(envs.single_action_space, 1), Features(envs.single_observation_space)
    traits = Traits("a vector environment takes no seed for each episode")
    with _generators_kept(), suppress(Exception):  # training will meet it too, and report it
        traits = replace(traits, masks=find_masks(envs, *envs.reset(seed=0)))
        first = first_episode()
        for seed in range(_RESETS):
            envs.reset(seed=seed)
        return replace(traits, keeps_history=first_episode() != first)
    return traits


def _require_gymnasium_api(env: Env[Any, Any]) -> None:
    parameters = inspect.signature(env.unwrapped.reset).parameters.values()
    if not any(each.name == "seed" or each.kind == each.VAR_KEYWORD for each in parameters):
        raise InputError(_OLD_API.format("its `reset` takes no seed"))
    try:  # below the wrappers, which would fail to unpack it
        start: Any = env.unwrapped.reset(seed=0)
    except (Exception, SystemExit):
        return
    if not (isinstance(start, tuple | list) and len(start) == 2 and isinstance(start[1], dict | None)):
        raise InputError(_OLD_API.format("its `reset` returns no (observation, info)"))


def _require_one_number(reward: Any) -> None:
    if np.size(reward) != 1:
        raise InputError(
            f"The environment's reward is {np.size(reward)} numbers, and episodes are ranked by one. "
            "Combine them, as with gymnasium.wrappers.TransformReward(env, sum)."
        )


def _seed_bits(env: Env[Any, Any]) -> int:
    """An environment that hands its seed to NumPy's old generator, or to C, refuses a wide one."""
    try:
        env.reset(seed=2**63 - 1)
    except Exception:
        return 31
    return 63


def _seed_generators() -> None:
    np.random.seed(0)
    random.seed(0)


def _global_draws() -> tuple[float, float]:
    return np.random.random(), random.random()


@contextmanager
def _generators_kept() -> Iterator[None]:
    numpys, pythons = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
