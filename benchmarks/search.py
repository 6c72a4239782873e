"""Compares `fastcem.search` with RLGT and with annealing: `python -m benchmarks.search`."""

import math
import multiprocessing
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean, median
from typing import Any, TypeAlias

import networkx as nx
import numpy as np
import tyro
from gymnasium.spaces import MultiBinary

from benchmarks.peers.search_peers import RLGT_BATCH, Attempt, Score, annealing, rlgt, time_to_target
from fastcem.searches.calls import find_score
from fastcem.searches.command import search
from fastcem.searches.result import SearchResult
from fastcem.searches.spaces import Graphs

Figure: TypeAlias = tuple[str, str, str]  # what it is, what was measured, and the goal

# Vertices and target.
PROBLEMS = dict(wagner=(19, 1e-4), laplacian3=(16, 1e-4), laplacian29=(16, 1e-4), books36=(16, 0), no_squares=(20, 46))
UNTUNED = dict(
    three_colors=(Graphs(16, colors=3), 0),
    short_routes=(Graphs(12, directed=True), 0),
    cap_set=(MultiBinary([3] * 4), 20),
)
RECORDS = dict(no_squares=(25, 63), books36=(18, 0))
LAPLACIAN_BOUNDS: dict[str, Callable[[float, float], float]] = {
    "laplacian3": lambda degree, mean: mean**2 / degree + mean,
    "laplacian29": lambda degree, mean: math.sqrt(mean**2 + 3 * mean**3 / degree),
}


def main(seeds: int = 10, peer_seconds: float = 60, seconds: float = 30, scores: str = "examples.conjectures") -> None:
    """Print a Markdown table of the search's figures. Run nothing else meanwhile.

    Args:
        seeds: How many times each searches each problem.
        peer_seconds: When a peer gives up. It then counts as that time, which favours it.
        seconds: When fastcem gives up.
        scores: The module that has the five scores.
    """
    if seeds < 1 or min(peer_seconds, seconds) <= 0:
        sys.exit("--seeds must be 1 or more, and the seconds above 0.")
    functions = {name: find_score(f"{scores}:{name}") for name in PROBLEMS}
    for name, (order, _) in PROBLEMS.items():
        functions[name](np.zeros((2, order, order), np.uint8))  # it may compile
    print("| figure | measured | goal |\n|---|---|---|")
    for figures in (
        against_peers(functions, seeds, seconds, peer_seconds),
        overhead(functions, min(peer_seconds, 5)),
        scaling(),
        other_problems(functions, seeds, seconds),
    ):
        for figure in figures:
            print(f"| {' | '.join(figure)} |", flush=True)


def against_peers(scores: dict[str, Score], seeds: int, seconds: float, peer_seconds: float) -> Iterator[Figure]:
    leads = []
    for name, (order, target) in PROBLEMS.items():
        score = scores[name]
        ours = [_search(score, Graphs(order), target=target, seed=seed, max_seconds=seconds) for seed in range(seeds)]
        learned, annealed = (
            [time_to_target(peer(score, order, seed), target, peer_seconds) for seed in range(seeds)]
            for peer in (rlgt, annealing)
        )
        yield f"`{name}`, fastcem", _outcome(ours), ""
        yield f"`{name}`, RLGT", _outcome(learned), ""
        yield f"`{name}`, annealing", _outcome(annealed), ""
        if name in ("wagner", "no_squares"):
            allowed = 300 * RLGT_BATCH / _speed(*learned)
            within = sum(each.reached and each.seconds <= allowed for each in ours)
            yield f"`{name}`, reached within 300 of RLGT's batches ({allowed:.0f} s)", f"{within} of {seeds}", "all"
        else:
            yield f"`{name}`, RLGT's median time over ours", f"{_median(learned) / _median(ours):,.0f}", "50 or more"
        yield f"`{name}`, confirmed by networkx", _confirmed(name, ours), "all"
        leads.append(_median(annealed) / _median(ours))
    yield "annealing's median time over ours", ", ".join(f"{lead:.3g}" for lead in leads), ""
    yield "their geometric mean", f"{geometric_mean(leads):.1f}", "2 or more"


def overhead(scores: dict[str, Score], seconds: float) -> Iterator[Figure]:
    ours = _speed(_search(_free, Graphs(19), max_seconds=seconds))
    theirs = _speed(time_to_target(rlgt(_free, 19, 0), math.inf, seconds))
    measured = f"{ours:,.0f} against RLGT's {theirs:,.0f}: {ours / theirs:,.0f} times"
    yield "candidates a second with a free score", measured, "50 times or more"
    for name in ("wagner", *LAPLACIAN_BOUNDS):
        for threads, where in (1, "one core"), (None, "every core"):
            timed = _Timed(scores[name])
            result = _search(timed, Graphs(PROBLEMS[name][0]), max_seconds=seconds, threads=threads)
            measured = f"{1 - timed.seconds / result.seconds:.0%}, at {_speed(result):,.0f} candidates a second"
            yield f"`{name}`, time outside the score on {where}", measured, "under 25%"


def scaling() -> Iterator[Figure]:
    # A new process for each, since one that has freed large arrays allocates faster.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        small, *others = pool.map(_cost_of, (15, 30, 60))
    for order, cost in zip((30, 60), others, strict=True):
        time_, memory = np.divide(cost, small)
        measured = f"time {time_:.1f} times ({cost[0] * 1e6:.1f} us a candidate), memory {memory:.1f} times"
        goal = f"{math.comb(order, 2) / math.comb(15, 2):.1f} times at most"
        yield f"{order} vertices against 15", f"{measured} ({cost[1] / 1e6:.0f} MB)", goal


def other_problems(scores: dict[str, Score], seeds: int, seconds: float) -> Iterator[Figure]:
    for name, (space, target) in UNTUNED.items():
        score = f"examples.constructions:{name}"
        ours = [_search(score, space, target=target, seed=seed, max_seconds=seconds) for seed in range(seeds)]
        yield f"`{name}`, not tuned on", _outcome(ours), ""
    for name, (order, target) in RECORDS.items():
        ours = [
            _search(scores[name], Graphs(order), target=target, seed=each, max_seconds=seconds) for each in range(seeds)
        ]
        yield f"`{name}`, {target} on {order} vertices", f"{_outcome(ours)}; {_confirmed(name, ours)} confirmed", ""


def _search(score: Any, space: Any, **settings: Any) -> SearchResult:
    with tempfile.TemporaryDirectory() as folder:
        return search(score, space, run_dir=folder, quiet=True, **settings)


def _free(graphs: Any) -> Any:
    return graphs[:, 0].sum(1)


def _cost_of(order: int) -> tuple[float, int]:
    """Seconds a candidate, and the peak of the bytes that Python and NumPy allocate."""
    result = _search(_free, Graphs(order), max_scored=200_000, threads=1)
    tracemalloc.start()
    _search(_free, Graphs(order), max_scored=20_000, threads=1)
    return result.seconds / result.scored, tracemalloc.get_traced_memory()[1]


class _Timed:
    """A score that notes when any thread is inside it."""

    def __init__(self, score: Score) -> None:
        self._score, self._calls = score, list[tuple[float, float]]()

    def __call__(self, graphs: Any) -> Any:
        began, scores = time.perf_counter(), self._score(graphs)
        self._calls.append((began, time.perf_counter()))
        return scores

    @property
    def seconds(self) -> float:
        total = covered = 0.0
        for began, ended in sorted(self._calls):
            total, covered = total + max(ended - max(began, covered), 0), max(covered, ended)
        return total


def _confirmed(name: str, results: list[SearchResult]) -> str:
    verdicts = [_holds(name, each) for each in results if each.reached]
    return f"{sum(verdicts)} of {len(verdicts)}"


def _holds(name: str, result: SearchResult) -> bool:
    graph = nx.from_numpy_array(result.best)
    if name == "no_squares":
        # Removing an edge of a square would gain a point, so a graph at the known maximum has none.
        return graph.size() == result.score and all(len(cycle) == 3 for cycle in nx.simple_cycles(graph, 4))
    if name == "books36":
        books = (graph, 3), (nx.complement(graph), 6)
        return all(len(nx.common_neighbors(each, *edge)) < pages for each, pages in books for edge in each.edges)
    if name == "wagner":
        excess = (
            math.sqrt(len(graph) - 1) + 1 - max(nx.adjacency_spectrum(graph).real) - len(nx.max_weight_matching(graph))
        )
    else:
        means = nx.average_neighbor_degree(graph)
        bounds = [LAPLACIAN_BOUNDS[name](degree, means[vertex]) for vertex, degree in graph.degree]
        excess = max(nx.laplacian_spectrum(graph)) - max(bounds)
    return bool(nx.is_connected(graph) and excess > 1e-6)


def _outcome(attempts: list[Attempt] | list[SearchResult]) -> str:
    reached, worst = sum(each.reached for each in attempts), max(each.seconds for each in attempts)
    scored = median(each.scored for each in attempts)
    return (
        f"{reached} of {len(attempts)}, median {_median(attempts):.3g} s and {scored:,.0f} scored, worst {worst:.3g} s"
    )


def _median(attempts: list[Attempt] | list[SearchResult]) -> float:
    return median(each.seconds for each in attempts)


def _speed(*attempts: Attempt | SearchResult) -> float:
    return sum(each.scored for each in attempts) / sum(each.seconds for each in attempts)


if __name__ == "__main__":
    tyro.cli(main)
