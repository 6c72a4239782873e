"""Finds an environment's action masks, in any of the three usual places."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from fastcem.policy.heads import head_for
from fastcem.policy.masks import KEY, mask_in

MaskPlace: TypeAlias = Literal["method", "observation", "info"]
MaskReader: TypeAlias = Callable[[Any, Any], Any]  # from the latest observation and info
AnyEnv: TypeAlias = Env[Any, Any] | VectorEnv[Any, Any, Any]

_METHOD = "action_masks"


def find_masks(env: AnyEnv, observation: Any, info: Any) -> MaskPlace | None:
    """From what a reset gave."""
    if not head_for(env.single_action_space if isinstance(env, VectorEnv) else env.action_space, 1).choices:
        return None
    if _method_of(env):
        return "method"
    if mask_in(observation) is not None:
        return "observation"
    inner = env.unwrapped
    spec = inner.get_attr("spec")[0] if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) else inner.spec
    # Taxi offers a mask, but its task and its target count illegal moves.
    is_taxi = type(inner).__module__.startswith("gymnasium.envs.") or str(spec and spec.entry_point).startswith(
        "gymnasium."
    )
    return "info" if mask_in(info) is not None and not is_taxi else None


def mask_reader(place: MaskPlace, env: AnyEnv) -> MaskReader:
    if place == "method" and (method := _method_of(env)):
        return lambda observation, info: method()

    def read(observation: Any, info: Any) -> Any:
        if (mask := mask_in(observation if place == "observation" else info)) is None:
            raise ValueError(f"its first {place} has an {KEY!r}, and a later one has none")
        return mask

    return read


def _method_of(env: AnyEnv) -> Callable[[], Any] | None:
    if isinstance(env, Env):
        found = env.get_wrapper_attr(_METHOD) if env.has_wrapper_attr(_METHOD) else None
        return found if found is None or callable(found) else lambda: env.get_wrapper_attr(_METHOD)
    if isinstance(inner := env.unwrapped, SyncVectorEnv | AsyncVectorEnv) and all(
        inner.call("has_wrapper_attr", _METHOD)
    ):
        return lambda: inner.call(_METHOD)
    return getattr(env, _METHOD, getattr(inner, _METHOD, None))
