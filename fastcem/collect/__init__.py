"""Collectors play whole episodes with a policy, and emit them into an `EpisodeBuffer`."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor

from fastcem.buffer import EpisodeBuffer, Layout


class Request(NamedTuple):
    """Episode e of run r samples its actions from the stream (seeds[r], first_serial + e).

    Its environment draws from the stream of the first episode of its group.
    """

    weights: Tensor  # [run, weight], for raw observations
    seeds: Tensor  # [run]
    holding: Tensor  # [run]: 0, or streams.HOLD
    first_serial: int
    group_size: int = 1
    gamma: float = 1.0
    greedy: bool = False


class Collector(ABC):
    layout: Layout
    lane_steps: Any = 0  # that it has taken, for idle lanes too; a number, or a tensor on the device
    counts_lanes = False  # whether it must, where that costs time
    evaluates_alone = False  # whether an evaluation's episodes must follow one another on one instance

    @abstractmethod
    def play(self, request: Request, buffer: EpisodeBuffer) -> None:
        """Fill the buffer. Every episode that is started is played to its end.

        One that meets a non-finite observation or reward ends with that step, and its return is not finite.
        """

    @abstractmethod
    def scratch_bytes(self, episodes: int, time_limit: int) -> int:
        """The most working memory that playing so many episodes takes on the device, beside the buffer."""

    def close(self) -> None:  # noqa: B027 (most hold nothing)
        """Let go of environments and processes. Another `play` opens them again."""
