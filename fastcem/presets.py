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


PRESETS: dict[PresetName, Method] = {
    "default": Method(),
    # The tutorial stops when the mean exceeds 180, so its target is the next number up.
    "tutorial": Method(episodes=16, target_return=math.nextafter(180, math.inf), stop_on="batch", keep_worst=True),
}
