"""The settings of the method, and the named sets of them."""

import math
from dataclasses import dataclass, replace
from typing import Literal

PresetName = Literal["default", "tutorial"]
StopOn = Literal["eval", "batch"]

WIDEST_RANGE = 1e30  # of an action; wider bounds, such as the largest float32, mean "any number"


@dataclass(frozen=True)
class Method:
    """All that decides what is learned, with values for an unknown environment. `Config` overrides them.

    A run that was saved before a field existed gets its default, so that must be the earlier behaviour.
    """

    episodes: int = 128
    percentile: float = 70.0
    group_size: int = 8
    gamma: float = 1.0
    hidden: tuple[int, ...] = (128,)
    learning_rate: float = 0.01
    noise: float = 0.5
    normalize: bool = True
    always_sticky: bool = False  # whether actions tend to repeat even while returns differ
    target_return: float | None = None
    stop_on: StopOn = "eval"
    eval_episodes: int = 128
    # For a target close to the optimum: the size of a second evaluation, played when the first one comes near it.
    proof_episodes: int = 0
    # Whether an episode that ties with the worst of its group can be elite.
    keep_worst: bool = False
    widest_range: float = WIDEST_RANGE

    def final_episodes(self, *, solved: bool) -> int:
        return max(self.eval_episodes, self.proof_episodes * solved)


_CARTPOLE = Method(episodes=32, group_size=0, normalize=False)

BY_ENVIRONMENT = {
    "CartPole-v0": _CARTPOLE,
    "CartPole-v1": _CARTPOLE,
    "Acrobot-v1": Method(episodes=512, target_return=-80, proof_episodes=1024),
    "MountainCar-v0": Method(episodes=512, learning_rate=0.02, target_return=-105, proof_episodes=1024),
    "MountainCarContinuous-v0": Method(
        episodes=256, learning_rate=0.003, noise=0.2, always_sticky=True, target_return=95, proof_episodes=2048
    ),
    "Pendulum-v1": Method(
        episodes=512, learning_rate=0.02, hidden=(32, 32), noise=1, target_return=-160, proof_episodes=4096
    ),
    "FrozenLake-v1": Method(episodes=1024, target_return=0.72, proof_episodes=131072),
    "FrozenLake8x8-v1": Method(episodes=2048, target_return=0.86, proof_episodes=8192),
    "Taxi-v4": Method(
        episodes=8192, group_size=32, percentile=90, learning_rate=0.005, target_return=7.8, proof_episodes=16384
    ),
    "CliffWalking-v1": Method(episodes=4096, group_size=0, percentile=98, target_return=-13),
    "LunarLander-v3": Method(episodes=256, group_size=0, proof_episodes=1024),
}

# A GPU plays a batch side by side, so the default is one that just fills it: 512 episodes give a warp to each of a
# multiprocessor's four schedulers. Tensor code keeps every activation in memory, and fills a card sooner.
_EPISODES_PER_MULTIPROCESSOR = {"fused": 512, "torch": 64}


def preset_for(name: PresetName | None, library_id: str | None, backend: str, multiprocessors: int) -> Method:
    """`multiprocessors` are those of the GPU that a batch should fill, or 0."""
    method = BY_ENVIRONMENT.get(library_id or "", Method())
    if name == "tutorial":
        # The tutorial stops when CartPole's mean exceeds 180, so its target is the next number up.
        target = math.nextafter(180, math.inf) if method is _CARTPOLE else method.target_return
        return replace(_CARTPOLE, episodes=16, target_return=target, stop_on="batch", keep_worst=True)
    filling = multiprocessors * _EPISODES_PER_MULTIPROCESSOR.get(backend, 0)
    if filling <= method.episodes:
        return method
    return replace(method, episodes=1 << (filling.bit_length() - 1))  # a power of two holds whole groups
