"""The state of a search, and its populations' restarts.

The first quarter of the populations sample from networks. The others move their kept elites, and on graphs, the last
half do so under a symmetry.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from fastcem.backends.cpu.layers import Array
from fastcem.method.adam import Adam
from fastcem.runs.metrics import Row
from fastcem.searches.moves import NO_MOVE
from fastcem.searches.network import HIDDEN, first_rows, initial_weights
from fastcem.searches.spaces import Encoding
from fastcem.searches.symmetry import draw_permutation, orbits_of
from fastcem.system.devices import upload

EPISODES = 64  # of a population in a batch; a whole number of vectors on every CPU
ELITES = 4  # which are kept, and compete in the next batch


class Populations(NamedTuple):
    """Each field has a leading axis of populations. Times are iterations."""

    slots: Array  # [cell]: under a symmetry, a whole orbit of edges has one slot
    length: Array  # slots in use
    kept: Array  # [elite, slot], the best last
    kept_scores: Array  # [elite]: NaN, in front, where there is none
    kept_at: Array  # [elite]: when it was found
    started_at: Array
    peak: Array  # the best score since then
    peak_at: Array
    # [move]: fading counts, which outlive a restart.
    tried: Array
    paid: Array


class SearchState(NamedTuple):
    """It is never changed in place, so the last good state is always at hand."""

    populations: Populations
    adam: Adam  # of the populations that have a network
    iterations: int = 0
    scored: int = 0
    remembered: int = 0  # hashes of scored objects
    enumerated: int = 0  # members of a small space that have been tried in order
    row: Row | None = None  # of the latest batch, with all populations as one run

    @classmethod
    def start(cls, encoding: Encoding, count: int, seed: int, device: torch.device) -> "SearchState":
        length = len(encoding.sizes)
        populations = Populations(
            slots=np.tile(encoding.slots.astype(np.uint32), (count, 1)),  # unsigned indices need no check of the sign
            length=np.full(count, length),
            kept=np.zeros((count, ELITES, length + 1), encoding.symbol_type),
            kept_scores=np.zeros((count, ELITES)),
            kept_at=np.zeros((count, ELITES), np.int64),
            started_at=np.zeros(count, np.int64),
            peak=np.zeros(count),
            peak_at=np.zeros(count, np.int64),
            tried=np.zeros((count, NO_MOVE)),
            paid=np.zeros((count, NO_MOVE)),
        )
        weights = torch.zeros(math.ceil(count / 4), int(first_rows(encoding.sizes)[-1]) * HIDDEN, dtype=torch.float32)
        return cls(populations, Adam.start(weights.to(device))).restarted(np.ones(count, bool), encoding, seed)

    @property
    def networks(self) -> int:
        return len(self.adam.weights)

    def restarted(self, stalled: Array, encoding: Encoding, seed: int) -> "SearchState":
        """With no elites in those populations, and a new network or a new symmetry."""
        random, adam = np.random.default_rng([1, self.iterations, seed]), self.adam
        new = Populations(*(field.copy() for field in self.populations))
        new.kept_scores[stalled], new.peak[stalled] = np.nan, -np.inf
        new.started_at[stalled] = new.peak_at[stalled] = self.iterations
        for index in np.flatnonzero(stalled).tolist():
            if index < self.networks:
                fresh = Adam.start(upload(initial_weights(encoding.sizes, random)[None], adam.weights.device))
                pairs = zip(adam, fresh, strict=True)
                adam = Adam(*(torch.cat([old[:index], own, old[index + 1 :]]) for old, own in pairs))
            elif encoding.vertices and index >= len(stalled) / 2:
                images = draw_permutation(encoding.vertices, random)
                new.slots[index], new.length[index] = orbits_of(images, encoding.space.directed)
        return self._replace(populations=new, adam=adam)
