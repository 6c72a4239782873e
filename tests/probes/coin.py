"""Episodes last 1 or 100 steps by a coin flip. The observation is the step's number."""

from fastcem import xp
from fastcem.tracing.streams import uniform


def reset(stream):
    flip = uniform(stream, 0, 0.0, 1.0)
    return 0 * flip, xp.where(flip < 0.5, 1.0, 100.0)


def observe(state):
    return (state[0],)


def step(state, action, stream):
    age, lifetime = state
    return (age + 1, lifetime), 1.0, age + 1 >= lifetime
