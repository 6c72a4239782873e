"""What a back end provides: a collector that plays whole episodes into a buffer, and their cross-entropy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from fastcem.episodes.buffer import EpisodeBuffer, Layout


class Request(NamedTuple):
    """Episode e of run r samples its actions from the stream (seeds[r], first_serial + e).

    Its environment draws from the stream of the first episode of its group.
    """

    weights: Tensor  # [run, weight], for raw observations
    seeds: Tensor  # [run]
    sticky: Tensor  # [run]: 0, or streams.STICKY
    first_serial: int
    group_size: int = 1
    gamma: float = 1.0
    greedy: bool = False
    noise: Tensor | None = None  # [run, real part], in place of the head's own

    def of_run(self, run: int, device: str | None = None) -> "Request":
        own = {
            name: each[run : run + 1].to(device) for name, each in self._asdict().items() if isinstance(each, Tensor)
        }
        return self._replace(**own)  # type: ignore[arg-type]


class Collector(ABC):
    layout: Layout
    lane_steps: Any = 0  # that it has taken, for idle lanes too; a number, or a tensor on the device
    counts_lanes = False  # whether it must, where that costs time
    figures: Sequence[list[dict[str, list[float]]]] = ()  # for each run of the latest batch, from episodes' last `info`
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


class CrossEntropy(Protocol):
    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        """The elites' summed [run] losses, and their [run, weight] gradients. Both are 0 without elites."""

    def scratch_bytes(self, episodes: int) -> int:
        """The most working memory that a batch of so many episodes takes."""
