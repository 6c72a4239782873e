"""Collectors play whole episodes with a policy, and emit them into an `EpisodeBuffer`."""

from typing import Protocol

from torch import Tensor

from fastcem.buffer import EpisodeBuffer, Layout


class Collector(Protocol):
    layout: Layout

    def play(
        self, weights: Tensor, seeds: Tensor, first_serial: int, buffer: EpisodeBuffer, *, greedy: bool = False
    ) -> None:
        """Fill the buffer. Episode e of run r draws from the stream (seeds[r], first_serial + e).

        Every episode that is started is played to its end. One that meets a non-finite observation or
        reward ends with that step, and its return is not finite.
        """

    def scratch_bytes(self, episodes: int) -> int:
        """The most working memory that playing so many episodes takes, beside the buffer."""
