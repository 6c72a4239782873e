"""The built-in dynamics against Gymnasium's, a step at a time from the same state, so that no drift builds up."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

from fastcem import Config, InputError, xp
from fastcem.envs.built_in import CLASSIC
from fastcem.envs.lookup import find_task
from fastcem.policy.heads import for_env
from fastcem.tracing.streams import uniform
from tests.support import all_pairs, plan_for, play

# For each part of the state: a range that takes in its edges, and values at them.
STATES = {
    "CartPole-v1": [(-2.6, 2.6, 2.4), (-4, 4, 0), (-0.25, 0.25, 0.2094), (-4, 4, 0)],
    "Acrobot-v1": [(-np.pi, np.pi, np.pi), (-np.pi, np.pi, -np.pi), (-12.5, 12.5, 4 * np.pi), (-28, 28, -9 * np.pi)],
    "MountainCar-v0": [(-1.2, 0.6, -1.2), (-0.07, 0.07, 0.07)],
    "MountainCarContinuous-v0": [(-1.2, 0.6, -1.2), (-0.07, 0.07, -0.07)],
    "Pendulum-v1": [(-83, 83, 0), (-8, 8, 8)],
}
GRIDS = [
    ("FrozenLake-v1", {}),
    ("FrozenLake8x8-v1", {}),
    ("FrozenLake-v1", {"desc": ["SFH", "FFS", "HFG"], "is_slippery": False}),
    ("Taxi-v4", {}),
    ("Taxi-v4", {"is_rainy": True}),
    ("CliffWalking-v1", {}),
    ("CliffWalkingSlippery-v1", {}),
]


def assert_steps_match(env_id, monkeypatch, episodes, tolerance, **settings):
    """The real dynamics and kernels, started anywhere, and with the state that they start from as more features."""
    dynamics, size = find_task(Config(env_id=env_id)).played_by, len(STATES[env_id])

    def reset(stream):
        at_edge = [uniform(stream, 10 + index) < 0.2 for index in range(size)]
        drawn = [xp.floor(uniform(stream, index, *each[:2]) * 4096) / 4096 for index, each in enumerate(STATES[env_id])]
        return *(xp.where(at, each[2], x) for at, each, x in zip(at_edge, STATES[env_id], drawn, strict=True)), 0, 0

    def step(state, action, stream):
        following, reward, terminated = dynamics.step(state[:size], action, stream)
        return (*following, reward, terminated), 0, False

    space = gymnasium.spaces.Box(-np.inf, np.inf, (size + 2 + dynamics.observation_space.shape[0],))
    probe = replace(
        dynamics, reset=reset, step=step, observe=lambda s: (*s, *dynamics.observe(s[:size])), observation_space=space
    )
    monkeypatch.setattr(f"fastcem.envs.{CLASSIC[gymnasium.spec(env_id).entry_point].replace(':', '.')}", probe)
    plan = plan_for(env_id=env_id, episodes=episodes, max_episode_steps=2, hidden=[4], noise=2, **settings)
    observations, actions = (tensor.cpu().numpy() for tensor in all_pairs(play(plan)[1]))

    env = gymnasium.make(env_id).unwrapped
    assert (env.observation_space, env.action_space) == (dynamics.observation_space, dynamics.action_space)
    for before, after, action in zip(
        observations[::2], observations[1::2], for_env(plan.agent.head, actions[::2]), strict=True
    ):
        env.reset()
        exact = [edge if np.float32(edge) == x else x for x, (*_, edge) in zip(before, STATES[env_id], strict=False)]
        env.state = np.array(exact, float)
        observation, reward, terminated, _, _ = env.step(action)
        np.testing.assert_allclose(after[size:], [reward, terminated, *observation], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("env_id", STATES)
def test_steps_match_across_the_state_space_and_its_edges(backend, env_id, monkeypatch):
    assert_steps_match(env_id, monkeypatch, 1500, 1e-6, backend=backend)


@pytest.mark.parametrize("env_id", [*STATES, "Taxi-v4"])
def test_starts_are_distributed_as_in_gymnasium(backend, env_id):
    _, buffer = play(plan_for(env_id=env_id, backend=backend, episodes=4000, max_episode_steps=1))
    ours, env = all_pairs(buffer)[0].numpy(), gymnasium.make(env_id).unwrapped
    env.reset(seed=0)
    theirs = np.array([env.reset()[0] for _ in ours], np.float32).reshape(ours.shape)
    for own, other in zip(np.sort(ours.T), np.sort(theirs.T), strict=True):
        assert np.abs(own.searchsorted(own) - other.searchsorted(own)).max() < 3 * len(own) ** 0.5  # Smirnov's test
    if ours.std(0).all():
        np.testing.assert_allclose(np.corrcoef(ours.T), np.corrcoef(theirs.T), atol=0.1)


@pytest.mark.parametrize(("env_id", "options"), GRIDS)
def test_grids_follow_gymnasiums_tables(backend, env_id, options):
    plan = plan_for(env_id=env_id, env_kwargs=options, backend=backend, episodes=2000, max_episode_steps=30)
    (_, buffer), env = play(plan), gymnasium.make(env_id, **options).unwrapped
    states, actions = (tensor.flatten().long().tolist() for tensor in all_pairs(buffer))
    surprise, variance, first = 0, 0, 0
    for length, total in zip(buffer.lengths[0].tolist(), buffer.returns[0].tolist(), strict=True):
        assert env.initial_state_distrib[states[first]] > 0
        totals = {0}  # that the tables allow: on a slippery cliff, two outcomes may lead to one state
        for row in range(first, last := first + length - 1):
            outcomes = env.P[states[row]][actions[row]]
            matching = [each for each in outcomes if each[1] == states[row + 1] and not each[3]]
            totals = {so_far + each[2] for so_far in totals for each in matching}
            going = [each for each in outcomes if not each[3]]
            chance = sum(each[0] for each in going if each[1] == going[0][1]) / sum(each[0] for each in going)
            surprise, variance = surprise + (states[row + 1] == going[0][1]) - chance, variance + chance * (1 - chance)
        endings = [each[2] for each in env.P[states[last]][actions[last]] if each[3] or length == 30]
        assert total in {so_far + reward for so_far in totals for reward in endings}
        first += length
    assert abs(surprise) <= 4 * variance**0.5 + 1e-6


@pytest.mark.parametrize(("env_id", "limit", "threshold"), [("CartPole-v0", 200, 195), ("CartPole", 500, 475)])
def test_limit_and_target_come_from_gymnasium(env_id, limit, threshold):
    plan = plan_for(env_id=env_id)
    assert (plan.task.time_limit, plan.target) == (limit, threshold)


@pytest.mark.parametrize(
    ("env_id", "options", "backend", "target"),
    [
        ("CartPole-v1", {"sutton_barto_reward": True}, "gymnasium", None),
        ("CartPole-v1", {"sutton_barto_reward": False, "max_episode_steps": 500}, "fused", 475),
        ("Pendulum-v1", {"g": 9.81}, "gymnasium", None),
        ("FrozenLake-v1", {"is_slippery": False}, "fused", None),
        ("FrozenLake-v1", {"is_slippery": True}, "fused", 0.72),
        ("Taxi-v4", {"fickle_passenger": True}, "gymnasium", None),
    ],
)
def test_dynamics_and_targets_stand_in_only_for_the_same_task(env_id, options, backend, target):
    plan = plan_for(env_id=env_id, env_kwargs=options)
    assert (plan.backend.name, plan.target) == (backend, target)


@pytest.mark.parametrize(("options", "cause"), [({"map_name": None}, "new map"), ({"is_slippery": "false"}, "quotes")])
def test_misleading_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        plan_for(env_id="FrozenLake-v1", env_kwargs=options)


def test_an_id_registered_anew_is_not_taken_for_the_stock_one(monkeypatch):
    monkeypatch.setattr(gymnasium.registry["Acrobot-v1"], "entry_point", "tests.probes.plain:Endless")
    plan = plan_for(env_id="Acrobot-v1", rank="episodes")
    assert (plan.backend.name, plan.method.episodes) == ("gymnasium", 128)
    assert torch.equal(play(plan, greedy=True)[1].lengths, torch.full((1, 128), 500))
