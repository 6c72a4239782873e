"""Tables, powers, angles, whole draws, conditions in the state and parameters, with what Python makes of each."""

import math

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete

import fastcem
from fastcem import integer, uniform, xp

PRIMES, MAZE, OPEN = [2, 3, 5, 7, 11], np.arange(15).reshape(5, 3) ** 2, (True, False, False, True, True)
WAVES = 40  # enough for the CPU kernel to call `sin` in place of inlining it


def reset(stream, *, top=6):
    x, y = xp.round(uniform(stream, 0, -3, 3) * 4) / 4, integer(stream, 0, -2, 3)
    return x, y, integer(stream, 1, -1, top), False, False


def observe(state, *, scale=1.0, table=PRIMES):
    x, y, k, seen, _ = state
    exact = (
        *(xp.take(table, k), xp.take((x, y, 7), k), xp.take(xp.take(MAZE, k), abs(y)), xp.take(table, k + 0.5)),
        *(xp.take(OPEN, k) & True, xp.take((x > 0, True), k) | False, ~xp.where(seen, x > 0, True), True ^ seen),
        *(xp.sign(x), xp.round(x), round(2 * x), 2**k, (-3) ** (k + 1), y ** (k + 1), x**0, x**5, xp.take(PRIMES, 2)),
    )
    close = xp.arctan2(y, x), xp.arctan2(x, -1), abs(x) ** 1.5, (x + 4) ** -2, (x + 4) ** (y - 0.3), x**0.5, y**x
    results = (*exact, *close, scale * xp.pi, sum(xp.sin(x * wave) for wave in range(WAVES)))
    return *state, *(xp.where(abs(each) < math.inf, each, -99) for each in results)


def step(state, action, stream, *, top=6, scale=1.0, ends=False):
    x, _, _, seen, count = state
    done = False
    if ends:
        done |= seen & (x > 1)
    return (*reset(stream, top=top)[:3], seen | (x > 0), count + (x > 0)), scale * action[0] + action[1], done


def in_python(x, y, k, seen, scale, table):
    """The exact results and the close ones, with -99 where Python raises an error."""

    def attempt(function, *arguments):
        try:
            return function(*arguments)
        except (ValueError, KeyError):
            return -99

    def item(values, index):
        return attempt(dict(enumerate(values)).__getitem__, index)

    exact = [item(table, k), item((x, y, 7), k), item(MAZE[:, int(abs(y))], k), item(table, k)]
    exact += [item(OPEN, k) is True, item((x > 0, True), k) is True, seen and x <= 0, not seen]
    exact += [np.sign(x), round(x), round(2 * x), 2**k, (-3) ** (k + 1), y ** (k + 1), 1, x**5, 5]
    close = [math.atan2(y + 0, x + 0), math.atan2(x + 0, -1), abs(x) ** 1.5, (x + 4) ** -2, (x + 4) ** (y - 0.3)]
    close += [attempt(math.pow, x, 0.5), attempt(math.pow, y, x), scale * math.pi]
    return exact, [*close, sum(math.sin(x * wave) for wave in range(WAVES))]


fastcem.register(
    "Kit-v0",
    reset=reset,
    observe=observe,
    step=step,
    observation_space=Box(-math.inf, math.inf, (31,)),
    action_space=MultiDiscrete([2, 3], start=[5, -1]),
    max_episode_steps=4,
)
