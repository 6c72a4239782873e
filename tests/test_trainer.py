"""The method, and when a run is called solved."""

import math
import re

import numpy as np
import pytest
import torch

from examples import plain_cem
from fastcem import Config, Trainer, TrainingError, evaluate, load_policy
from tests.support import as_module, constant_policy, flat, layers_of, plan_for, read_metrics, train


@pytest.mark.parametrize("hidden", [[128], [20, 9]])
def test_iterations_match_the_plain_example(backend, hidden):
    trainer = Trainer(Config(preset="tutorial", backend=backend, hidden=hidden))
    net = as_module(layers_of(trainer.policy))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for _ in range(8):
        iteration = trainer.step()

        episodes = [plain_cem.Episode(*episode, len(episode.actions)) for episode in iteration.episodes]
        returns = [episode.total_reward for episode in episodes]
        bound, elites = plain_cem.select(episodes)
        loss = plain_cem.imitate(net, optimizer, elites)

        assert len(returns) == 16
        assert iteration.bound == pytest.approx(bound)
        assert iteration.elite.tolist() == [value >= bound for value in returns]
        assert iteration.loss == pytest.approx(loss, rel=1e-5)
        assert trainer.state.progress.reward_mean == np.mean(returns)
        torch.testing.assert_close(trainer.state.adam.weights[0], flat(net, torch.detach), rtol=0, atol=2e-5)


def test_the_plain_example_learns(capsys, monkeypatch):
    monkeypatch.setattr(plain_cem, "TARGET", 50)
    plain_cem.main()
    assert 2 < capsys.readouterr().out.count("reward_mean") < 30


def test_the_tutorial_preset_prints_each_iteration_and_stops_above_180(capsys):
    summary = train(preset="tutorial")
    output = capsys.readouterr().out
    means = [float(row["reward_mean"]) for row in read_metrics(summary.run_dir)]
    lines = re.findall(r"^\d+: loss=\d\.\d{3}, reward_mean=\d+\.\d, reward_bound=\d+\.\d$", output, re.MULTILINE)
    assert len(lines) == summary.iterations and "Solved!" in output
    assert means[-1] > 180 >= max(means[:-1])
    assert 180 < plan_for(preset="tutorial").target < 180.001


@pytest.mark.parametrize(("backend", "seed"), [("torch", 0), *(("fused", seed) for seed in range(5))])
def test_defaults_solve_cartpole_in_gymnasium(backend, seed):
    summary = train(backend=backend, seed=seed)
    assert (summary.solved, summary.stop_reason, summary.backend) == (True, "solved", backend)

    score = evaluate(summary.run_dir, episodes=200, seed=seed).mean_return
    assert score >= 475
    assert summary.eval_return == pytest.approx(score, abs=10)


def test_equal_seeds_give_equal_runs_and_others_differ(backend):
    def weights(seed):
        trainer = Trainer(Config(backend=backend, seed=seed))
        trainer.step()
        return trainer.state.adam.weights

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2**32 + 1))


def test_each_batch_has_new_episodes_and_the_caller_keeps_the_old():
    trainer = Trainer(Config(max_episode_steps=3))
    first = trainer.step()
    seen = first.episodes[0].observations.clone()
    second = trainer.step()
    assert torch.equal(first.episodes[0].observations, seen)
    assert not torch.equal(second.episodes[0].observations[0], seen[0])
    assert first.episodes[0].observations.untyped_storage().nbytes() == seen.nbytes
    with pytest.raises(TypeError, match="pairs"):
        first.episodes[first.elite]


def test_run_goes_on_from_earlier_steps_within_the_same_budget():
    trainer = Trainer(Config(max_iterations=5))
    for _ in range(3):
        trainer.step()
    first, second, unbroken = trainer.run(), trainer.run(), train(max_iterations=5)
    assert first.env_steps == second.env_steps == unbroken.env_steps
    assert first.steps_per_second == first.env_steps / first.train_seconds
    assert second.train_seconds > first.train_seconds


def test_equal_returns_give_no_update_and_an_explanation(backend, capsys):
    trainer = Trainer(Config(backend=backend, max_episode_steps=3, target_return=10, max_iterations=4))
    before = trainer.state.adam.weights.clone()
    summary = trainer.run()
    assert torch.equal(trainer.state.adam.weights, before)
    assert (summary.solved, summary.updates, summary.elite_steps) == (False, 0, 0)
    assert [row["loss"] for row in read_metrics(summary.run_dir)] == ["0.0"] * 4
    assert "Every episode of the last batch returned 3" in capsys.readouterr().out


@pytest.mark.parametrize("episodes", [1, 2, 3])
def test_tiny_batches_run(backend, episodes):
    summary = train(backend=backend, episodes=episodes, max_iterations=3)
    assert summary.iterations == 3 and (summary.updates > 0) == (episodes > 1)


def test_solved_needs_the_lower_confidence_bound_not_the_mean():
    # The mean is 50.5 with a standard error of 4.4, whatever the policy.
    settings = {"env_id": "Coin-v0", "eval_every": 1, "max_iterations": 30, "episodes": 8}
    unearned = train(target_return=50, **settings)
    assert unearned.solved is False
    assert max(float(row["eval_return"]) for row in read_metrics(unearned.run_dir)) > 55
    assert train(target_return=35, **settings).solved


def test_the_reported_return_comes_from_fresh_episodes():
    summary = train(env_id="Spinner-v0", max_iterations=1)
    assert summary.eval_return != float(read_metrics(summary.run_dir)[-1]["eval_return"])


def test_a_policy_is_tried_once_its_elites_reach_the_target(capsys):
    summaries = [train(seed=seed) for seed in range(9)]
    assert "Training samples its actions" in capsys.readouterr().out
    firsts = [next(row for row in read_metrics(each.run_dir) if row["eval_return"]) for each in summaries]
    assert all(float(row["reward_bound"]) >= 475 > float(row["reward_mean"]) for row in firsts)
    assert all(each.solved and evaluate(each.run_dir, episodes=500).mean_return >= 475 for each in summaries)
    on_batch = [train(seed=seed, stop_on="batch") for seed in range(9)]
    assert sum(each.env_steps for each in summaries) < 0.75 * sum(each.env_steps for each in on_batch)
    assert not any(row["eval_return"] for each in on_batch for row in read_metrics(each.run_dir))


def test_evaluation_takes_under_a_tenth_of_a_long_run():
    summary = train(target_return=math.inf, max_iterations=1000)
    assert (summary.solved, summary.stop_reason) == (None, "max_iterations")
    assert 0.03 < summary.eval_steps / (summary.eval_steps + summary.env_steps) < 0.1


def test_evaluation_stays_rare_when_batches_reach_the_target_and_evaluations_do_not():
    summary = train(env_id="Coin-v0", target_return=52, max_iterations=1000, episodes=32, group_size=0)
    assert summary.solved is False
    assert summary.eval_steps < 0.1 * summary.env_steps


@pytest.mark.parametrize("preset", ["default", "tutorial"])
def test_stock_targets_hold_only_for_the_stock_task(preset):
    assert plan_for(preset=preset, max_episode_steps=500).target is not None
    summary = train(preset=preset, max_episode_steps=600, max_iterations=100)
    assert (summary.solved, summary.iterations) == (None, 100)


def test_budgets():
    by_steps = train(total_timesteps=10_000)
    assert by_steps.stop_reason == "total_timesteps"
    assert int(read_metrics(by_steps.run_dir)[-2]["env_steps"]) < 10_000 <= by_steps.env_steps

    by_time = train(max_seconds=0.05, target_return=math.inf)
    assert by_time.stop_reason == "max_seconds" and by_time.train_seconds >= 0.05

    assert train(max_episode_steps=3).iterations == 1000
    assert train(max_episode_steps=3, episodes=10, total_timesteps=1200 * 10 * 3).iterations == 1200


def test_a_non_finite_value_names_the_environment_and_the_step(backend, tmp_path):
    trainer = Trainer(Config(env_id="Faulty-v0", backend=backend, run_dir=tmp_path))
    before = trainer.policy
    with pytest.raises(TrainingError, match=r"Faulty-v0 gave a non-finite observation or reward at step 5 "):
        trainer.run()
    torch.testing.assert_close(layers_of(load_policy(tmp_path)), layers_of(before), rtol=0, atol=0)


def test_a_non_finite_loss_stops_the_run_before_the_update(backend):
    trainer = Trainer(Config(backend=backend))
    weights = constant_policy(trainer.plan, [0.0, 0.0])
    (_, hidden_bias), (head, _) = trainer.plan.agent.model.layers(weights[0])
    hidden_bias[:], head[:, 1] = 1e30, 1e30
    trainer.state = trainer.state._replace(policy=weights)
    with pytest.raises(TrainingError, match="loss is not finite in iteration 1"):
        trainer.step()
    assert trainer.state.policy is weights and trainer.state.iterations == 0


def test_torch_global_settings_are_neither_used_nor_changed(backend):
    expected = train(backend=backend, max_iterations=2)
    threads, random_state = torch.get_num_threads(), torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.device("meta"):
            summary = train(backend=backend, max_iterations=2, threads=3)
    finally:
        torch.set_default_dtype(torch.float32)
    assert (summary.env_steps, summary.eval_return) == (expected.env_steps, expected.eval_return)
    assert torch.get_num_threads() == threads and torch.equal(torch.get_rng_state(), random_state)
