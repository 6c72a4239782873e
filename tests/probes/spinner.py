"""Odd sizes, fractional rewards, and angles far from zero."""

from fastcem import xp
from fastcem.tracing.streams import uniform


def reset(stream):
    return uniform(stream, 0, -100.0, 100.0), uniform(stream, 1, -1.0, 1.0)


def observe(state):
    angle, drift = state
    return xp.sin(angle), xp.cos(angle), drift, -drift, abs(drift), drift * drift, angle / 100


def step(state, action, stream):
    angle, drift = state
    drift = drift + 0.1 * (action - 1.9)
    return (angle + drift, drift), xp.sin(angle) - 0.3 * xp.cos(3 * angle), ~(abs(drift) <= 1.2)
