"""Dynamics of any size, and arithmetic on whole numbers."""

import math

from gymnasium.spaces import Box, Discrete

import fastcem
from fastcem import uniform, xp


def register_sized(env_id, observation_space, action_space):
    """Every number of the observation and every part of the action counts."""

    def observe(state):
        if isinstance(observation_space, Discrete):
            return (xp.floor(state[0] * int(observation_space.n)),)
        return tuple(state[0] - index / 64 for index in range(observation_space.shape[0]))

    def step(state, action, stream):
        parts = action if isinstance(action_space, Box) else (action,)
        reward = sum(part * (index % 3 + 1) for index, part in enumerate(parts)) / len(parts)
        return (uniform(stream, 0),), reward, state[0] > 0.8

    fastcem.register(
        env_id,
        reset=lambda stream: (uniform(stream, 0),),
        observe=observe,
        step=step,
        observation_space=observation_space,
        action_space=action_space,
        max_episode_steps=3,
    )


for env_id, observation_space, action_space in [
    ("ManyChoices-v0", Discrete(7), Discrete(37)),
    ("ManyParts-v0", Box(-9, 9, (18,)), Box(-1, 1, (10,))),
    ("TableOfParts-v0", Discrete(7), Box(-1, 1, (5,))),
    ("HugeTable-v0", Discrete(500), Discrete(1000)),
    ("HugeBox-v0", Box(-9, 9, (128,)), Box(-1, 1, (128,))),
]:
    register_sized(env_id, observation_space, action_space)


def whole_results(a, b, maths):
    """Of whole numbers, with `maths` as `math` or `xp`. Each is exact in float32 too."""
    return (
        *(a // b, a % b, a * b // b, a * b % b, a * b / b, maths.floor(a / b), a - maths.floor(a / b) * b),
        *(a * 41 // 41, a * 49 / 49, a % -7, 4949 // b, 4949 % b, b * b * 49 / (b * b) == 49, 49 / (0 * a + 49) == 1),
        *(maths.sqrt(a * a), (a * 4099) % 4093, (a * 4099 - 1) // 4099),
        *(maths.exp(0 * a), maths.log(b / b), maths.tanh(0 * a), maths.sin(0 * a), maths.cos(0 * a)),
        (a / b) * (a / b) - abs(a / b) * abs(a / b),  # not 0, if one product is fused with the difference
        # As 0.1 is a little over a tenth, 1 // 0.1 is 9, and 1 % 0.1 is not below 0.
        *(abs(b) // 0.1, abs(b) % 0.1 > 0.09),
    )


fastcem.register(
    "Sums-v0",
    reset=lambda stream: (xp.floor(uniform(stream, 0, -4000, 4000)), 2 * xp.floor(uniform(stream, 1, -60, 60)) + 1),
    observe=lambda state: (*state, *whole_results(*state, xp)),
    step=lambda state, action, stream: (state, 0, True),
    observation_space=Box(-math.inf, math.inf, (2 + len(whole_results(1, 1, math)),)),
    action_space=Discrete(2),
    max_episode_steps=1,
)


fastcem.register(
    "FarDraw-v0",
    reset=lambda stream: (uniform(stream, 0, 2**22, 2**22 + 2),),  # where float32 has only halves
    observe=lambda state: (xp.floor(state[0]) - 2**22,),
    step=lambda state, action, stream: (state, 0, True),
    observation_space=Box(0, 1, (1,)),
    action_space=Discrete(2),
    max_episode_steps=1,
)


def assert_pythons_results(observations):
    assert len(observations) > 0
    for a, b, *results in observations.tolist():
        assert tuple(results) == whole_results(a, b, math)
