"""Acrobot (Sutton and Barto's form), with Gymnasium's constants and one Runge-Kutta step."""

import math

from gymnasium.spaces import Discrete

from fastcem.envs.dynamics import Dynamics, box
from fastcem.tracing import xp
from fastcem.tracing.streams import Stream, uniform
from fastcem.tracing.xp import State, Values

# Both links have a mass, a length and a moment of inertia of 1.
CENTRE = 0.5  # of mass, along a link
GRAVITY = 9.8
TIME_STEP = 0.2
MAX_SHOULDER_SPIN = 4 * math.pi
MAX_ELBOW_SPIN = 9 * math.pi


def reset(stream: Stream) -> State:
    return tuple(uniform(stream, index, -0.1, 0.1) for index in range(4))


def observe(state: State) -> State:
    shoulder, elbow, shoulder_spin, elbow_spin = state
    return xp.cos(shoulder), xp.sin(shoulder), xp.cos(elbow), xp.sin(elbow), shoulder_spin, elbow_spin


def _rates(state: State, torque: Values) -> State:
    shoulder, elbow, shoulder_spin, elbow_spin = state
    bend, swing = CENTRE * xp.cos(elbow), CENTRE * xp.sin(elbow)
    lower_inertia = CENTRE**2 + 1
    whole_inertia, coupling = 2 * lower_inertia + 1 + 2 * bend, lower_inertia + bend

    lower_load = CENTRE * GRAVITY * xp.sin(shoulder + elbow)
    coriolis = swing * elbow_spin * (elbow_spin + 2 * shoulder_spin)
    whole_load = (CENTRE + 1) * GRAVITY * xp.sin(shoulder) + lower_load - coriolis
    drive = torque - swing * shoulder_spin**2 - lower_load
    # The two equations of motion, solved by Cramer's rule.
    scale = 1 / (whole_inertia * lower_inertia - coupling**2)
    shoulder_acceleration = -(lower_inertia * whole_load + coupling * drive) * scale
    elbow_acceleration = (whole_inertia * drive + coupling * whole_load) * scale
    return shoulder_spin, elbow_spin, shoulder_acceleration, elbow_acceleration


def _moved(state: State, rates: State, time: float) -> State:
    return tuple(value + time * rate for value, rate in zip(state, rates, strict=True))


def _wrapped(angle: Values) -> Values:
    return (angle + math.pi) % (2 * math.pi) - math.pi


def step(state: State, action: Values, stream: Stream) -> tuple[State, Values, Values]:
    torque = action - 1
    slopes = [_rates(state, torque)]
    for time in (TIME_STEP / 2, TIME_STEP / 2, TIME_STEP):
        slopes.append(_rates(_moved(state, slopes[-1], time), torque))
    sums = tuple(first + 2 * (second + third) + fourth for first, second, third, fourth in zip(*slopes, strict=True))
    shoulder, elbow, shoulder_spin, elbow_spin = _moved(state, sums, TIME_STEP / 6)

    shoulder_spin = xp.clip(shoulder_spin, -MAX_SHOULDER_SPIN, MAX_SHOULDER_SPIN)
    elbow_spin = xp.clip(elbow_spin, -MAX_ELBOW_SPIN, MAX_ELBOW_SPIN)
    high_enough = xp.cos(shoulder) + xp.cos(shoulder + elbow) < -1
    return (_wrapped(shoulder), _wrapped(elbow), shoulder_spin, elbow_spin), xp.where(high_enough, 0, -1), high_enough


DYNAMICS = Dynamics(reset, observe, step, box(1, 1, 1, 1, MAX_SHOULDER_SPIN, MAX_ELBOW_SPIN), Discrete(3))
