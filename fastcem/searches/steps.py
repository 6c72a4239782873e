"""The five steps of a search, with its populations in the place of runs. `trainer.iterate` calls them in turn."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcem.backends.cpu.layers import Array
from fastcem.method.elites import Percentiles, select_elites
from fastcem.runs.metrics import Row
from fastcem.searches.collector import REMEMBERED, Candidates, SearchCollector
from fastcem.searches.moves import NO_MOVE
from fastcem.searches.network import KernelNetworks
from fastcem.searches.spaces import Encoding
from fastcem.searches.state import ELITES, EPISODES, Populations, SearchState
from fastcem.searches.tensor_network import TensorNetworks
from fastcem.system.devices import upload

LEARNING_RATE = 0.015
# In sweeps: the batches that it takes to try every change of one symbol.
_LIFETIME = 4  # of a kept elite
_PATIENCE = 20  # without a gain, before a restart
_FADING = 0.99  # of the counts of moves, each batch
_PLACES = ELITES + EPISODES


class Imitation(NamedTuple):
    loss: float  # the networks' mean cross-entropy
    elites: int


class SearchSteps:
    def __init__(
        self, encoding: Encoding, seed: int, state: SearchState, hashes: Array, score: Callable[[Array], Array]
    ) -> None:
        self._encoding, self._seed, self._score, self._device = encoding, seed, score, state.adam.weights.device
        count, sizes = len(state.populations.length), encoding.sizes
        self.collector = SearchCollector(encoding, count, hashes)
        self._networks = KernelNetworks(sizes) if self._device.type == "cpu" else TensorNetworks(sizes, self._device)
        percentile = 100 * (EPISODES - 0.5) / (_PLACES - 1)  # just below the elites
        self._percentiles = Percentiles.of([percentile] * count, _PLACES, torch.device("cpu"))
        self._learning_rates = upload(np.full((state.networks, 1), LEARNING_RATE, np.float32), self._device)
        self._sweeps = np.cumsum([0, *(sizes - 1)]) / EPISODES  # by the number of slots in use
        self._each = np.arange(count)[:, None]

    def load_kernels(self, state: SearchState) -> None:
        """By a batch that is never scored, and so is forgotten."""
        episodes = self.play(state)
        self.imitate(state, episodes, torch.zeros(episodes.returns.shape, dtype=torch.bool))

    def play(self, state: SearchState) -> Candidates:
        random = np.random.default_rng([0, state.iterations, self._seed])
        chances = random.random((state.networks, len(self._encoding.sizes), EPISODES), np.float32)
        sampled = self._networks.sample(state.adam.weights, chances)
        return self.collector.collect(state, sampled, int(random.integers(2**63)))

    def returns_of(self, state: SearchState, episodes: Candidates) -> Tensor:
        """[population, place]. An old elite retires but stays a duplicate, so its population must leave that peak."""
        own, returns = state.populations, episodes.returns
        lifetime = np.maximum(_LIFETIME * self._sweeps[own.length], 2)[:, None]
        returns[:, :ELITES] = np.where(state.iterations - own.kept_at < lifetime, own.kept_scores, np.nan)
        returns[:, ELITES:][episodes.is_new] = self._score(episodes.objects)
        return torch.from_numpy(returns)

    def select(self, state: SearchState, returns: Tensor) -> tuple[Tensor, Tensor]:
        """By rank, so that the newer wins a tie and a population drifts along a plateau. Ties with the worst remain."""
        scores = np.fmax(given := returns.numpy(), -np.inf)  # in place of NaN
        order, ranks = scores.argsort(stable=True), np.empty(given.shape)
        ranks[self._each, order] = np.arange(_PLACES)
        ranks *= given > np.fmin.reduce(given, 1, keepdims=True)
        _, elite = select_elites(torch.from_numpy(ranks), *self._percentiles, group_size=_PLACES)
        return torch.from_numpy(scores[self._each[:, 0], order[:, -ELITES]]), elite

    def imitate(self, state: SearchState, episodes: Candidates, elite: Tensor) -> tuple[SearchState, Imitation]:
        """Every population keeps its elites, and those with a network take an Adam step on them."""
        is_elite, networks = elite.numpy(), state.networks
        populations = self._keep(state, episodes, is_elite)
        counts = is_elite[:networks].sum(1, keepdims=True)
        samples = counts * len(self._encoding.sizes)
        learned = np.arange(ELITES) >= ELITES - counts
        loss, gradient = self._networks.cross_entropy(state.adam.weights, populations.kept[:networks], learned)
        on_cpu = self._device.type == "cpu"
        adam = state.adam.step(gradient, upload(samples, self._device), self._learning_rates, with_numba=on_cpu)
        imitation = Imitation(loss / max(int(samples.sum()), 1), int(is_elite.sum()))
        return state._replace(populations=populations, adam=adam), imitation

    def _keep(self, state: SearchState, episodes: Candidates, is_elite: Array) -> Populations:
        own, returns, keeps = state.populations, episodes.returns, is_elite.copy()
        keeps[~is_elite.any(1), :ELITES] = True  # if all tie, the old ones stay
        scores = np.where(keeps, returns, np.nan)
        places = np.fmax(scores, -np.inf).argsort(stable=True)[:, -ELITES:]
        found_at = np.full(returns.shape, state.iterations)
        found_at[:, :ELITES] = own.kept_at
        best = np.fmax.reduce(returns, 1)
        tried = (episodes.moves[:, None] == np.arange(NO_MOVE)[:, None]) & episodes.is_new[:, None]
        paid = returns[:, ELITES:] > np.fmin.reduce(own.kept_scores, 1, keepdims=True)
        return own._replace(
            kept=episodes.symbols[self._each, places],
            kept_scores=scores[self._each, places],
            kept_at=found_at[self._each, places],
            peak=np.fmax(own.peak, best),
            peak_at=np.where(best > own.peak, state.iterations, own.peak_at),
            tried=_FADING * own.tried + tried.sum(2),
            paid=_FADING * own.paid + (tried & paid[:, None]).sum(2),
        )

    def log(self, state: SearchState, episodes: Candidates, bound: Tensor, loss: Imitation) -> SearchState:
        """Count the batch, and restart the populations that have stalled."""
        own, new, scores = state.populations, len(episodes.objects), episodes.returns[:, ELITES:]
        allowed, iterations, scored = scores[np.isfinite(scores)], state.iterations + 1, state.scored + new
        mean = float((allowed / len(allowed)).sum()) if len(allowed) else np.nan  # a plain sum could overflow
        row = Row(iterations, scored, loss.loss, mean, float(bound.numpy().max()), loss.elites, np.nan, 0.0)
        # A long climb earns a long wait.
        patience = np.maximum(_PATIENCE * self._sweeps[own.length], own.peak_at - own.started_at + 2)
        stalled = (state.iterations - own.peak_at > patience) | ~episodes.is_new.any(1)
        state = state._replace(
            iterations=iterations,
            scored=scored,
            remembered=state.remembered + new if state.remembered + new <= REMEMBERED else 0,
            enumerated=episodes.enumerated,
            row=row,
        )
        return state.restarted(stalled, self._encoding, self._seed) if stalled.any() else state
