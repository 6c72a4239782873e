"""The parts of a search, each against a reference of its own."""

import networkx as nx
import numpy as np
import pytest
import torch
from gymnasium.spaces import MultiBinary

from fastcem.searches.drawing import as_graph6
from fastcem.searches.network import HIDDEN, KernelNetworks, first_rows, initial_weights
from fastcem.searches.spaces import Encoding, Graphs
from fastcem.searches.state import ELITES, EPISODES, SearchState
from fastcem.searches.steps import SearchSteps
from fastcem.searches.symmetry import draw_permutation, orbits_of
from fastcem.searches.tensor_network import TensorNetworks
from fastcem.trainer import iterate

CPU = torch.device("cpu")
SIZES = np.array([2, 5, 3, 2, 4])


def networks(count):
    random = np.random.default_rng(0)
    return 4 * torch.from_numpy(np.array([initial_weights(SIZES, random) for _ in range(count)]))


def log_chances(weights, symbols, slot):
    """From the observation itself: the symbols so far and the position, one-hot."""
    matrix, rows = weights.view(-1, HIDDEN), first_rows(SIZES)
    observation = torch.zeros(len(matrix))
    observation[[rows[slot], *(rows[each] + symbols[each] for each in range(slot) if symbols[each])]] = 1
    logits = matrix[1 : SIZES[slot]] @ (observation @ matrix).relu()
    return torch.cat([torch.zeros(1), logits]).log_softmax(0)


@pytest.fixture(params=["kernels", "tensors"])
def policy(request):
    return KernelNetworks(SIZES) if request.param == "kernels" else TensorNetworks(SIZES, CPU)


def test_each_symbol_is_drawn_from_the_networks_odds(policy):
    weights, chances = networks(2), np.random.default_rng(1).random((2, len(SIZES), EPISODES), np.float32)
    symbols = policy.sample(weights, chances).astype(int)
    for network, episode, slot in np.ndindex(symbols.shape):
        totals = log_chances(weights[network], symbols[network, episode], slot).exp().cumsum(0).numpy()
        assert symbols[network, episode, slot] == np.searchsorted(totals, chances[network, slot, episode])


def test_the_gradient_is_autograds(policy):
    weights, elite = networks(2).requires_grad_(), np.array([[0, 1, 1, 1], [0, 0, 0, 1]], bool)
    symbols = np.random.default_rng(2).integers([*SIZES, 1], size=(2, ELITES, len(SIZES) + 1), dtype=np.int32)
    expected = -sum(
        log_chances(weights[network], symbols[network, rank], slot)[symbols[network, rank, slot]]
        for network, rank in np.argwhere(elite)
        for slot in range(len(SIZES))
    )
    expected.backward()
    loss, gradient = policy.cross_entropy(weights.detach(), symbols, elite)
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(gradient, weights.grad, rtol=1e-4, atol=1e-5)


def start(score, populations=1):
    encoding = Encoding.of(MultiBinary(60))
    state = SearchState.start(encoding, populations, 0, CPU)
    return SearchSteps(encoding, 0, state, np.zeros(0, int), score), state


def test_the_newer_wins_a_tie_but_a_tie_with_the_worst_is_never_elite():
    steps, state = start(None, populations=4)
    returns = np.zeros((4, ELITES + EPISODES))
    returns[0, [1, 2, 7, 9, 20, 30]] = 5, 1, 1, 1, 1, 1
    returns[1, [0, 1, 8, 9]] = np.nan, np.nan, 2, 2
    returns[2, :3] = np.nan
    returns[3, :-1] = -np.inf
    elites = [np.flatnonzero(row).tolist() for row in steps.select(state, torch.from_numpy(returns))[1].numpy()]
    assert elites == [[1, 9, 20, 30], [8, 9], [], [ELITES + EPISODES - 1]]


def test_nothing_is_learned_from_ties_and_a_stalled_population_restarts():
    steps, first = start(lambda rows: np.ones(len(rows)))
    state = iterate(steps, iterate(steps, first)[0])[0]
    assert torch.equal(state.adam.weights, first.adam.weights)
    for _ in range(50):
        state = iterate(steps, state)[0]
    assert state.populations.started_at[0] > 0 and not torch.equal(state.adam.weights, first.adam.weights)


def test_a_network_learns_to_sample_its_elites():
    hidden = np.random.default_rng(3).integers(2, size=60)
    steps, state = start(lambda rows: (rows == hidden).sum(1))
    for _ in range(45):
        state = iterate(steps, state)[0]
    sampled = KernelNetworks(np.full(60, 2)).sample(
        state.adam.weights, np.random.default_rng(4).random((1, 60, EPISODES), np.float32)
    )
    assert (sampled == hidden).mean() > 0.75


@pytest.mark.parametrize("directed", [False, True])
def test_the_slots_are_the_orbits_of_edges(directed):
    random = np.random.default_rng(5)
    for vertices in [*range(2, 20)] * 3:
        images = draw_permutation(vertices, random)
        assert sorted(images) == list(range(vertices))
        links = nx.Graph()
        for tail, head in nx.complete_graph(vertices, nx.DiGraph).edges:
            links.add_edge((tail, head), (images[tail], images[head]))
            links.add_edge((tail, head), (tail, head) if directed else (head, tail))
        slots, length = orbits_of(images, directed)
        orbits = [{slots[tail * vertices + head] for tail, head in each} for each in nx.connected_components(links)]
        assert sorted(map(list, orbits)) == [[slot] for slot in range(length)]


@pytest.mark.parametrize("vertices", [2, 19, 63])
def test_graph6_is_networkxs(vertices):
    space = Graphs(vertices)
    graphs = np.array([space.sample(), space.sample()])
    assert all(graph in space for graph in graphs) and 1 - graphs[0] not in space
    expected = b"".join(nx.to_graph6_bytes(nx.from_numpy_array(graph), header=False) for graph in graphs)
    assert as_graph6(graphs, directed=False).split() == expected.decode().split()


def test_digraph6_is_as_in_the_formats_own_example():
    graphs = np.zeros((1, 5, 5), np.uint8)
    graphs[0, [0, 0, 3, 3], [2, 4, 1, 4]] = 1
    assert as_graph6(graphs, directed=True) == "&DI?AO?"
