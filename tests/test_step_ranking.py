"""`--rank steps`, and the other changes to steps 3 and 4."""

import json
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from torch.distributions import Categorical, Normal

import fastcem
from examples import plain_cem
from fastcem import Config, InputError, Trainer, load_policy
from fastcem.backends.passes import passes_for
from fastcem.method.advantages import advantages_of
from fastcem.policy.heads import head_for
from fastcem.policy.loss import fit
from fastcem.policy.network import Network
from tests.probes.cue import Cue, bent, plain_loop
from tests.probes.plain import Echo
from tests.support import as_module, flat, layers_of, plan_for, read_metrics, train, weights_in, without_seconds

plain_cartpole = partial(gymnasium.make, "tests.probes.plain:Pole-v0")


def test_advantages_match_a_plain_loop():
    rng, lengths, truncated = np.random.default_rng(0), [1, 37, 2, 64, 65], [True, False, True, True, False]
    rewards, values = rng.normal(size=(2, sum(lengths)))
    expected, stop = np.zeros(sum(lengths)), 0
    for length, was_truncated in zip(lengths, truncated, strict=True):
        stop += length
        following, advantage = values[stop - 1] * was_truncated, 0
        for step in reversed(range(stop - length, stop)):
            expected[step] = advantage = rewards[step] + 0.9 * following - values[step] + 0.9 * 0.95 * advantage
            following = values[step]
    np.testing.assert_allclose(
        advantages_of(*map(torch.tensor, (rewards, values, lengths, truncated)), 0.9, 0.95), expected
    )


def test_slopes_match_autograd():
    torch.manual_seed(0)
    head = head_for(Dict(a=Box(-1, 1, (2,)), b=MultiDiscrete([3, 2])), 1)
    outputs, log_noise = torch.randn(9, 7, requires_grad=True), torch.randn(9, 2, requires_grad=True)
    actions, masks = torch.cat([torch.randint(2, (9, 2)), torch.randn(9, 2)], 1), torch.ones(9, 5)
    masks[::2, 2] = 0
    choices = [Categorical(logits=each) for each in outputs[:, :5].masked_fill(masks == 0, -1e9).split([3, 2], 1)]
    losses = -sum(each.log_prob(actions[:, part]) for part, each in enumerate(choices))
    losses = losses - Normal(outputs[:, 5:].tanh(), log_noise.exp()).log_prob(actions[:, 2:]).sum(1) - np.log(2 * np.pi)
    slopes, noise_slopes = torch.autograd.grad(losses.sum(), [outputs, log_noise], retain_graph=True)
    (entropy_slopes,) = torch.autograd.grad(sum(each.entropy().sum() for each in choices), outputs)
    ours = fit(head, outputs.detach(), actions, masks, log_noise.detach())
    torch.testing.assert_close(list(ours), [losses, slopes, entropy_slopes, noise_slopes], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("sizes", "count"), [((1, 1, 1), 1), ((7, 33, 12), 100), ((40, 64, 5, 70, 3), 33)])
def test_the_kernels_passes_match_autograd(sizes, count):
    torch.manual_seed(0)
    network = Network(sizes)
    weights, rows = network.initial_weights(torch.tensor([1]))[0], torch.randn(count, sizes[0])
    slopes, results = torch.randn(count, sizes[-1]), []
    for with_numba in (True, False):
        outputs, gradient_of = passes_for(network, with_numba=with_numba)(weights, rows)
        results.append((outputs, gradient_of(slopes)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_auto_chooses_by_what_the_environment_is_and_says_so():
    for plan, rank in [(plan_for(Cue), "steps"), (plan_for(env_id="Coin-v0"), "episodes")]:
        assert plan.method.rank == rank and "--rank auto" in plan.notes[0]
    assert plan_for(Cue, group_size=4).method.rank == plan_for(backend="gymnasium").method.rank == "episodes"
    with pytest.raises(InputError, match="--group-size is for ranking episodes"):
        plan_for(Cue, rank="steps", group_size=4)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_default_flags_solve_a_plain_environment_in_few_steps_at_any_scale_of_reward(scale):
    def make():
        return gymnasium.wrappers.TransformReward(plain_cartpole(), lambda reward: scale * reward)

    summary = train(make, target_return=90 * scale, threads=1)
    assert summary.solved and summary.env_steps < 20_000
    assert plain_loop(plain_cartpole(), load_policy(summary.run_dir), 30).mean() >= 90


def test_steps_are_ranked_on_compiled_dynamics_too(backend):
    summary = train(rank="steps", backend=backend, max_episode_steps=100, target_return=90)
    assert summary.solved and summary.env_steps < 20_000


def test_the_noise_is_learned_above_its_floor_unless_it_is_given():
    make = Echo.maker(Box(-1, 1, (2,)), Box(-1, 1, (2,)))
    learned, given = (train(make, max_iterations=30, threads=1, noise=noise).run_dir for noise in (None, 0.3))
    assert ((load_policy(learned).noise > 0.099) & (load_policy(learned).noise < 0.4)).all()
    np.testing.assert_allclose(load_policy(given).noise, 0.3, rtol=1e-6)
    assert json.loads((learned / "config.json").read_bytes())["noise"] is None


def test_a_batch_is_sized_by_its_steps_and_half_of_them_are_elite():
    trainer = Trainer(Config(threads=1), env=Cue)
    iterations = [trainer.step() for _ in range(4)]
    assert [len(each.episodes) for each in iterations] == [8, 32, 103, 103]
    assert len(iterations[0].episodes.pairs(iterations[0].elite).actions) == pytest.approx(20, abs=3)


def test_nothing_is_learned_while_every_return_ties(capsys):
    trainer = Trainer(Config(threads=1, max_iterations=21, target_return=1, episodes=8), env=bent(pay=lambda *_: 0))
    before = trainer.policy.weights
    assert trainer.run().updates == 0 and trainer.policy.weights.equal(before)
    assert capsys.readouterr().out.count("nothing to learn from") == 2  # on the way, and at the end


def test_learning_goes_on_when_sampled_actions_all_arrive_and_greedy_ones_do_not():
    summary = train(env_id="benchmarks.envs:Maze-v0", target_return=0.9, total_timesteps=400_000, threads=1)
    assert summary.solved


def test_episodes_of_unlike_lengths_still_tie_if_greedy_actions_do_as_well():
    class Paid(gymnasium.Env):
        observation_space, action_space = Box(0, 1), Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.zeros(1, np.float32), {}

        def step(self, action):
            over = self.np_random.random() < 0.2
            return np.zeros(1, np.float32), float(over), over, False, {}

    assert Trainer(Config(threads=1, max_iterations=30), env=Paid).run().updates == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"env_id": "Drone-v0", "backend": "gymnasium", "rank": "steps", "threads": 1},
        {"env_id": "Ladder-v0", "rank": "steps"},
        {"env_id": "FrozenLake-v1", "episodes": 200, "keep_elites": 5, "gamma": 0.9, "updates": 2},
        {"env_id": "Ladder-v0", "preset": "tabular"},
    ],
)
def test_a_resumed_run_and_a_seed_of_a_sweep_are_the_unbroken_run(settings):
    unbroken = train(max_iterations=6, seed=1, **settings).run_dir
    resumed = train(resume=train(max_iterations=3, seed=1, **settings).run_dir, max_iterations=6).run_dir
    swept = fastcem.sweep(Config(max_iterations=6, **settings), seeds=2).run_dir / "runs/0001"
    assert weights_in(resumed).equal(weights_in(unbroken)) and weights_in(swept).equal(weights_in(unbroken))
    assert without_seconds(swept) == without_seconds(unbroken)
    assert weights_in(train(config=unbroken / "config.json").run_dir).equal(weights_in(unbroken))


def test_each_update_is_an_adam_step_on_the_same_elites():
    trainer = Trainer(Config(preset="tutorial", updates=3, hidden=[9]))
    net = as_module(layers_of(trainer.policy))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for iteration in (trainer.step() for _ in range(3)):
        for _ in range(3):
            plain_cem.imitate(net, optimizer, [plain_cem.Episode(*iteration.episodes.pairs(iteration.elite), 0)])
    torch.testing.assert_close(trainer.policy.weights, flat(net, torch.detach), rtol=0, atol=2e-5)


def test_kept_elites_compete_as_in_a_plain_rendering():
    trainer, kept = Trainer(Config(preset="tutorial", keep_elites=3, hidden=[9])), []
    net = as_module(layers_of(trainer.policy))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for iteration in (trainer.step() for _ in range(5)):
        bound, elites = plain_cem.select(
            [plain_cem.Episode(*each, len(each.actions)) for each in iteration.episodes] + kept
        )
        assert (iteration.bound, iteration.loss) == pytest.approx((bound, plain_cem.imitate(net, optimizer, elites)))
        kept = sorted(elites, key=lambda episode: -episode.total_reward)[:3]
    torch.testing.assert_close(trainer.policy.weights, flat(net, torch.detach), rtol=0, atol=2e-5)


def test_the_tabular_preset_moves_halfway_to_the_elites_frequencies_and_learns_taxi():
    trainer, table = Trainer(Config(env_id="Taxi-v4", preset="tabular")), np.full((500, 6), 1 / 6)
    for iteration in (trainer.step() for _ in range(20)):
        returns, counts = iteration.returns.numpy(), np.zeros((500, 6))
        np.add.at(counts, tuple(iteration.episodes.pairs(torch.tensor(returns >= np.percentile(returns, 50)))), 1)
        visited = counts.any(1)
        table[visited] += 0.5 * (counts[visited] / counts[visited].sum(1, keepdims=True) - table[visited])
    np.testing.assert_allclose(trainer.policy.probabilities(np.arange(500)), table, atol=1e-5)
    assert len(returns) == 250 and returns.mean() > -35
    with pytest.raises(InputError, match="needs Discrete"):
        plan_for(preset="tabular")


@pytest.mark.parametrize("settings", [{}, {"backend": "gymnasium", "rank": "steps"}, {"env_id": "Ladder-v0"}])
def test_a_network_may_have_no_hidden_layer(settings):
    rows = read_metrics(
        folder := train(hidden=0, max_iterations=25, target_return=np.inf, threads=1, **settings).run_dir
    )
    assert len(load_policy(folder).agent.model.sizes) == 2
    assert float(rows[-1]["reward_mean"]) > float(rows[0]["reward_mean"]) + 2


def test_a_student_may_supply_step_3():
    def top_third(returns):
        return returns >= np.percentile(returns, 70)

    ours, theirs = (Trainer(Config(preset="tutorial"), select=each).run() for each in (None, top_third))
    assert weights_in(theirs.run_dir).equal(weights_in(ours.run_dir))
    with pytest.raises(InputError, match="with `select`"):
        train(resume=theirs.run_dir, target_return=np.inf)
    with pytest.raises(InputError, match="a boolean for each of the 32 episodes"):
        Trainer(select=lambda returns: returns.argsort()[-5:]).step()


def test_a_policy_that_settles_below_the_target_starts_again(capsys):
    gymnasium.registry.pop("Trap-v0", None)
    fastcem.register(  # it pays for repeating an action, and a policy settles on either before it sees that 1 pays more
        "Trap-v0",
        reset=lambda stream: (0.0, 0.0),
        observe=lambda state: (state[0] + state[1],),
        step=lambda state, action, stream: (
            (state[0] + 1, action),
            state[0] * (action == state[1]) * (1 + 0.01 * action),
            state[0] > 0,
        ),
        observation_space=Discrete(3),
        action_space=Discrete(2),
    )
    results = fastcem.sweep(Config(env_id="Trap-v0", target_return=1.005, learning_rate=0.3, episodes=16), seeds=8)
    summaries = [json.loads((results.run_dir / run["run_dir"] / "summary.json").read_bytes()) for run in results.runs]
    assert all(each["solved"] for each in summaries) and any(each["restarts"] for each in summaries)
    hopeless = train(env_id="Trap-v0", target_return=2, learning_rate=0.3, episodes=16, max_iterations=230)
    assert hopeless.restarts and hopeless.eval_return >= 1 and "starts a new one" in capsys.readouterr().out
    assert fastcem.evaluate(hopeless.run_dir).mean_return == pytest.approx(hopeless.eval_return, rel=1e-9)
