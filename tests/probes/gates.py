"""Masks that the observation does not give away, on one choice and on two. Each action pays its own number."""

from gymnasium.spaces import Box, Discrete, MultiDiscrete

import fastcem
from fastcem import uniform, xp


def reset(stream):
    """The open gates as bits, of which a 0 leaves no legal action, and a sign to go by."""
    return xp.floor(uniform(stream, 0, 0.6, 16)), xp.floor(uniform(stream, 1, 0, 3))


def gates(state):
    return tuple(state[0] // 2**bit % 2 == 1 for bit in range(4))


def step(state, action, stream):
    reward = action[0] + 10 * action[1] if isinstance(action, tuple) else action
    return reset(stream), reward, uniform(stream, 2) < 0.2


shared = dict(reset=reset, step=step, max_episode_steps=4)
fastcem.register(
    "Gates-v0",
    **shared,
    observe=lambda state: state[1:],
    action_mask=gates,
    observation_space=Discrete(3),
    action_space=Discrete(4),
)
fastcem.register(
    "TwoGates-v0",
    **shared,
    observe=lambda state: state,
    action_mask=lambda state: (state[1] == 1, True, False, *gates(state)),
    observation_space=Box(0, 15, (2,)),
    action_space=MultiDiscrete([3, 4], start=[0, 1]),
)
