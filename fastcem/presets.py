"""The settings of the method, and the named sets of them."""

from dataclasses import dataclass
from typing import Literal

PresetName = Literal["default", "tutorial"]
StopOn = Literal["eval", "batch"]


@dataclass(frozen=True)
class Method:
    """All that decides what is learned. `Config` overrides the fields that it shares."""

    episodes: int = 64
    percentile: float = 70.0
    hidden: tuple[int, ...] = (128,)
    learning_rate: float = 0.01
    target_return: float | None = None
    stop_on: StopOn = "eval"
    # Whether an episode that ties with the worst of its batch can be elite.
    keep_worst: bool = False
    # Whether a batch's mean must pass the target, or only reach it.
    must_exceed_target: bool = False


PRESETS: dict[PresetName, Method] = {
    "default": Method(),
    "tutorial": Method(episodes=16, target_return=180.0, stop_on="batch", keep_worst=True, must_exceed_target=True),
}
