"""Environments, modules and settings that are easy to take for something else."""

from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple, flatten
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import fastcem
from fastcem import Config, InputError, Trainer, TrainingError, load_policy
from fastcem.cli.parsing import parse
from fastcem.policy.features import Features
from fastcem.policy.heads import for_env, head_for
from tests.probes.cue import Cue, bent, plain_loop
from tests.support import plan_for, train, weights_in
from tests.test_external import OBSERVATIONS


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Box(0, 2e6, (1,)), 1.5e6),
        (Box(-1e15, 1e15, (1,), np.float64), 5e14),
        (Box(0, 10**9, (1,), np.int32), 75 * 10**7),
        (Box(-np.finfo(np.float32).max, np.finfo(np.float32).max, (1,)), 0.5),
        (Box(-np.inf, np.inf, (1,), np.int64), 1),
    ],
)
def test_only_a_types_own_limits_stand_for_no_bounds(space, expected):
    assert for_env(head_for(space, 1), np.array([[0.5]])) == expected


@pytest.mark.parametrize("space", OBSERVATIONS[:3] + OBSERVATIONS[4:], ids=str)
def test_features_are_laid_out_as_by_gymnasium(space):
    for observation in (space.sample() for _ in range(20)):
        np.testing.assert_array_equal(Features(space).of_one(observation), np.float32(flatten(space, observation)))


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(
    ("space", "observation", "part"),
    [
        (Dict(side=Discrete(2)), {"side": -1}, r"\['side'\]"),
        (Tuple([Box(0, 1), Dict(a=MultiDiscrete([2, 2]))]), (np.zeros(1), {"a": np.array([2, 0])}), r"\[1\]\['a'\]"),
        (Discrete(2), 2, "(outside its space|does not fit)"),
    ],
)
def test_an_observation_outside_its_space_is_named(space, observation, part, vector):
    make = bent(observation_space=space, show=lambda self: observation)
    with pytest.raises(TrainingError, match=part):
        train(SyncVectorEnv([make]) if vector else make, threads=1, episodes=4)


def test_fractions_in_a_box_of_whole_numbers_are_kept():
    make = bent(
        observation_space=Box(0, 1, (1, 2), np.uint8), show=lambda self: np.float32([[0.1 + 0.8 * self.bit, 0]])
    )
    assert plain_loop(make(), load_policy(train(make, target_return=4.5, threads=1).run_dir), 20).mean() == 5


def test_copies_that_share_a_simulator_do_not_spoil_each_other(capsys):
    simulator = Cue()
    make = bent(
        reset=lambda self, **options: simulator.reset(**options), step=lambda self, action: simulator.step(action)
    )
    trainer = Trainer(Config(threads=1, target_return=4.5), env=make)
    assert trainer.step().episodes.lengths.unique().tolist() == [5]
    assert trainer.run().eval_return == 5 and "disturb each other" in capsys.readouterr().out


@pytest.mark.parametrize("num_envs", [1, None])
def test_an_environment_that_holds_a_licence(num_envs):
    alive, refused = [], []

    class Licensed(Cue):
        def __init__(self):
            if alive:
                refused.append(self)
                raise OSError("the licence is taken")
            alive.append(self)

        def close(self):
            alive.clear()

    summary = train(Licensed, num_envs=num_envs, target_return=4.5)
    assert summary.solved and fastcem.evaluate(summary.run_dir, env=Licensed).mean_return == 5
    assert not alive and bool(refused) == (num_envs is None)


class RandomFeatures(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("projection", torch.randn(4, 16), persistent=False)
        self.head = torch.nn.Linear(16, 2)

    def forward(self, observations):
        return self.head((observations @ self.projection).sin())


def test_a_module_is_restored_whole_and_a_function_gives_each_seed_its_own():
    observations, config = np.random.default_rng(0).normal(size=(200, 4)), Config(max_iterations=2, episodes=8)
    results = fastcem.sweep(config, seeds=2, module=RandomFeatures)
    trainer = Trainer(Config(max_iterations=2, episodes=8, seed=1), module=RandomFeatures)
    start, folder = trainer.policy.weights, trainer.run().run_dir
    assert not start.equal(Trainer(config, module=RandomFeatures).policy.weights)
    for saved in (folder, results.run_dir / "runs/0001"):
        assert weights_in(saved, module=RandomFeatures).equal(trainer.policy.weights)
        actions = load_policy(saved, module=RandomFeatures()).act(observations)
        np.testing.assert_array_equal(actions, trainer.policy.act(observations))


@pytest.mark.skipif(not find_spec("minigrid"), reason="needs MiniGrid")
def test_minigrid_is_minigrids_own_and_its_policy_acts_there():
    summary = train(env_id="MiniGrid-Empty-5x5-v0", max_iterations=1, episodes=8, max_episode_steps=5, threads=1)
    observation, _ = (env := gymnasium.make("MiniGrid-Empty-5x5-v0")).reset()
    assert summary.backend == "gymnasium" and env.action_space.contains(load_policy(summary.run_dir).act(observation))


def test_a_percentile_given_as_a_fraction_is_questioned():
    with pytest.raises(InputError, match="Did you mean 70"):
        train(percentile=0.7)
    with pytest.raises(InputError, match="Did you mean 90"):
        fastcem.sweep(percentile=[50, 0.9])


@pytest.mark.parametrize(("word", "truth"), [("true", True), ("True", True), ("FALSE", False), ("no", False)])
def test_truth_is_read_as_people_type_it(word, truth):
    assert parse(["train", "--normalize", word, "--quiet"])[1]["normalize"] is truth


def test_each_vector_environment_has_its_own_autoreset_mode():
    envs = SyncVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 4, autoreset_mode=AutoresetMode.DISABLED)
    SyncVectorEnv([lambda: gymnasium.make("CartPole-v1")])
    assert train(envs, max_iterations=1).iterations == 1


def fails_bare(self):
    raise AssertionError


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reset": lambda self: np.zeros(2)}, "old `gym` API: its `reset` takes no seed"),
        ({"reset": lambda self, **_: np.zeros(2)}, "old `gym` API: its `reset` returns no"),
        ({"step": lambda self, action: (np.zeros(2), 0, True, {})}, "old `gym` API: its `step` returns four"),
        ({"pay": lambda self, action: np.ones(3)}, "reward is 3 numbers"),
        ({"__init__": fails_bare}, "(?s)could not be made: AssertionError.*fails_bare"),
    ],
)
def test_an_error_names_its_cause(changes, cause):
    gymnasium.registry.pop("Odd-v0", None)
    gymnasium.register("Odd-v0", bent(**changes), max_episode_steps=9)
    with pytest.raises(InputError, match=cause):
        plan_for(env_id="Odd-v0")
