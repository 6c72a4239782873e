"""The Triton kernels, through the product's launch code, against torch on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, MultiDiscrete

from fastcem import Config, Trainer, load_policy
from fastcem.episodes.interfaces import Request
from fastcem.tracing.streams import STICKY
from tests.cuda.probes import assert_pythons_results
from tests.probes.plain import Echo
from tests.support import all_pairs, assert_right_gradient, constant_policy, new_buffer, plan_for, play, train
from tests.test_dynamics import STATES, assert_steps_match

on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

# The interpreter takes a millisecond for a few operations, so without a GPU the networks are small.
SHAPES = [
    ("CartPole-v1", [1], 1),
    ("CartPole-v1", [10], 131),
    ("CartPole-v1", [37, 5], 129),
    ("Spinner-v0", [7], 45),
    ("Spinner-v0", [3, 34, 2], 7),
    ("Coin-v0", [133], 3),
    ("Drone-v0", [3], 5),
    ("Ladder-v0", [3], 9),
    ("ManyChoices-v0", [3], 9),
    ("ManyParts-v0", [3], 5),
    ("TableOfParts-v0", [3], 5),
    *((env_id, [4], 6) for env_id in ("Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1")),
    ("FrozenLake-v1", [4], 33),
    ("Taxi-v4", [4], 9),
    *(
        pytest.param(env_id, hidden, 1001, marks=on_a_gpu)
        for env_id in ("CartPole-v1", "Spinner-v0", "Coin-v0")
        for hidden in ([100], [128], [512], [64, 64], [256, 256])
    ),
    pytest.param("Bandit-v0", [9], 77, marks=on_a_gpu),
]


def on_cpu(tensors):
    return [tensor.cpu() for tensor in tensors]


@pytest.mark.parametrize(("env_id", "hidden", "episodes"), SHAPES)
def test_kernels_match_torch(cuda, env_id, hidden, episodes):
    settings = {
        "env_id": env_id,
        "hidden": hidden,
        "episodes": episodes,
        "max_episode_steps": 13 if episodes > 9 else 6,
    }
    fused, plain = plan_for(**settings, **cuda), plan_for(**settings, backend="torch")
    weights = 2 * fused.agent.model.initial_weights(torch.tensor([episodes]))
    for options in ({"greedy": True}, {"group_size": 3, "gamma": 0.9, "sticky": STICKY}):
        (placed, ours), (_, theirs) = (play(plan, weights, (9,), 10**12, **options) for plan in (fused, plain))
        assert torch.equal(ours.lengths.cpu(), theirs.lengths)
        torch.testing.assert_close(on_cpu(all_pairs(ours)), list(all_pairs(theirs)), rtol=0, atol=1e-4)
        totals = on_cpu([ours.returns, ours.scores])
        torch.testing.assert_close(totals, [theirs.returns, theirs.scores], rtol=0, atol=1e-3)
    assert_right_gradient(fused, placed, ours)


def test_whole_numbers_give_pythons_results(cuda):
    _, buffer = play(plan_for(env_id="Sums-v0", hidden=[4], episodes=1024, **cuda))
    assert_pythons_results(all_pairs(buffer)[0])


def test_a_uniform_number_stays_below_its_bound(cuda):
    _, buffer = play(plan_for(env_id="FarDraw-v0", hidden=[4], episodes=128, **cuda))
    assert all_pairs(buffer)[0].unique().tolist() == [0, 1]


@pytest.mark.parametrize("choices", [[2, 3], [2, 70]])
def test_an_external_environment_feeds_the_gradient_kernel(cuda, choices):
    plan = plan_for(Echo.maker(Box(-1, 1, (3,)), MultiDiscrete(choices)), hidden=[6], episodes=9, device="cuda")
    assert type(plan.backend.recorded_cross_entropy).__name__ == "CudaCrossEntropy"
    assert_right_gradient(plan, *play(plan))


@pytest.mark.parametrize("hidden", [[5], [5, 5]])
def test_a_run_in_a_stack_is_the_run_alone(cuda, hidden):
    plan = plan_for(hidden=hidden, episodes=171, max_episode_steps=12, **cuda)
    weights, stack = play(plan, seeds=(1, 2, 3))
    elite = stack.lengths == stack.lengths.new_tensor([[11], [1000], [10]])
    losses, gradients = plan.backend.recorded_cross_entropy(weights, stack, elite)
    assert losses[1] == 0 and not gradients[1].any()
    own_weights, alone = play(plan, seeds=(3,))
    loss, gradient = plan.backend.recorded_cross_entropy(own_weights, alone, elite[[2]])
    assert all(map(torch.equal, all_pairs(stack, 2), all_pairs(alone)))
    assert loss > 0
    torch.testing.assert_close((losses[2], gradients[2]), (loss[0], gradient[0]))


@pytest.mark.parametrize("hidden", [[4], [4, 4]])
@pytest.mark.parametrize("logits", [[1e4, -1e4, 0], [-1e4, 1e4, 0], [-1e4, 0, 1e4]])
def test_huge_logits_give_valid_actions_and_a_finite_loss(cuda, logits, hidden):
    plan = plan_for(env_id="Coin-v0", hidden=hidden, episodes=9, max_episode_steps=2, **cuda)
    weights, buffer = play(plan, constant_policy(plan, logits))
    loss, gradient = plan.backend.recorded_cross_entropy(weights, buffer, buffer.lengths > 0)
    assert set(all_pairs(buffer)[1].flatten().tolist()) == {np.argmax(logits)}
    assert float(loss) == 0 and not gradient.any()


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_non_finite_observation_or_reward_ends_its_episode_at_that_step(cuda):
    _, buffer = play(plan_for(env_id="Faulty-v0", hidden=[4], episodes=100, **cuda))
    fault = buffer.observations[0, buffer.starts[0], 0]
    faulty = (fault < 1) | (fault > 2)
    assert torch.equal(buffer.lengths[0], torch.where(faulty, 5, 10))
    assert torch.equal(buffer.returns[0].isfinite(), ~faulty)


@pytest.mark.parametrize("hidden", [[4], [4, 4]])
def test_offsets_past_two_to_the_31(cuda, hidden):
    """The second run's observations start past 2^31 elements. On a CPU, only the touched pages are real."""
    plan = plan_for(hidden=hidden, episodes=5, max_episode_steps=3, **cuda)
    weights, small = play(plan, seeds=(1, 2))
    if weights.is_cuda and torch.cuda.mem_get_info()[0] < 24e9:
        pytest.skip("needs 24 GB on the card")

    def vast(name):
        like = getattr(small, name)
        shape = (2, 2**29 + 16, *like.shape[2:])
        if like.is_cuda:
            return like.new_empty(shape)
        return torch.from_numpy(np.memmap(name, like.numpy().dtype, "w+", shape=shape))

    seeds = small.lengths.new_tensor([1, 2])
    large = replace(new_buffer(plan, 2, 5), **{name: vast(name) for name in ("observations", "actions", "slopes")})
    plan.backend.collector.play(Request(weights, seeds, 0 * seeds, 0), large)
    assert all(map(torch.equal, all_pairs(large, 1), all_pairs(small, 1)))
    gradients = [
        plan.backend.recorded_cross_entropy(weights, buffer, small.lengths > 0)[1] for buffer in (large, small)
    ]
    assert torch.equal(*gradients)


def test_a_short_run_raises_the_return(cuda):
    trainer = Trainer(Config(hidden=[4], episodes=32, max_episode_steps=25, learning_rate=0.5, quiet=True, **cuda))
    returns = [float(trainer.step().returns.mean()) for _ in range(4)]
    assert returns[-1] > returns[0] + 4


@on_a_gpu
@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_the_defaults_solve_cartpole_and_the_policy_loads_on_the_cpu(backend):
    summary = train(device="cuda", backend=backend)
    assert summary.solved and summary.eval_return >= 475
    assert load_policy(summary.run_dir).act([0, 0, 0.1, 1]) == 1


@on_a_gpu
@pytest.mark.parametrize("hidden", [[128], [64, 64]])
def test_equal_seeds_give_equal_bits(hidden):
    trainers = [Trainer(Config(device="cuda", backend="fused", hidden=hidden)) for _ in range(2)]
    for trainer in trainers * 5:
        trainer.step()
    assert torch.equal(trainers[0].state.adam.weights, trainers[1].state.adam.weights)


@pytest.mark.parametrize("env_id", STATES)
def test_steps_match_gymnasiums_within_float32(cuda, env_id, monkeypatch):
    assert_steps_match(env_id, monkeypatch, 128, 5e-3 if env_id == "Acrobot-v1" else 1e-4, **cuda)
