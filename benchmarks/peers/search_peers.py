"""Other searches for a graph whose score reaches a target.

`rlgt` is the deep cross-entropy method of RLGT 1.0.1, with the settings that its authors use on the Laplacian bounds.
`annealing` is a plain baseline that learns nothing: 16 chains that restart at several temperatures.
Each yields once when it is set up, and then for each batch its size and its best score.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

Score: TypeAlias = Callable[[NDArray[np.uint8]], NDArray[Any]]
Batches: TypeAlias = Iterator[tuple[int, float]]

RLGT_BATCH = 500


class Attempt(NamedTuple):
    reached: bool
    seconds: float
    scored: int
    best: float


def rlgt(score: Score, order: int, seed: int) -> Batches:
    from rlgt.agents import DeepCrossEntropyAgent, ExponentialRandomActionMechanism
    from rlgt.environments import LinearBuildEnvironment

    torch.manual_seed(seed)
    first = nn.Linear(order * (order - 1), 72), nn.ReLU(), nn.Dropout(0.2)
    network = nn.Sequential(*first, nn.Linear(72, 12), nn.ReLU(), nn.Dropout(0.2), nn.Linear(12, 2))
    agent = DeepCrossEntropyAgent(
        environment=LinearBuildEnvironment(lambda batch: np.float32(score(batch.adjacency_matrix_colors)), order),
        policy_network=network,
        optimizer=torch.optim.Adam(network.parameters(), 0.003),
        candidates_count=RLGT_BATCH,
        elite_count=75,
        survivors_count=100,
        random_action_mechanism=ExponentialRandomActionMechanism(0.005, 10, 1.1, 0.1),
        random_generator=np.random.default_rng(seed),
    )
    yield 0, -math.inf
    while True:
        agent.reset()
        for _ in range(2000):
            agent.step()
            yield RLGT_BATCH, agent.best_score


def annealing(score: Score, order: int, seed: int, chains: int = 16, moves: int = 4000) -> Batches:
    random, each, (rows, columns) = np.random.default_rng(seed), np.arange(chains), np.triu_indices(order, 1)

    def score_of(edges: NDArray[np.uint8]) -> NDArray[Any]:
        graphs = np.zeros((chains, order, order), np.uint8)
        graphs[:, rows, columns] = graphs[:, columns, rows] = edges
        return score(graphs)

    yield 0, -math.inf
    for heat in itertools.cycle([0.3, 0.05, 1.0]):
        edges = random.integers(0, 2, (chains, len(rows)), np.uint8)
        scores = score_of(edges)
        for move in range(moves):
            trial = edges.copy()
            trial[each, random.integers(len(rows), size=chains)] ^= 1
            also = random.random(chains) < 0.5  # and take an edge away
            trial[each[also], (random.random(edges.shape) * edges).argmax(1)[also]] ^= 1
            new = score_of(trial)
            taken = new >= scores + heat * (1 - move / moves) * np.log(random.random(chains))
            edges[taken], scores[taken] = trial[taken], new[taken]
            yield chains, new.max()


def time_to_target(batches: Batches, target: float, max_seconds: float) -> Attempt:
    (scored, best), began = next(batches), time.perf_counter()
    while best < target and time.perf_counter() - began < max_seconds:
        count, highest = next(batches)
        scored, best = scored + count, max(best, float(highest))
    return Attempt(best >= target, time.perf_counter() - began, scored, best)
