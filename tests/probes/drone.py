"""Two continuous actions with lopsided bounds, random gusts, and every function and operator that dynamics may use."""

from fastcem import normal, uniform, xp


def reset(stream):
    return uniform(stream, 0, -2, 2), 0.0, normal(stream, 0)


def observe(state):
    height, speed, wind = state
    return xp.tanh(height), speed % 2, wind


def step(state, action, stream):
    (height, speed, wind), (thrust, brake) = state, action
    speed = (1 - brake) * speed + 0.1 * (thrust - 1 + wind * uniform(stream, 0))
    cost = xp.sqrt(height**2 + 1) + xp.log(2 + abs(speed)) + xp.exp(-brake) + 0.1 * (height > 0) + wind // 1
    return (height + speed, xp.maximum(speed, -3), wind), -cost, (abs(height) > 4) ^ (wind > 2)
