"""Discrete observations and actions that do not start at 0. The higher the rung, the higher the reward."""

from fastcem import uniform, xp


def reset(stream):
    return (xp.floor(uniform(stream, 0, -4, 5)),)


def observe(state):
    return state


def step(state, action, stream):
    rung = xp.clip(state[0] + action, -4, 4)
    return (rung,), rung, rung == -4
