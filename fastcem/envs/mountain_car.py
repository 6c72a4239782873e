"""Mountain Car (Moore, 1990), with Gymnasium's constants, for three actions and for a continuous one."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from fastcem.envs.dynamics import Dynamics, box
from fastcem.tracing import xp
from fastcem.tracing.streams import Stream, uniform
from fastcem.tracing.xp import State, Values

LEFT_WALL = -1.2
RIGHT_WALL = 0.6
MAX_SPEED = 0.07
GRAVITY = 0.0025


def reset(stream: Stream) -> State:
    return uniform(stream, 0, -0.6, -0.4), 0.0


def observe(state: State) -> State:
    return state


def _drive(state: State, push: Values, goal: float) -> tuple[State, Values]:
    position, velocity = state
    velocity = xp.clip(velocity + (push - GRAVITY * xp.cos(3 * position)), -MAX_SPEED, MAX_SPEED)
    position = xp.clip(position + velocity, LEFT_WALL, RIGHT_WALL)
    velocity = xp.where((position == LEFT_WALL) & (velocity < 0), 0, velocity)
    return (position, velocity), (position >= goal) & (velocity >= 0)


def step(state: State, action: Values, stream: Stream) -> tuple[State, Values, Values]:
    state, arrived = _drive(state, 0.001 * (action - 1), goal=0.5)
    return state, -1.0, arrived


def continuous_step(state: State, action: State, stream: Stream) -> tuple[State, Values, Values]:
    (force,) = action
    state, arrived = _drive(state, 0.0015 * force, goal=0.45)
    return state, 100 * arrived - 0.1 * force**2, arrived


_OBSERVATIONS = Box(np.array([LEFT_WALL, -MAX_SPEED], np.float32), np.array([RIGHT_WALL, MAX_SPEED], np.float32))
DYNAMICS = Dynamics(reset, observe, step, _OBSERVATIONS, Discrete(3))
CONTINUOUS_DYNAMICS = Dynamics(reset, observe, continuous_step, _OBSERVATIONS, box(1))
