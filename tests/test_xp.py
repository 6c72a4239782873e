"""What users' dynamics may be written with, against Python's own results."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import fastcem
from fastcem import InputError, xp
from fastcem.tracing.streams import interpreted
from fastcem.tracing.symbols import trace
from tests.probes.kit import PRIMES, in_python
from tests.recording import play_with_rewards
from tests.support import plan_for


def assert_the_kit_gives_pythons_results(tolerance, **settings):
    options = {"top": 7, "scale": 2.5, "ends": True, "table": [4, 0.5, -1]}
    plan = plan_for(env_id="Kit-v0", env_kwargs=options, hidden=[4], **settings)
    *_, buffer = play_with_rewards(plan, torch.zeros(1, plan.agent.model.weight_count), 128)
    episodes = [[each.tolist() for each in buffer.pairs(0, [episode])] for episode in range(128)]
    for (observations, actions), total in zip(episodes, buffer.returns[0], strict=True):
        assert_kit_episode(observations, options, tolerance)
        assert total == sum(2.5 * (first + 5) + second - 1 for first, second in actions)
    draws = np.array([row[2] for observations, _ in episodes for row in observations], int) + 1
    assert (
        len(np.bincount(draws)) == 8 and np.abs(np.bincount(draws) - len(draws) / 8).max() < 4 * (len(draws) / 8) ** 0.5
    )


def assert_kit_episode(observations, options, tolerance):
    positives = 0
    for number, (x, y, k, seen, count, *results) in enumerate(observations, 1):
        exact, close = in_python(x, y, k, seen, options["scale"], options["table"])
        assert (seen, count, results[: len(exact)]) == (positives > 0, positives, exact)
        assert results[len(exact) :] == pytest.approx(close, rel=tolerance, abs=tolerance)
        assert (number == len(observations)) == (number == 4 or (seen and x > 1))
        positives += x > 0


def test_the_kit_gives_pythons_results(backend):
    assert_the_kit_gives_pythons_results(1e-7, backend=backend)


def test_the_kit_gives_pythons_results_in_gymnasium():
    options = {"scale": 3, "table": [1, 2], "ends": True}
    env = gymnasium.make("Kit-v0", **options, disable_env_checker=True)
    for seed in range(40):
        observations, over = [env.reset(seed=seed)[0].tolist()], False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(np.array([6, -1]))
            observations, over = [*observations, observation.tolist()], terminated or truncated
            assert reward == 17
        assert_kit_episode(observations[:-1], options, 1e-7)


def test_angles_and_powers_have_float64s_precision():
    x, y = np.random.default_rng(0).normal(size=(2, 5000)) * 10.0 ** np.random.default_rng(1).integers(-2, 2, (2, 5000))
    function = interpreted(trace(lambda x, y: (xp.arctan2(y, x), abs(x) ** y, x ** xp.round(3 * y)), "real", "real"))
    expected = np.arctan2(y, x), abs(x) ** y, x ** np.round(3 * y)
    np.testing.assert_allclose(torch.stack(function(torch.tensor(x), torch.tensor(y))), expected, rtol=1e-13)


def test_options_that_repeat_the_defaults_give_the_registered_dynamics():
    maker = gymnasium.spec("Kit-v0").entry_point
    assert maker.with_options({"top": 6.0, "scale": 1, "table": list(PRIMES)}) is maker.dynamics
    assert maker.with_options({"top": 3}) is maker.with_options({"top": 3.0}) is not maker.dynamics


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scal": 2}, "no parameter 'scal'. They have top, scale, table, ends"),
        ({"ends": "false"}, "ends must be true or false"),
        ({"scale": "2"}, "scale must be a number"),
        ({"scale": True}, "scale must be a number"),
        ({"scale": math.nan}, "scale must be a number"),
        ({"table": 3}, "table must be a list"),
        ({"table": [1, None]}, r"table\[1\] must be a number"),
        ({"table": []}, "not empty"),
        ({"top": -1}, "kit.py, line .* with {'top': -1}: .* not from -1 up to -1"),
        ({"top": 2.5}, "must be whole"),
        ({"render_mode": "rgb_array"}, "Give fastcem.register a `render` function"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        gymnasium.make("Kit-v0", **options)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reset": lambda stream, *, start: (start,)}, "start needs a default"),
        ({"reset": lambda stream, *, gain=2: (gain,)}, "gain has two defaults"),
        ({"render": "rgb_array"}, "must be functions"),
        ({"action_mask": lambda state: (True,)}, "action mask must be a tuple of 2"),
        ({"action_mask": lambda state: (True,), "action_space": Box(0, 1)}, "not a Box"),
        ({"observe": lambda state: (~state[0],)}, "both `reset` and `step`"),
        ({"observe": lambda state: (~False & (state[0] > 0),)}, "use `not`"),
        ({"observe": lambda state: xp.take([(1,), (1, 2)], state[0])}, "rows of one length"),
        ({"observe": lambda state: (round(state[0], 2),)}, "whole number"),
    ],
)
def test_bad_dynamics_are_refused(changes, cause):
    sound = dict(
        reset=lambda stream: (0.0,),
        observe=tuple,
        step=lambda state, action, stream, *, gain=1: (state, gain, True),
        observation_space=Box(0, 1),
        action_space=Discrete(2),
    )
    gymnasium.registry.pop("Bad-v0", None)
    with pytest.raises(InputError, match=cause):
        fastcem.register("Bad-v0", **sound | changes)
        gymnasium.make("Bad-v0")
