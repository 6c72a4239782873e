"""Tasks on which it would be easy to say "Solved!" falsely."""

import math
import re

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import ClipAction, NormalizeObservation, NormalizeReward, TransformReward, vector

import fastcem
from fastcem import Config, InputError, Trainer, load_policy, uniform, xp
from tests.probes.cue import Cue, bent, one_step, plain_loop
from tests.support import all_pairs, constant_policy, plan_for, play, train, weights_in


@pytest.mark.parametrize(("chance", "cost", "target"), [(0.01, 100, 0.9), (0.001, 1000, 0.9), (0.01, 100, 1)])
@pytest.mark.parametrize("episodes", [None, 8192])
def test_rare_disasters_are_not_overlooked(chance, cost, target, episodes):
    env_id = one_step(lambda action, stream: xp.where(action > 0, 1 - cost * (uniform(stream, 0) < chance), 0.5))
    config = Config(env_id=env_id, target_return=target, episodes=episodes, max_iterations=60, quiet=True)
    assert fastcem.sweep(config, seeds=32).summary["solved"] == 0


def test_a_target_at_the_optimum_is_reached_despite_rounding():
    tenths = bent(pay=lambda self, action: 0.1 * (action == self.bit), length=10)
    summary = train(tenths, target_return=1, threads=1)
    assert summary.solved and summary.eval_ci_low == pytest.approx(1)


def test_a_lucky_batch_is_not_called_solved_beside_a_lower_mean(capsys):
    summary = train(env_id="Coin-v0", stop_on="batch", target_return=75, episodes=4, group_size=0)
    output = capsys.readouterr().out
    assert (summary.solved, summary.stop_reason) == (False, "batch_mean") and "Solved!" not in output
    assert summary.eval_ci_low < 50.5 < summary.eval_ci_high and re.search(r"interval [\d.]+ to [\d.]+", output)


@pytest.mark.parametrize("length", [1000, 2000, 20_000])
def test_an_environment_that_ends_itself_is_played_to_that_end(length):
    shift = bent(length=length, pay=lambda self, action: -1)
    trainer = Trainer(Config(episodes=2, group_size=0, threads=1), env=shift)
    assert trainer.step().returns.tolist() == [-length] * 2
    if length == 2000:
        summary = train(shift, target_return=-1200, episodes=2, group_size=0, max_iterations=1, threads=1)
        assert (summary.solved, summary.eval_return, summary.eval_episodes_cut) == (False, -2000, 0)


@pytest.mark.parametrize("limit", [None, 10**9])
def test_dynamics_are_played_to_their_end_under_no_limit_or_a_nominal_one(limit):
    gymnasium.registry.pop("Long-v0", None)
    fastcem.register(
        "Long-v0",
        reset=lambda stream: (0.0, xp.floor(uniform(stream, 0, 10, 9000))),
        observe=lambda state: state,
        step=lambda state, action, stream: ((state[0] + 1, state[1]), 1 + action, state[0] + 1 == state[1]),
        observation_space=Box(0, 9000, (2,)),
        action_space=Discrete(2),
        max_episode_steps=limit,
    )
    iteration = Trainer(Config(env_id="Long-v0", episodes=64, group_size=0)).step()
    assert [len(each.actions) for each in iteration.episodes] == [
        each.observations[0, 1] for each in iteration.episodes
    ]
    unbroken = train(env_id="Long-v0", max_iterations=4)
    resumed = train(resume=train(env_id="Long-v0", max_iterations=2).run_dir, max_iterations=4)
    assert weights_in(resumed.run_dir).equal(weights_in(unbroken.run_dir)) and unbroken.eval_episodes_cut == 0
    assert fastcem.evaluate(resumed.run_dir, backend="fused").mean_return > 3000


def test_no_claim_rests_on_an_episode_that_was_cut(capsys):
    gymnasium.registry.pop("Forever-v0", None)
    functions = {"reset": lambda stream: (0.0,), "observe": tuple, "step": lambda state, *_: (state, 1, False)}
    fastcem.register("Forever-v0", **functions, observation_space=Box(0, 1, (1,)), action_space=Discrete(2))
    summary = train(env_id="Forever-v0", target_return=500, max_iterations=3)
    assert (summary.solved, summary.env_steps, summary.eval_episodes_cut) == (False, 3 * 128 * 1000, 128)
    assert "--max-episode-steps" in capsys.readouterr().out
    assert train(env_id="Forever-v0", target_return=500, max_episode_steps=1000).solved


def test_memory_follows_the_steps_that_are_played():
    wide = bent(observation_space=Box(0, 1, (200,)), show=lambda self: np.full(200, self.bit, np.float32))
    assert train(wide, max_episode_steps=10**8, target_return=4.5, threads=1).solved


class Days(Cue):
    """Every `stay` resets it moves on one of 30 days, and only the last step shows that."""

    resets, stay, length = 0, 1, 30

    def reset(self, **options):
        self.resets += 1
        return super().reset(**options)

    def pay(self, action):
        return (self.age == self.length - 1) * ((self.resets - 1) // self.stay % 30)


@pytest.mark.parametrize("stay", [1, 50])
def test_an_environment_with_history_is_judged_as_by_a_plain_loop(stay):
    make = type("Staying", (Days,), {"stay": stay})
    summary = train(make, max_iterations=2, episodes=8, threads=1)
    expected = plain_loop(make(), load_policy(summary.run_dir), 128)
    assert summary.eval_return == expected.mean()
    assert fastcem.evaluate(summary.run_dir, env=make).mean_return == expected[:100].mean()


def test_an_environment_with_history_can_be_solved():
    assert train(Days, target_return=9, max_iterations=30, threads=1).stop_reason == "solved"


def test_a_vector_environment_with_history_is_judged_on_one_copy():
    summary = train(SyncVectorEnv([Days] * 8), max_iterations=1, episodes=8, eval_episodes=120)
    assert summary.eval_return == pytest.approx(14.5, abs=0.5)


@pytest.mark.parametrize(
    "env",
    [
        lambda: NormalizeObservation(Cue()),
        lambda: ClipAction(TransformReward(NormalizeReward(gymnasium.make("Pendulum-v1")), abs)),
        SyncVectorEnv([lambda: NormalizeReward(Cue())]),
        vector.NormalizeObservation(SyncVectorEnv([Cue])),
    ],
)
def test_running_statistics_are_refused_with_the_mend(env):
    with pytest.raises(InputError, match="Leave out Normalize"):
        plan_for(env)


def test_frozen_statistics_are_only_a_scaling():
    def make():
        (env := NormalizeObservation(Cue())).update_running_mean = False
        return env

    assert train(make, target_return=4.5, threads=1).solved


@pytest.mark.parametrize("way", ["fused", "torch", "gymnasium"])
def test_whole_numbers_are_whole_on_every_back_end(way):
    def seen(observations, observe):
        env_id = one_step(lambda action, stream: action[0], Box(0, 5, (1,), np.int64), observations, observe)
        plan = plan_for(env_id=env_id, backend=way, threads=1, episodes=256)
        buffer = play(plan, constant_policy(plan, [0]))[1]
        assert buffer.returns.unique().tolist() == [0, 1, 2, 3, 4, 5]
        return all_pairs(buffer)[0].unique().tolist()

    assert seen(Box(-2, 2, (1,), np.int32), lambda state: (5 * state[0] - 2.5,)) == [-2, -1, 0, 1, 2]
    assert seen(Discrete(3), lambda state: (3 - 1e-9 * state[0] - 1e-12,)) == [2]


def test_the_best_policy_is_not_the_luckiest(capsys):
    summary = train(env_id="Coin-v0", eval_every=1, max_iterations=20, episodes=8)  # every policy is as good
    assert weights_in(summary.run_dir, best=True).equal(weights_in(summary.run_dir))
    assert summary.best_return is None and "earlier policy" not in capsys.readouterr().out


def test_a_clearly_better_earlier_policy_is_kept_and_named(capsys):
    summary = train(learning_rate=0.3, episodes=8, eval_every=1, target_return=math.inf, max_iterations=30)
    best, latest = (fastcem.evaluate(summary.run_dir, best=each) for each in (True, False))
    assert best.ci_low > latest.ci_high and summary.best_return == pytest.approx(best.mean_return, rel=0.15)
    assert "--best" in capsys.readouterr().out
