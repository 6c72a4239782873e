"""What every collector must do."""

from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

from fastcem import Config, Trainer
from fastcem.tracing.streams import STICKY
from tests.support import all_pairs, assert_right_gradient, constant_policy, plan_for, play, train

BY_NAME = ["fused", "torch", "gymnasium"]
VECTORS = [mode.name for mode in AutoresetMode]
ENVPOOL = pytest.param("envpool", marks=pytest.mark.skipif(not find_spec("envpool"), reason="needs EnvPool"))

every_collector = pytest.mark.parametrize("way", [*BY_NAME, "factory", *VECTORS, ENVPOOL])
for_probes = pytest.mark.parametrize("way", [*BY_NAME, *VECTORS])  # EnvPool has only its own environments


def settings_for(way, env_id, num_envs=9, limit=None):
    settings = {"max_episode_steps": limit, "threads": 1}
    if way == "factory":
        return settings | {"env": lambda: gymnasium.make(env_id), "num_envs": num_envs}
    if way in VECTORS:
        options = {"autoreset_mode": AutoresetMode[way]}
        return settings | {"env": gymnasium.make_vec(env_id, min(num_envs, 70), "sync", options)}
    return settings | {"env_id": env_id, "backend": way, "num_envs": num_envs}


def trainer_for(env=None, **settings):
    return Trainer(Config(quiet=True, **settings), env=env)


@every_collector
@pytest.mark.parametrize("limit", [1, 3])
def test_the_time_limit_ends_episodes_and_nothing_else_is_stored(way, limit):
    trainer = trainer_for(episodes=70, **settings_for(way, "CartPole-v1", limit=limit))
    for _ in range(3):
        iteration = trainer.step()
        assert iteration.returns.tolist() == iteration.episodes.lengths.tolist() == [limit] * 70
        starts = torch.stack([episode.observations[0] for episode in iteration.episodes])
        assert starts.abs().max() <= 0.05 and len(starts.unique(dim=0)) == 70
    assert trainer.state.progress.env_steps == 3 * 70 * limit


@every_collector
@pytest.mark.parametrize("num_envs", [5, 40])
def test_recorded_episodes_replay_in_gymnasium_and_give_the_right_gradient(way, num_envs):
    plan, env = (
        plan_for(episodes=23, **settings_for(way, "CartPole-v1", num_envs)),
        gymnasium.make("CartPole-v1").unwrapped,
    )
    weights, buffer = play(plan, gamma=0.5)
    for episode, length in enumerate(buffer.lengths[0].tolist()):
        observations, actions = buffer.pairs(0, [episode])
        env.reset()
        for step, (observation, action) in enumerate(zip(observations.numpy(), actions, strict=True), 1):
            env.state = observation.astype(float)
            following, _, terminated, _, _ = env.step(int(action))
            assert terminated == (step == length)
            assert terminated or np.allclose(following, observations[step], rtol=0, atol=1e-6)
        assert (buffer.returns[0, episode], buffer.scores[0, episode]) == (length, pytest.approx(2 - 2 * 0.5**length))
    assert_right_gradient(plan, weights, buffer)


@every_collector
def test_truncation_ends_an_episode_and_continuous_actions_have_their_noise(way):
    plan = plan_for(episodes=16, noise=0.7, **settings_for(way, "Pendulum-v1"))
    weights, buffer = play(plan, constant_policy(plan, [0.5]))
    actions = all_pairs(buffer)[1]
    assert buffer.lengths.tolist() == [[200] * 16]
    assert (actions.mean(), actions.std()) == pytest.approx((np.tanh(0.5), 0.7), abs=0.05)
    assert (actions - np.tanh(0.5)).abs().lt(0.7).float().mean() == pytest.approx(0.683, abs=0.03)
    assert_right_gradient(plan, weights, buffer)


@every_collector
@pytest.mark.parametrize(("limit", "expected"), [(50, -50), (None, -1000)])
def test_always_up_on_the_cliff_ends_at_the_limit(way, limit, expected):
    plan = plan_for(episodes=3, **settings_for(way, "CliffWalking-v1", 2, limit))
    _, buffer = play(plan, constant_policy(plan, [1e4, 0, 0, 0]))
    assert buffer.returns.tolist() == [[expected] * 3]
    assert buffer.pairs(0, [1])[0][:5].flatten().tolist() == [36, 24, 12, 0, 0]


@every_collector
def test_equal_seeds_give_equal_runs_and_others_differ(way):
    def weights(seed):
        trainer = trainer_for(seed=seed, episodes=16, **settings_for(way, "CartPole-v1"))
        for _ in range(3):
            trainer.step()
        return trainer.policy.weights

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2**32 + 1))


@every_collector
def test_action_frequencies_follow_the_softmax(way):
    plan, logits = plan_for(episodes=500, **settings_for(way, "MountainCar-v0", 50, 20)), [1, -1, 0.5]
    actions = all_pairs(play(plan, constant_policy(plan, logits))[1])[1].flatten()
    expected = np.exp(logits) / np.exp(logits).sum()
    standard_errors = np.sqrt(expected * (1 - expected) / len(actions))
    assert (np.abs(np.bincount(actions) / len(actions) - expected) < 4 * standard_errors).all()


@every_collector
@pytest.mark.parametrize("logits", [[1e4, -1e4, 0], [-1e4, 0, 1e4]])
def test_huge_logits_give_valid_actions_and_a_finite_loss(way, logits):
    plan = plan_for(episodes=8, **settings_for(way, "MountainCar-v0", limit=5))
    weights, buffer = play(plan, constant_policy(plan, logits))
    loss, gradient = plan.backend.recorded_cross_entropy(weights, buffer, buffer.lengths > 0)
    assert all_pairs(buffer)[1].unique().tolist() == [np.argmax(logits)]
    assert float(loss) == pytest.approx(0, abs=1e-5) and gradient.abs().max() < 1e-6


@for_probes
@pytest.mark.parametrize("num_envs", [7, 5000])
def test_short_episodes_are_not_favoured(way, num_envs):
    settings, margin = settings_for(way, "Coin-v0", num_envs) | {"group_size": 0}, 4 * 49.5 / 210**0.5
    iteration = trainer_for(episodes=210, **settings).step()
    assert set(iteration.returns.tolist()) == {1, 100}
    assert iteration.returns.mean() == pytest.approx(50.5, abs=margin)
    for episode in iteration.episodes:
        assert episode.observations[:, 0].tolist() == list(range(len(episode.actions)))
    assert train(max_iterations=1, episodes=4, eval_episodes=210, **settings).eval_return == pytest.approx(
        50.5, abs=margin
    )


@for_probes
def test_a_non_finite_observation_or_reward_ends_its_episode_at_that_step(way):
    _, buffer = play(plan_for(episodes=100, **settings_for(way, "Faulty-v0")))
    fault = buffer.observations[0, buffer.starts[0], 0]
    faulty = (fault < 1) | (fault > 2)
    assert torch.equal(buffer.lengths[0], torch.where(faulty, 5, 10))
    assert torch.equal(buffer.returns[0].isfinite(), ~faulty)


@pytest.mark.parametrize("way", BY_NAME)
def test_the_episodes_do_not_depend_on_num_envs(way):
    plans = [plan_for(episodes=40, **settings_for(way, "Spinner-v0", count)) for count in (1, 5, 33, 1000)]
    lengths = [play(plan)[1].lengths for plan in plans]
    assert all(torch.equal(each, lengths[0]) for each in lengths)


@pytest.mark.parametrize("way", BY_NAME)
def test_a_group_shares_its_start_and_luck_but_not_its_actions(way):
    plan = plan_for(episodes=24, **settings_for(way, "Drone-v0"))
    first_steps = play(plan, group_size=4)[1].pairs
    starts, actions = (torch.stack([first_steps(0, [episode])[part][0] for episode in range(24)]) for part in (0, 1))
    assert starts.unique_consecutive(dim=0, return_counts=True)[1].tolist() == [4] * 6
    assert len(actions.unique(dim=0)) == 24
    returns = play(plan, group_size=4, greedy=True)[1].returns.view(6, 4)
    assert returns.std(1).max() < 1e-4 < returns[:, 0].std()


@pytest.mark.parametrize("way", BY_NAME)
def test_holding_keeps_a_draw_for_1_to_128_steps(way):
    plan = plan_for(episodes=96, **settings_for(way, "Pendulum-v1", 32, 130))
    actions = all_pairs(play(plan, constant_policy(plan, [0]), sticky=STICKY)[1])[1].view(96, 130)
    assert set((actions == actions[:, :1]).sum(1).tolist()) == {2**power for power in range(8)}


@pytest.mark.parametrize("way", BY_NAME)
def test_a_run_in_a_stack_is_the_run_alone(way):
    plan = plan_for(backend=way, episodes=40)
    weights, stack = play(plan, seeds=(5, 6, 7))
    elite = stack.lengths > torch.tensor([[20], [1000], [15]])
    losses, gradients = plan.backend.recorded_cross_entropy(weights, stack, elite)
    assert losses[1] == 0 and not gradients[1].any()
    for run, seed in enumerate((5, 6, 7)):
        own_weights, alone = play(plan, seeds=(seed,))
        loss, gradient = plan.backend.recorded_cross_entropy(own_weights, alone, elite[[run]])
        assert all(map(torch.equal, all_pairs(stack, run), all_pairs(alone)))
        assert losses[run] == loss and torch.equal(gradients[run], gradient[0])
