"""The dynamics against Gymnasium's, a step at a time from the same state, so that no drift builds up."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv

from fastcem import Config, InputError, Trainer
from fastcem.envs import cartpole, find_task
from tests.support import plan_for, play


def gymnasium_step(state, action):
    env = CartPoleEnv()
    env.state = np.array(state, np.float64)
    _, reward, terminated, _, _ = env.step(int(action))
    return env.state, reward, terminated


def test_steps_match_across_the_state_space_and_its_edges():
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (2000, 4)) * [2.6, 4, 0.25, 4]
    limit = 12 * 2 * np.pi / 360
    edges = [[x, 0, angle, 0] for x in (0, 2.4, -2.4, np.nextafter(2.4, 3)) for angle in (0, limit, -limit, 0.2095)]
    states = np.concatenate([states, edges])
    actions = rng.integers(2, size=len(states))

    next_states, reward, fell = cartpole.step(tuple(torch.tensor(states).T), torch.tensor(actions).double())

    expected_states, expected_rewards, expected_ends = zip(*map(gymnasium_step, states, actions), strict=True)
    np.testing.assert_allclose(torch.stack(next_states, 1), expected_states, rtol=0, atol=1e-14)
    assert set(expected_rewards) == {reward}
    assert fell.tolist() == list(expected_ends)


def test_recorded_episodes_replay_in_gymnasium(backend):
    iteration = Trainer(Config(backend=backend, episodes=50)).step()
    for (observations, actions), episode_return in zip(iteration.episodes, iteration.returns, strict=True):
        states, rewards, ends = zip(*map(gymnasium_step, observations.numpy(), actions), strict=True)
        np.testing.assert_allclose(observations[1:], states[:-1], rtol=0, atol=5e-7)
        assert list(ends) == [False] * (len(actions) - 1) + [True]
        assert episode_return == sum(rewards)


def test_starts_are_uniform_and_independent(backend):
    _, buffer = play(plan_for(backend=backend, episodes=20_000, max_episode_steps=1))
    starts = buffer.observations[0, buffer.starts[0]].numpy()
    assert np.abs(starts).max() <= 0.05
    evenly_spread = np.linspace(-0.05, 0.05, len(starts))[:, None]
    assert np.abs(np.sort(starts, 0) - evenly_spread).max() < 0.1 * 2 / len(starts) ** 0.5  # Kolmogorov's test
    np.testing.assert_allclose(np.corrcoef(starts.T), np.eye(4), atol=0.03)


@pytest.mark.parametrize(("env_id", "limit", "threshold"), [("CartPole-v0", 200, 195), ("CartPole-v1", 500, 475)])
def test_limit_and_target_come_from_gymnasium(env_id, limit, threshold):
    plan = plan_for(env_id=env_id)
    assert (plan.task.time_limit, plan.target) == (limit, threshold)


@pytest.mark.parametrize("change", [{"entry_point": "my_envs:Pole"}, {"kwargs": {"sutton_barto_reward": True}}])
def test_an_id_registered_anew_is_not_taken_for_the_stock_one(monkeypatch, change):
    for name, value in change.items():
        monkeypatch.setattr(gymnasium.registry["CartPole-v1"], name, value)
    with pytest.raises(InputError, match="no built-in dynamics"):
        find_task("CartPole-v1")
