"""At step 5, a third of the episodes show a NaN, and a third pay an infinite reward."""

import math

from fastcem import xp
from fastcem.tracing.streams import uniform


def reset(stream):
    fault = uniform(stream, 0, 0.0, 3.0)
    return 0 * fault + 1, fault


def observe(state):
    step_number, fault = state
    return fault, step_number, xp.where((step_number == 5) & (fault < 1), math.nan, 0.5)


def step(state, action, stream):
    step_number, fault = state
    reward = xp.where((step_number == 5) & (fault > 2), math.inf, action)
    return (step_number + 1, fault), reward, step_number < 0
