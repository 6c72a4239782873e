"""The loss step: the summed cross-entropy of the elites' (observation, action) pairs, and its gradient."""

from typing import Protocol

from torch import Tensor

from fastcem.buffer import EpisodeBuffer


class CrossEntropy(Protocol):
    def __call__(self, weights: Tensor, buffer: EpisodeBuffer, elite: Tensor) -> tuple[Tensor, Tensor]:
        """The [run] losses and [run, weight] gradients. Both are zero for a run without elites."""

    def scratch_bytes(self, episodes: int) -> int:
        """The most working memory that a batch of so many episodes takes."""
