"""More actions than a byte can number. The higher the action, the higher the reward."""

from fastcem.tracing.streams import uniform


def reset(stream):
    return uniform(stream, 0, -1.0, 1.0), uniform(stream, 1, -1.0, 1.0)


def observe(state):
    return state


def step(state, action, stream):
    return state, action, action < 200
