"""The inverted pendulum, with Gymnasium's constants. Its mass and length are 1."""

import math

from fastcem.envs.dynamics import Dynamics, box
from fastcem.tracing import xp
from fastcem.tracing.streams import Stream, uniform
from fastcem.tracing.xp import State, Values

GRAVITY = 10.0
TIME_STEP = 0.05
MAX_SPIN = 8.0
MAX_TORQUE = 2.0


def reset(stream: Stream) -> State:
    return uniform(stream, 0, -math.pi, math.pi), uniform(stream, 1, -1, 1)


def observe(state: State) -> State:
    angle, spin = state
    return xp.cos(angle), xp.sin(angle), spin


def step(state: State, action: State, stream: Stream) -> tuple[State, Values, Values]:
    (angle, spin), (torque,) = state, action
    from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
    cost = from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2
    spin = xp.clip(spin + TIME_STEP * (1.5 * GRAVITY * xp.sin(angle) + 3 * torque), -MAX_SPIN, MAX_SPIN)
    return (from_upright + TIME_STEP * spin, spin), -cost, False


DYNAMICS = Dynamics(reset, observe, step, box(1, 1, MAX_SPIN), box(MAX_TORQUE))
