"""What a search finds, and how it treats scores, folders and cores. networkx is the independent reference."""

import itertools
import json
import os
import sys
import threading
import time
from pathlib import Path

import networkx as nx
import numpy as np
import psutil
import pytest
import torch
from gymnasium.spaces import Box, MultiBinary, MultiDiscrete
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from examples import conjectures, constructions
from fastcem import InputError, TrainingError
from fastcem.searches import collector, cores, steps
from fastcem.searches.command import search
from fastcem.searches.spaces import Graphs
from tests.support import read_metrics, train, without_seconds

no_squares = conjectures.no_squares


def total(objects):
    return objects.reshape(len(objects), -1).sum(1)


class Recorder:
    """A score that notes what it is given, and raises `error` once that is `after` objects."""

    def __init__(self, score, after=np.inf, error=KeyboardInterrupt):
        self.score, self.after, self.error, self.objects = score, after, error, []

    def __call__(self, objects):
        if len(self.objects) >= self.after:
            raise self.error
        self.objects += list(objects)
        return self.score(objects)


def found(score, space, target):
    result = search(score, space, target=target, max_scored=2e6, threads=1)
    assert result.reached and result.score >= target
    return result.best


def assert_same(first, second):
    assert (first.scored, first.top_scores) == (second.scored, second.top_scores)
    assert np.array_equal(first.top, second.top)
    assert without_seconds(first.run_dir) == without_seconds(second.run_dir)


def test_wagners_conjecture_is_refuted():
    graph = nx.from_numpy_array(found(conjectures.wagner, Graphs(19), 1e-4))
    assert nx.is_connected(graph)
    assert max(nx.adjacency_spectrum(graph).real) + len(nx.max_weight_matching(graph)) < 18**0.5 + 1 - 1e-4


def test_the_example_has_networkxs_matching_numbers_and_components():
    graphs = [nx.gnp_random_graph(12, 0.05 + seed / 300, seed) for seed in range(100)]
    matrices = np.array([nx.to_numpy_array(graph) for graph in graphs], np.uint8)
    assert conjectures.matching_numbers(matrices).tolist() == [len(nx.max_weight_matching(each)) for each in graphs]
    assert conjectures.are_connected(matrices).tolist() == list(map(nx.is_connected, graphs))


@pytest.mark.parametrize(
    ("score", "bound"),
    [
        (conjectures.laplacian3, lambda d, m: m * m / d + m),
        (conjectures.laplacian29, lambda d, m: (m * m + 3 * m**3 / d) ** 0.5),
    ],
)
def test_the_laplacian_bounds_are_refuted(score, bound):
    graph = nx.from_numpy_array(found(score, Graphs(16), 1e-4))
    means = nx.average_neighbor_degree(graph)
    assert nx.is_connected(graph)
    assert max(nx.laplacian_spectrum(graph)) > max(bound(degree, means[vertex]) for vertex, degree in graph.degree)


def test_a_graph_without_books_is_found():
    graph = nx.from_numpy_array(found(conjectures.books36, Graphs(18), 0))
    for each, pages in (graph, 3), (nx.complement(graph), 6):
        assert max(len(nx.common_neighbors(each, *edge)) for edge in each.edges) < pages


def test_the_most_edges_without_a_square_are_found():
    graph = nx.from_numpy_array(found(no_squares, Graphs(20), 46))
    assert graph.size() == 46 and all(len(cycle) == 3 for cycle in nx.simple_cycles(graph, 4))


def test_coloured_and_directed_graphs_and_a_cap_set_are_found():
    colors = found(constructions.three_colors, Graphs(13, colors=3), 0)
    for color in range(3):
        assert not any(nx.triangles(nx.from_numpy_array((colors == color) & ~np.eye(13, dtype=bool))).values())
    arcs = nx.DiGraph(found(constructions.short_routes, Graphs(12, directed=True), 0))
    assert nx.diameter(arcs) == 3 and max(degree for _, degree in arcs.out_degree) == 2
    points = np.argwhere(found(constructions.cap_set, MultiBinary([3, 3, 3]), 9))
    assert len(points) >= 9 and all((sum(line) % 3).any() for line in itertools.combinations(points, 3))


@pytest.mark.parametrize(
    "space",
    [
        Graphs(9),
        Graphs(6, colors=3, directed=True),
        MultiBinary([2, 3, 5]),
        MultiDiscrete([[300, 1, 7], [2, 40, 5]], np.int16, start=[[-5, 9, 0], [1, -40, 3]]),
    ],
    ids=str,
)
def test_only_members_are_scored_each_once_and_the_best_are_saved(space):
    score = Recorder(lambda objects: np.sin(objects.reshape(len(objects), -1).cumsum(1)).sum(1))
    result = search(score, space, max_scored=6000, threads=1)
    *objects, again = score.objects
    assert all(each.dtype == space.dtype and each in space for each in objects[::7])
    assert len({each.tobytes() for each in objects}) == len(objects) == result.scored
    assert result.top_scores == sorted(score.score(np.array(objects)), reverse=True)[:10]
    assert np.array_equal(again, result.best) and np.array_equal(np.load(result.run_dir / "best.npy"), again)
    assert np.array_equal(np.load(result.run_dir / "top.npy"), result.top)
    assert (result.run_dir / "best.png").exists() == isinstance(space, Graphs)
    last, curves = read_metrics(result.run_dir)[-1], EventAccumulator(str(result.run_dir)).Reload()
    assert (int(last["env_steps"]), float(last["eval_return"])) == (result.scored, result.top_scores[0])
    assert [each.step for each in curves.Scalars("eval_return")] == list(range(1, result.iterations + 1))


@pytest.mark.parametrize(
    ("space", "members"),
    [(Graphs(2), 2), (Graphs(6), 2**15), (Graphs(3, 3, True), 3**6), (MultiDiscrete([7, 1, 90]), 630)],
)
def test_a_small_space_ends_when_it_is_exhausted(space, members, capsys):
    score = Recorder(total)
    result = search(score, space, target=1e9, threads=1)
    assert (result.stop_reason, result.reached, result.scored) == ("exhausted", False, members)
    assert len({each.tobytes() for each in score.objects}) == members
    assert "Not reached: the whole space" in capsys.readouterr().out


def test_a_full_memory_is_emptied_and_the_search_goes_on(monkeypatch):
    for module in (collector, steps):
        monkeypatch.setattr(module, "REMEMBERED", 1000)
    score = Recorder(total)
    assert search(score, MultiBinary(11), max_scored=5000, threads=1).scored >= 5000
    assert len({each.tobytes() for each in score.objects[:1000]}) == 1000


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda graphs: 1 / 0, "raised ZeroDivisionError"),
        (lambda graphs: np.where(total(graphs) > 40, np.nan, 0), "is NaN"),
        (lambda graphs: graphs.sum(), r"shape \(64,\), not shape \(\).*batched=False"),
        (lambda graphs: graphs.sum(2), r"not shape \(64, 9\)"),
        (lambda graphs: None, "real numbers, not None"),
        (lambda graphs: total(graphs) + 1j, "real numbers"),
        (lambda graphs: ["1"] * len(graphs), "real numbers"),
    ],
)
def test_a_faulty_score_is_named(score, message):
    with pytest.raises(TrainingError, match=message):
        search(score, Graphs(9), run_dir="run")
    assert json.loads(Path("run/summary.json").read_bytes())["stop_reason"] == "failed"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": Box(0, 1)}, "must be a fastcem.Graphs"),
        ({"space": None}, "Say what to search"),
        ({"space": MultiDiscrete([1, 1])}, "only one member"),
        ({"space": MultiDiscrete([10**12])}, "GB is free"),
        ({"space": MultiBinary(10**12)}, "GB is free"),
        ({"graph": 5}, "only one space"),
        ({"directed": True}, "go with --graph"),
        ({"space": None, "graph": 1}, "--graph must be"),
        ({"target": np.nan}, "--target must be"),
        ({"max_seconds": 0}, "--max-seconds must be"),
        ({"score": "wagner"}, "module:function"),
        ({"score": "absent:f"}, "No module named 'absent'"),
        ({"score": "math:pi"}, "no function 'pi'"),
        ({"resume": "absent"}, "holds no checkpoint"),
    ],
)
def test_bad_input_is_refused_before_any_work(options, message):
    with pytest.raises(InputError, match=message):
        search(**{"score": total, "space": Graphs(5)} | options)
    assert not list(Path().iterdir())


def test_a_score_that_alters_its_input_does_no_harm():
    def careless(graphs):
        scores, graphs[:] = no_squares(graphs), 7
        return scores

    assert_same(*(search(score, Graphs(10), max_scored=3000) for score in (careless, no_squares)))


def test_what_is_not_allowed_is_never_the_answer(capsys):
    result = search(lambda rows: np.where(total(rows) > 5, -np.inf, total(rows)), MultiBinary(60), max_scored=3000)
    assert result.top_scores == [5] * 10
    result = search(lambda rows: total(rows) - np.inf, MultiBinary(60), max_scored=1000)
    assert (result.best, result.score, result.reached) == (None, -np.inf, False)
    assert "No object was allowed" in capsys.readouterr().out


def test_a_noisy_score_claims_nothing(capsys):
    random = np.random.default_rng(0)
    result = search(lambda rows: random.normal(size=len(rows)), MultiBinary(30), target=3, quiet=True)
    assert (result.reached, result.stop_reason) == (False, "noisy") and result.score < 3 <= result.top_scores[0]
    assert "Nothing is claimed" in capsys.readouterr().err


def test_a_budget_of_seconds_cuts_a_slow_batch_short():
    result = search(
        lambda row: time.sleep(0.05) or row.sum(), MultiBinary(30), batched=False, max_seconds=0.1, threads=1
    )
    assert result.stop_reason == "max_seconds" and 0 < result.scored < 32 and result.score == result.best.sum()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_search_that_is_cut_short_keeps_its_finds_and_resumes_as_if_unbroken(error):
    score = Recorder(no_squares, after=5100, error=error)
    with pytest.raises((KeyboardInterrupt, TrainingError)):
        search(score, Graphs(14), seed=3, max_scored=20000, run_dir="run", threads=1)
    best_seen = sorted(no_squares(np.array(score.objects)), reverse=True)[:10]
    assert no_squares(np.load("run/top.npy")).tolist() == best_seen
    unbroken = search(no_squares, Graphs(14), seed=3, max_scored=20000)
    assert_same(search(no_squares, resume="run"), unbroken)
    assert not np.array_equal(search(no_squares, Graphs(14), seed=4, max_scored=20000).top, unbroken.top)


def test_finds_after_the_last_checkpoint_survive_a_resume():
    search(no_squares, Graphs(14), max_scored=1, run_dir="run")
    early = Path("run/checkpoint.pt").read_bytes()
    later = search(no_squares, resume="run", max_scored=5000)
    Path("run/checkpoint.pt").write_bytes(early)
    assert search(no_squares, resume="run", max_scored=1).top_scores == later.top_scores


def test_a_resume_refuses_what_is_not_the_same_search():
    search(no_squares, Graphs(9), max_scored=500, run_dir="run")
    train(max_iterations=1, run_dir="trained")
    for options, message in [
        ({"score": total}, "same score"),
        ({"space": Graphs(8)}, "space cannot change"),
        ({"seed": 1}, "--seed cannot change"),
        ({"resume": "trained"}, "not the folder of a search"),
        ({"resume": None, "run_dir": "run", "graph": 9}, "already holds"),
    ]:
        with pytest.raises(InputError, match=message):
            search(**{"score": no_squares, "resume": "run"} | options)
    contents = torch.load("run/checkpoint.pt", weights_only=True)
    wild = contents["arrays"] | {"length": contents["arrays"]["length"] + 100}
    for change, message in ({"search_format": 99}, "format 99"), ({"arrays": wild}, "damaged"):
        torch.save(contents | change, "run/checkpoint.pt")
        with pytest.raises(InputError, match=message):
            search(no_squares, resume="run")


@pytest.fixture
def spreading(monkeypatch):
    """Every call is spread, as soon as the workers have started."""
    start = cores.Cores._start

    def start_and_wait(self):
        start(self)
        for worker in self._workers:
            worker.wait_until_started()

    monkeypatch.setattr(cores, "_BEFORE_SPREADING", 0)
    monkeypatch.setattr(cores, "_WORTH_SPREADING", 0)
    monkeypatch.setattr(cores.Cores, "_start", start_and_wait)
    monkeypatch.setattr(cores.Cores, "_chooses_to_spread", lambda *_: True)


def test_threads_do_not_change_a_search_whose_rounding_follows_the_batch(spreading):
    threads = set()

    def score(graphs):
        threads.add(threading.get_ident())
        return no_squares(graphs) + 1e-9 * np.arange(len(graphs))

    assert_same(*(search(score, Graphs(12), max_scored=5000, threads=count) for count in (1, 3)))
    assert len(threads) > 1


def test_processes_do_not_change_a_search_and_none_outlives_it(spreading):
    def score(row):
        Path(f"{os.getpid()}.pid").write_text(str("torch" in sys.modules))
        return int(row @ np.arange(20) % 101)

    assert_same(*(search(score, MultiBinary(20), batched=False, max_scored=1000, threads=count) for count in (1, 3)))
    workers = {int(path.stem) for path in Path().glob("*.pid")} - {os.getpid()}
    assert len(workers) == 2 and not any(map(psutil.pid_exists, workers))
    assert {Path(f"{worker}.pid").read_text() for worker in workers} == {"False"}  # so they start sooner


@pytest.mark.parametrize(
    ("fault", "message"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(3), "status 3")]
)
def test_a_fault_in_a_worker_is_named(spreading, fault, message):
    parent = os.getpid()
    with pytest.raises(TrainingError, match=message):
        search(lambda row: 0 if os.getpid() == parent else fault(), MultiBinary(20), batched=False, threads=2)


def test_a_score_that_cannot_be_pickled_runs_in_one_process(spreading):
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="one process"):
        assert search(
            lambda row: row.sum() + lock.locked(), MultiBinary(40), batched=False, target=40, threads=2
        ).reached
