import pytest

import fastcem
from benchmarks.scoring import TARGETS, true_return
from fastcem.presets import BY_ENVIRONMENT
from tests.support import plan_for, read_metrics, train


@pytest.mark.parametrize("env_id", TARGETS)
def test_each_preset_solves_its_environment_in_gymnasium(env_id):
    summary = train(env_id=env_id, seed=7)
    assert (summary.solved, summary.backend) == (True, "fused")
    mean, error = true_return(env_id, summary.run_dir, episodes=100)
    assert mean + 3 * error >= TARGETS[env_id] - 1e-9


def test_doing_nothing_is_not_solving():
    summary = train(
        env_id="MountainCarContinuous-v0",
        noise=0.001,
        learning_rate=1e-9,
        normalize=False,
        max_iterations=3,
        episodes=8,
    )
    assert summary.solved is False and summary.eval_return < 1


@pytest.mark.parametrize("target", [None, float("inf")])
def test_held_actions_break_a_tie(target):
    rows = read_metrics(train(env_id="MountainCar-v0", max_iterations=4, target_return=target).run_dir)
    assert (rows[0]["reward_mean"], rows[0]["elites"]) == ("-200.0", "0")
    assert float(rows[1]["reward_mean"]) > -200


def test_gamma_ranks_but_is_not_reported():
    iteration = fastcem.Trainer(fastcem.Config(gamma=0.9)).step()
    assert iteration.returns.tolist() == iteration.episodes.lengths.tolist() and 9 < iteration.bound < 10


@pytest.mark.parametrize(
    ("given", "expected"),
    [({"episodes": 100}, (100, 10)), ({"episodes": 97}, (97, 0)), ({"group_size": 10}, (520, 10))],
)
def test_a_default_batch_or_group_gives_way_to_a_given_one(given, expected):
    method = plan_for(env_id="Acrobot-v1", **given).method
    assert (method.episodes, method.group_size) == expected


def test_envs_lists_every_preset():
    assert set(BY_ENVIRONMENT) <= {line.partition(" ")[0] for line in fastcem.list_envs().splitlines()}
