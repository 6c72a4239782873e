"""What every back end must do."""

import numpy as np
import pytest
import torch

from fastcem import Config, Trainer
from tests.support import all_pairs, constant_policy, plan_for, play, train


@pytest.mark.parametrize("limit", [1, 3])
def test_the_time_limit_ends_episodes_and_nothing_else_is_stored(backend, limit):
    trainer = Trainer(Config(backend=backend, max_episode_steps=limit, episodes=70, num_envs=9))
    for _ in range(3):
        iteration = trainer.step()
        assert iteration.returns.tolist() == iteration.episodes.lengths.tolist() == [limit] * 70
        assert all(episode.observations[0].abs().max() <= 0.05 for episode in iteration.episodes)
    assert trainer.progress.env_steps == 3 * 70 * limit


@pytest.mark.parametrize("num_envs", [7, 64, 5000])
def test_short_episodes_are_not_favoured(backend, num_envs):
    config = Config(env_id="Coin-v0", backend=backend, num_envs=num_envs, episodes=600, eval_episodes=600)
    iteration = Trainer(config).step()
    margin = 4 * 49.5 / 600**0.5
    assert set(iteration.returns.tolist()) == {1, 100}
    assert iteration.returns.mean() == pytest.approx(50.5, abs=margin)
    for episode in iteration.episodes:
        assert episode.observations[:, 0].tolist() == list(range(len(episode.actions)))

    summary = train(**vars(config) | {"max_iterations": 1, "episodes": 4})
    assert summary.eval_return == pytest.approx(50.5, abs=margin)


def test_the_episodes_do_not_depend_on_num_envs(backend):
    lengths = [play(plan_for(backend=backend, num_envs=count))[1].lengths for count in (1, 5, 33, 1000)]
    assert all(torch.equal(each, lengths[0]) for each in lengths)


@pytest.mark.parametrize(("env_id", "logits"), [("CartPole-v1", [0.3, -0.9]), ("Spinner-v0", [1, -2, 0.5, 0, 1.5])])
def test_action_frequencies_follow_the_softmax(backend, env_id, logits):
    plan = plan_for(env_id=env_id, backend=backend, episodes=30_000, max_episode_steps=4, hidden=[4])
    _, actions = all_pairs(play(plan, constant_policy(plan.network, logits))[1])
    expected = np.exp(logits) / np.exp(logits).sum()
    standard_errors = np.sqrt(expected * (1 - expected) / len(actions))
    assert (np.abs(np.bincount(actions) / len(actions) - expected) < 4 * standard_errors).all()


@pytest.mark.parametrize("logits", [[1e4, -1e4, 0], [-1e4, 1e4, 0], [-1e4, 0, 1e4]])
def test_huge_logits_give_valid_actions_and_a_finite_loss(backend, logits):
    plan = plan_for(env_id="Coin-v0", backend=backend)
    weights, buffer = play(plan, constant_policy(plan.network, logits))
    loss, gradient = plan.backend.cross_entropy(weights, buffer, buffer.lengths > 0)
    assert set(all_pairs(buffer)[1].tolist()) == {np.argmax(logits)}
    assert float(loss) == pytest.approx(0, abs=1e-6)
    assert gradient.abs().max() < 1e-6


def test_a_non_finite_observation_or_reward_ends_its_episode_at_that_step(backend):
    _, buffer = play(plan_for(env_id="Faulty-v0", backend=backend, episodes=100))
    fault = buffer.observations[0, buffer.starts[0], 0]
    faulty = (fault < 1) | (fault > 2)
    assert torch.equal(buffer.lengths[0], torch.where(faulty, 5, 10))
    assert torch.equal(buffer.returns[0].isfinite(), ~faulty)


def test_a_run_in_a_stack_is_the_run_alone(backend):
    plan = plan_for(backend=backend, episodes=40)
    weights, stack = play(plan, seeds=(5, 6, 7))
    elite = stack.lengths > torch.tensor([[20], [1000], [15]])
    losses, gradients = plan.backend.cross_entropy(weights, stack, elite)
    assert losses[1] == 0 and not gradients[1].any()
    for run, seed in enumerate((5, 6, 7)):
        own_weights, alone = play(plan, seeds=(seed,))
        loss, gradient = plan.backend.cross_entropy(own_weights, alone, elite[[run]])
        assert all(map(torch.equal, all_pairs(stack, run), all_pairs(alone)))
        assert losses[run] == loss and torch.equal(gradients[run], gradient[0])
