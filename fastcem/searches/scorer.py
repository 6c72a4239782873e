"""Scores batches on every rank. The first rank runs the search, and the others only serve it."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fastcem.backends.cpu.layers import Array
from fastcem.errors import TrainingError
from fastcem.searches.calls import ScoreFunction
from fastcem.searches.cores import Cores
from fastcem.system.ranks import Ranks

_SECONDS_A_ROUND = 0.2


class BatchScorer:
    def __init__(self, score: ScoreFunction, threads: int | None, ranks: Ranks) -> None:
        self.threads, self._part, self._ranks = threads or torch.get_num_threads(), score.part, ranks
        self._cores, self._objects_a_round = Cores(score, self.threads), 1.0

    def score(self, objects: Array, keep: Callable[[Array, Array], None], pause: Callable[[], None]) -> Array:
        """A slow batch is scored in rounds, with a `pause` between them.

        `keep` is told of each round's objects and scores, even if it is cut short. Missing scores are NaN.
        """
        scores, first = np.full(len(objects), np.nan), 0
        while first < len(objects):
            if first:
                pause()
            unit, began = self._part * self._cores.ready * self._ranks.size, time.perf_counter()
            cut = slice(first, first + math.ceil(self._objects_a_round / unit) * unit)
            try:
                self._fill(self._ranks.from_first(objects[cut]), scores[cut])
            finally:
                keep(objects[cut], scores[cut])
            self._objects_a_round = _SECONDS_A_ROUND * len(objects[cut]) / max(time.perf_counter() - began, 1e-6)
            if (is_nan := np.isnan(scores[cut])).any():
                raise TrainingError(
                    "The score is NaN. Return minus infinity for an object that is not allowed. It was given:\n"
                    + np.array2string(objects[cut][is_nan.argmax()], separator=",")
                )
            first = cut.stop
        return scores

    def serve(self) -> Any:
        """Score what the first rank sends, until it sends something else, which is returned."""
        while True:
            message: Any = self._ranks.from_first(None)
            if not isinstance(message, np.ndarray):
                return message
            self._fill(message, np.full(len(message), np.nan))

    def _fill(self, objects: Array, scores: Array) -> None:
        """Each rank scores its share. The first gets them all, and raises any rank's failure."""
        share, failure = self._ranks.share(len(objects) + self._part - 1, self._part), None
        own = slice(share.start, share.start + share.size)
        try:
            self._cores.fill(objects[own], scores[own])
        except TrainingError as error:
            failure = error
        answers = self._ranks.to_first((own, scores[own], failure))
        for cut, answer, its_failure in answers:
            scores[cut], failure = answer, failure or its_failure
        if failure and answers:
            raise failure

    def close(self) -> None:
        self._cores.close()
