import math
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import check_env

import fastcem
from fastcem import InputError, xp
from tests.cuda.probes import assert_pythons_results
from tests.support import all_pairs, plan_for, play

TABLE = [1.0, 2.0]
SETTINGS = {"pay": 1.0}


def register(reward):
    gymnasium.registry.pop("Own-v0", None)
    fastcem.register(
        "Own-v0",
        reset=lambda stream: (fastcem.uniform(stream, 0, -3, 3),),
        observe=lambda state: state,
        step=lambda state, action, stream: (state, reward(state[0]), True),
        observation_space=Box(-3, 3, (1,)),
        action_space=Discrete(2),
    )


@pytest.mark.parametrize(
    ("reward", "cause"),
    [
        (lambda x: 1 if x > 0 else 0, "xp.where"),
        (lambda x: max(x, 0), "xp.maximum"),
        (lambda x: -1 < x < 1, "&"),
        (lambda x: x > 0 & x < 1, "parentheses"),
        (lambda x: math.sin(x), "Use xp"),
        (lambda x: np.sin(x), "Use xp"),
        (lambda x: TABLE[x], "Use xp"),
        (lambda x: x & (x > 0), "condition"),
        (lambda x: xp.arctan(x), "arctan"),
        (lambda x: x * random.random(), "fastcem.uniform"),
    ],
)
def test_code_that_cannot_be_compiled_is_refused_at_the_users_line(backend, reward, cause):
    register(reward)
    with pytest.raises(InputError, match=cause) as refusal:
        plan_for(env_id="Own-v0", backend=backend)
    assert Path(__file__).name in str(refusal.value)
    assert "uniform" in cause or f"line {reward.__code__.co_firstlineno} " in str(refusal.value)


@pytest.mark.parametrize("backend", ["fused", "torch", "gymnasium"])
def test_operators_mean_what_they_do_in_python_and_no_kernel_is_stale(backend):
    def reward(x):
        return SETTINGS["pay"] * (
            x % 2 + x % -2 + 7 % (x + 4) + x // 0.7 + np.float32(2) * x**3 + (x > 0) - ~(x < 1) * 0.1
        )

    for SETTINGS["pay"] in (1.0, 2.0):
        register(reward)
        _, buffer = play(plan_for(env_id="Own-v0", backend=backend))
        starts = all_pairs(buffer)[0].flatten().double().numpy()
        np.testing.assert_allclose(buffer.returns[0], reward(starts), atol=2e-5)
    register(lambda x: (x > -5) + (x < 5) - -(x == x))
    assert play(plan_for(env_id="Own-v0", backend=backend))[1].returns.unique().tolist() == [3]


@pytest.mark.parametrize("backend", ["fused", "torch", "gymnasium"])
def test_whole_numbers_give_pythons_results(backend):
    _, buffer = play(plan_for(env_id="Sums-v0", backend=backend, episodes=1024, threads=1))
    assert_pythons_results(all_pairs(buffer)[0])


@pytest.mark.filterwarnings("ignore:.*(infinity|normalized|render)")
@pytest.mark.parametrize("env_id", ["Drone-v0", "Ladder-v0", "Coin-v0"])
def test_dynamics_are_a_sound_gymnasium_environment_that_plays_as_the_kernel_does(env_id):
    check_env(gymnasium.make(env_id).unwrapped)
    ours, theirs = (
        play(plan_for(env_id=env_id, backend=backend, episodes=400, max_episode_steps=9, threads=1))[1].returns
        for backend in ("fused", "gymnasium")
    )
    assert abs(ours.mean() - theirs.mean()) < 4 * ours.std() / 200**0.5
