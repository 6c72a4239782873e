import numpy as np
import pytest
import torch

from fastcem.method.elites import Percentiles
from fastcem.method.elites import select_elites as select


def select_elites(returns, percentile, group_size=None, **options):
    group_size = group_size or returns.shape[1]
    percentiles = Percentiles.of([percentile] * len(returns), group_size, returns.device)
    return select(returns, *percentiles, group_size=group_size, **options)


def elites_of(returns, percentile=70, **options):
    _, elite = select_elites(torch.tensor([returns], dtype=torch.float64), percentile, **options)
    return elite[0].nonzero()[:, 0].tolist()


def test_bounds_and_elites_match_numpy():
    rng = np.random.default_rng(0)
    for _ in range(300):
        percentile = rng.choice([0, 50, 100, rng.uniform(0, 100)])
        returns = rng.integers(-5, rng.choice([-3, 5, 1000]), (3, rng.integers(1, 200))).astype(float)
        expected = np.percentile(returns, percentile, axis=1, keepdims=True)

        bound, elite = select_elites(torch.tensor(returns), percentile)
        _, tutorial_elite = select_elites(torch.tensor(returns), percentile, keep_worst=True)

        np.testing.assert_allclose(bound, expected[:, 0], atol=1e-9)
        np.testing.assert_array_equal(tutorial_elite, returns >= expected)
        np.testing.assert_array_equal(elite, (returns >= expected) & (returns > returns.min(1, keepdims=True)))


def test_each_group_is_ranked_by_itself_at_its_runs_percentile():
    returns, percentiles = np.random.default_rng(0).normal(size=(3, 5, 8)), [0.1, 50, 90]
    bounds = np.array([np.percentile(*pair, axis=1) for pair in zip(returns, percentiles, strict=True)])
    arguments = torch.tensor(returns).flatten(1), *Percentiles.of(percentiles, 8, torch.device("cpu"))
    for function in (select, select.__wrapped__):  # the second is what a GPU runs
        bound, elite = function(*arguments, group_size=8)
        np.testing.assert_allclose(bound, bounds.mean(1))
        np.testing.assert_array_equal(elite.view(3, 5, 8), returns >= bounds[..., None])


def test_a_hundred_distinct_returns_give_thirty_elites():
    assert elites_of(range(100)) == list(range(70, 100))


@pytest.mark.parametrize("percentile", range(1, 101))
def test_a_return_exactly_at_the_bound_is_elite(percentile):
    assert elites_of(range(101), percentile)[0] == percentile


@pytest.mark.parametrize(("returns", "expected"), [([5], []), ([5, 7], [1]), ([7, 5, 6], [0])])
def test_tiny_batches(returns, expected):
    assert elites_of(returns) == expected


def test_sparse_rewards_make_only_the_winners_elite():
    returns = [0] * 98 + [1, 1]
    assert elites_of(returns) == [98, 99]
    assert len(elites_of(returns, keep_worst=True)) == 100
