"""Opens what was saved in format 1, which left part of the method to the presets of its day."""

import math
from dataclasses import replace
from typing import Any

from fastcem.presets import Method

# These must never change, so each field is spelled out.
_USUAL = Method(
    episodes=128,
    percentile=70.0,
    group_size=8,
    gamma=1.0,
    hidden=(128,),
    learning_rate=0.01,
    noise=0.5,
    normalize=True,
    eval_episodes=128,
    widest_range=1e6,
)
_CARTPOLE: dict[str, Any] = {"episodes": 32, "group_size": 0, "normalize": False}
_CHANGES: dict[str | None, dict[str, Any]] = {
    "CartPole-v0": _CARTPOLE,
    "CartPole-v1": _CARTPOLE,
    "Acrobot-v1": dict(episodes=512, target_return=-80, proof_episodes=1024),
    "MountainCar-v0": dict(episodes=512, learning_rate=0.02, target_return=-105, proof_episodes=1024),
    "MountainCarContinuous-v0": dict(
        episodes=256, learning_rate=0.003, noise=0.2, always_sticky=True, target_return=95, proof_episodes=2048
    ),
    "Pendulum-v1": dict(
        episodes=512, learning_rate=0.02, hidden=(32, 32), noise=1, target_return=-160, proof_episodes=4096
    ),
    "FrozenLake-v1": dict(episodes=1024, target_return=0.72, proof_episodes=131072),
    "FrozenLake8x8-v1": dict(episodes=2048, target_return=0.86, proof_episodes=8192),
    "Taxi-v4": dict(
        episodes=8192, group_size=32, percentile=90, learning_rate=0.005, target_return=7.8, proof_episodes=16384
    ),
    "CliffWalking-v1": dict(episodes=4096, group_size=0, percentile=98, target_return=-13),
    "LunarLander-v3": dict(episodes=256, group_size=0, proof_episodes=1024),
}
_ADAM = ("weights", "mean", "square", "mean_mass", "square_mass")
_EVAL_HISTORY = ("eval_steps", "best_return", "scheduled_steps", "evaluated_at")


def preset(name: str | None, library_id: str | None) -> Method:
    method = replace(_USUAL, **_CHANGES.get(library_id, {}))
    if name != "tutorial":
        return method
    target = math.nextafter(180, math.inf) if _CHANGES.get(library_id) is _CARTPOLE else method.target_return
    return replace(
        _USUAL, episodes=16, group_size=0, normalize=False, target_return=target, stop_on="batch", keep_worst=True
    )


def migrated(contents: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint with format 2's names. It has no `method`, which `preset` gives once the task is known."""
    tensors = {name: f"adam.{name}" for name in _ADAM}
    counts = {name: f"eval_history.{name}" for name in _EVAL_HISTORY} | {"hopeful_gap": "eval_history.backoff"}
    return contents | {
        "state_sizes": {
            tensors.get(name, name.replace("observation_", "normalization.")): size
            for name, size in contents["state_sizes"].items()
        },
        "counts": {counts.get(name, f"progress.{name}"): value for name, value in contents["counts"].items()}
        | {"progress.measured_batches": contents["iterations"], "progress.episodes": contents["settings"]["episodes"]},
    }
