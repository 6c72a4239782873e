"""No illegal action is ever sent."""

from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, flatten
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import fastcem
from fastcem import InputError, TrainingError, load_policy
from tests.support import plan_for, train


class Picking(gymnasium.Env):
    """Take each of four items once, the heaviest first. The second part of an action may only be the step's parity."""

    metadata, render_mode = {"render_modes": ["rgb_array"]}, "rgb_array"

    def __init__(self, place, parts=1, items=4):
        self.place, self.parts, self.items = place, parts, items
        self.action_space = Discrete(4, start=3) if parts == 1 else MultiDiscrete([4, 2], start=[3, 0])
        seen = {"weights": Box(0, 1, (4,))} | (
            {"action_mask": MultiBinary(2 + 2 * parts)} if place == "observation" else {}
        )
        self.observation_space = Dict(seen)
        if place == "method":
            self.action_masks = self.mask

    def mask(self):
        return np.int8([*self.left, *np.eye(2)[self.age % 2]][: 2 + 2 * self.parts])

    def show(self):
        observation = {"weights": self.weights} | ({"action_mask": self.mask()} if self.place == "observation" else {})
        return observation, {"action_mask": self.mask()} if self.place == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.weights, self.left, self.age = self.np_random.random(4, np.float32), np.ones(4), 0
        self.steps = self.items - self.np_random.integers(2)
        return self.show()

    def step(self, action):
        item, *parity = np.ravel(action)
        assert self.left[item - 3] and parity in ([], [self.age % 2]), "an illegal action"
        reward = float(self.weights[item - 3] == (self.weights * self.left).max())
        self.left[item - 3], self.age = 0, self.age + 1
        observation, info = self.show()
        return observation, reward, self.age == self.steps, False, info

    def render(self):
        return np.zeros((2, 2, 3), np.uint8)


@pytest.mark.parametrize(
    ("place", "parts", "rank"), [("method", 1, "steps"), ("info", 2, "episodes"), ("observation", 2, "steps")]
)
def test_masks_are_found_and_kept_everywhere(place, parts, rank):
    make = partial(Picking, place, parts)
    folder = train(make, rank=rank, updates=8, target_return=2.9, threads=1).run_dir
    assert fastcem.evaluate(folder, env=make).mean_return > 2.8 and fastcem.video(folder, env=make, episodes=9).exists()
    assert fastcem.evaluate(folder, env=make, sampled=True).mean_return > 2

    policy, env, session = load_policy(folder), make(), onnxruntime.InferenceSession(fastcem.export(folder))
    for seed in range(20):
        observation, over = env.reset(seed=seed)[0], False
        while not over:
            mask = None if place == "observation" else env.mask()
            inputs = {"observations": np.float32([flatten(env.observation_space, observation)])}
            actions, chances = session.run(None, inputs | ({} if mask is None else {"masks": mask[None] > 0}))
            np.testing.assert_array_equal(actions[0], policy.act(observation, mask))
            np.testing.assert_allclose(chances[0], policy.probabilities(observation, mask), atol=1e-5)
            assert not chances[0][env.mask() == 0].any()
            observation, _, over, _, _ = env.step(policy.act(observation, mask, sample=True))
    with pytest.raises(InputError, match="no legal action"):
        policy.act(env.reset()[0], 0 * env.mask())
    if place != "observation":
        with pytest.raises(InputError, match="trained with action masks"):
            policy.act(observation)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("place", ["method", "info", "observation"])
def test_a_vector_environments_finished_copies_get_legal_actions_too(place, mode):
    envs = SyncVectorEnv([partial(Picking, place, 2)] * 5, autoreset_mode=mode)
    assert train(envs, max_iterations=2).iterations == 2


def test_a_mask_with_no_legal_action_is_an_error():
    with pytest.raises(TrainingError, match="no legal action"):
        train(partial(Picking, "method", items=6), threads=1)


def test_any_policy_takes_a_mask_as_a_tuple_of_parts():
    policy = fastcem.Trainer(fastcem.Config(threads=1), env=partial(Picking, None, 2)).policy
    assert policy.act({"weights": np.ones(4)}, ([0, 0, 1, 0], [0, 1])).tolist() == [5, 1]


def test_stock_taxi_stays_unmasked():
    assert not plan_for(env_id="Taxi-v4", backend="gymnasium").agent.is_masked
    assert not plan_for(gymnasium.make_vec("Taxi-v4", 2)).agent.is_masked
