"""CartPole (Barto, Sutton and Anderson, 1983), with Gymnasium's constants and Euler step."""

import math

from gymnasium.spaces import Discrete

from fastcem.envs.dynamics import Dynamics, box
from fastcem.tracing import xp
from fastcem.tracing.streams import Stream, uniform
from fastcem.tracing.xp import State, Values

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.0 + POLE_MASS
HALF_LENGTH = 0.5
FORCE = 10.0
TIME_STEP = 0.02
MAX_POSITION = 2.4
MAX_ANGLE = math.radians(12)


def reset(stream: Stream) -> State:
    return tuple(uniform(stream, index, -0.05, 0.05) for index in range(4))


def observe(state: State) -> State:
    return state


def step(state: State, action: Values, stream: Stream) -> tuple[State, Values, Values]:
    position, velocity, angle, spin = state
    sin, cos = xp.sin(angle), xp.cos(angle)
    force = xp.where(action == 1, FORCE, -FORCE)

    push = (force + POLE_MASS * HALF_LENGTH * spin * spin * sin) * (1 / TOTAL_MASS)
    inertia = HALF_LENGTH * (4 / 3 - POLE_MASS / TOTAL_MASS * cos * cos)
    angular_acceleration = (GRAVITY * sin - cos * push) / inertia
    acceleration = push - POLE_MASS * HALF_LENGTH / TOTAL_MASS * cos * angular_acceleration

    position = position + TIME_STEP * velocity
    velocity = velocity + TIME_STEP * acceleration
    angle = angle + TIME_STEP * spin
    spin = spin + TIME_STEP * angular_acceleration

    fell = (abs(position) > MAX_POSITION) | (abs(angle) > MAX_ANGLE)
    return (position, velocity, angle, spin), 1.0, fell


DYNAMICS = Dynamics(reset, observe, step, box(2 * MAX_POSITION, math.inf, 2 * MAX_ANGLE, math.inf), Discrete(2))
