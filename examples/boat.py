"""Bring a boat slowly to a buoy, across a current: `fastcem train --env-id examples.boat:Boat-v0`."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete

import fastcem
from fastcem import xp

TIME_STEP = 0.25
THRUSTS = (-0.5, 0.0, 1.0)
RUDDERS = (-1.0, -0.3, 0.0, 0.3, 1.0)


def reset(stream: Any) -> tuple[Any, ...]:
    """The position from the buoy, the heading, and the speed through the water."""
    distance, side = fastcem.uniform(stream, 0, 4, 8), fastcem.uniform(stream, 1, -xp.pi, xp.pi)
    return distance * xp.cos(side), distance * xp.sin(side), fastcem.uniform(stream, 2, -xp.pi, xp.pi), 0.0


def observe(state: tuple[Any, ...]) -> tuple[Any, ...]:
    """The buoy's distance and bearing, and the speed."""
    x, y, heading, speed = state
    bearing = (xp.arctan2(-y, -x) - heading + xp.pi) % (2 * xp.pi) - xp.pi
    return (x**2 + y**2) ** 0.5, bearing, speed


def step(
    state: tuple[Any, ...], action: tuple[Any, ...], stream: Any, *, drag: float = 0.3, current: float = 0.2
) -> tuple[Any, ...]:
    (x, y, heading, speed), (engine, rudder) = state, action
    speed += TIME_STEP * (xp.take(THRUSTS, engine) - drag * xp.sign(speed) * abs(speed) ** 1.8)
    heading += TIME_STEP * xp.take(RUDDERS, rudder)
    x += TIME_STEP * (speed * xp.cos(heading) + current)
    y += TIME_STEP * speed * xp.sin(heading)
    distance = (x**2 + y**2) ** 0.5
    moored = (distance < 0.5) & (abs(speed) < 0.8)
    return (x, y, heading, speed), 10 * moored - 0.02 * distance, moored


def render(state: tuple[float, ...]) -> Any:
    x, y, heading, _ = state
    east, north = np.meshgrid(np.linspace(-10, 10, 240), np.linspace(10, -10, 240))
    hull = (east - x + 1j * (north - y)) * np.exp(-1j * heading)
    picture = np.full((240, 240, 3), (30, 80, 140), np.uint8)
    picture[np.hypot(east, north) < 0.5] = 240, 140, 40
    picture[(hull.real > -0.5) & (4 * abs(hull.imag) < 0.7 - hull.real)] = 255
    return picture


fastcem.register(
    "Boat-v0",
    reset=reset,
    observe=observe,
    step=step,
    render=render,
    render_fps=16,
    observation_space=Box(np.array([0, -np.pi, -np.inf], np.float32), np.array([np.inf, np.pi, np.inf], np.float32)),
    action_space=MultiDiscrete([len(THRUSTS), len(RUDDERS)]),
    max_episode_steps=100,
    reward_threshold=6,
)
