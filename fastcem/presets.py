"""The settings of the method, and the named sets of them."""

import math
from dataclasses import dataclass, replace
from typing import Literal

PresetName = Literal["default", "tutorial", "tabular"]
Rank = Literal["episodes", "steps"]
StopOn = Literal["eval", "batch"]

MOST_EPISODES = 1024  # of a batch that sizes itself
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
    rank: Rank = "episodes"
    updates: int = 1
    keep_elites: int = 0
    adaptive: tuple[str, ...] = ()  # the settings that only start at their values, unless they are given
    head_scale: float = 1.0  # of the last layer's first weights
    is_tabular: bool = False
    has_own_selection: bool = False
    uses_masks: bool = False
    restarts: bool = False

    @property
    def trains_alone(self) -> bool:
        """Whether its state or its batch has a size of each run's own."""
        return self.rank == "steps" or self.keep_elites > 0 or self.is_tabular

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
}
_STEP_RANKING = Method(
    rank="steps",
    episodes=8,
    percentile=50,
    group_size=0,
    gamma=0.997,
    hidden=(64, 64),
    learning_rate=0.002,
    head_scale=0.01,
    adaptive=("episodes", "updates", "gamma", "noise"),
)
_TABULAR = Method(
    episodes=250, percentile=50, group_size=0, hidden=(), learning_rate=0.5, head_scale=0, is_tabular=True
)

# A GPU plays a batch side by side, so the default is one that just fills it: 512 episodes give a warp to each of a
# multiprocessor's four schedulers. Tensor code keeps every activation in memory, and fills a card sooner.
_EPISODES_PER_MULTIPROCESSOR = {"fused": 512, "torch": 64}


def preset_for(
    name: PresetName | None, rank: Rank, library_id: str | None, backend: str = "", multiprocessors: int = 0
) -> Method:
    """`multiprocessors` are those of the GPU that a batch should fill, or 0."""
    return replace(_preset(name, rank, library_id, backend, multiprocessors), uses_masks=True)


def _preset(name: PresetName | None, rank: Rank, library_id: str | None, backend: str, multiprocessors: int) -> Method:
    method = BY_ENVIRONMENT.get(library_id or "", Method())
    if name == "tabular":
        return replace(_TABULAR, target_return=method.target_return, proof_episodes=method.proof_episodes)
    if rank == "steps":
        return replace(_STEP_RANKING, target_return=method.target_return)
    if name == "tutorial":
        # The tutorial stops when CartPole's mean exceeds 180, so its target is the next number up.
        target = math.nextafter(180, math.inf) if method is _CARTPOLE else method.target_return
        return replace(_CARTPOLE, episodes=16, target_return=target, stop_on="batch", keep_worst=True)
    filling = multiprocessors * _EPISODES_PER_MULTIPROCESSOR.get(backend, 0)
    episodes = 1 << (filling.bit_length() - 1) if filling > method.episodes else method.episodes  # in whole groups
    return replace(method, episodes=episodes, restarts=True)
