"""The settings of the method, and the named sets of them."""

import math
from dataclasses import dataclass
from typing import Literal

PresetName = Literal["default", "tutorial"]
StopOn = Literal["eval", "batch"]


@dataclass(frozen=True)
class Method:
    """All that decides what is learned. `Config` overrides the fields that it shares."""

    episodes: int = 32
    percentile: float = 70.0
    hidden: tuple[int, ...] = (128,)
    learning_rate: float = 0.01
    target_return: float | None = None
    stop_on: StopOn = "eval"
    # Whether an episode that ties with the worst of its batch can be elite.
    keep_worst: bool = False


# The tutorial stops when the mean exceeds 180, so its target is the next number up.
_TUTORIAL = Method(episodes=16, target_return=math.nextafter(180, math.inf), stop_on="batch", keep_worst=True)

# A GPU plays a batch side by side, so a smaller one takes as long. 65,536 episodes give a warp to each
# scheduler of an H100, in 0.7 GB. Tensor code keeps every activation in memory, and fills a card sooner.
_GPU_EPISODES = {"fused": 65536, "torch": 8192}


def preset_for(name: PresetName, backend: str, *, on_gpu: bool) -> Method:
    if name == "tutorial":
        return _TUTORIAL
    return Method(episodes=_GPU_EPISODES[backend]) if on_gpu else Method()
