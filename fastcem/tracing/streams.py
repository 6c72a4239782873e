"""Random numbers that belong to an episode, whichever lane, thread or device plays it.

A draw is a hash of (seed, the episode's serial number, the draw's index), so there is no generator
state to share. The functions use only wrapping int64 arithmetic: they run on tensors and arrays as they
stand, and are traced for the kernels.
"""

import math
import operator
from enum import IntEnum
from functools import cache
from numbers import Real
from typing import Any, Final, TypeAlias

from fastcem.tracing import xp
from fastcem.tracing.symbols import Symbol, define, trace
from fastcem.tracing.xp import Values

# (run key, episode key). Both are one-to-one, so no two episodes of any two seeds share a stream.
Stream: TypeAlias = tuple[Values, Values]
STREAM: Final = ("int", "int")  # its shape, for tracing

# SplitMix64's constants, as signed numbers because torch has no unsigned 64-bit arithmetic.
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64
_FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - 2**64
_SECOND_MULTIPLIER = 0x94D049BB133111EB - 2**64

# With 23 bits, the middle of each interval is exact in float32 too, and is never 0 or 1.
_DRAW_BITS = 23

# As `sticky`, it makes an episode keep each draw for 1, 2, 4, ... or 128 steps, by the last bits of its key.
STICKY = 7


class Serial(IntEnum):
    """Where each purpose starts to number its episodes. Each has room for 10^18."""

    TRAINING = 0
    EVALUATION = 1 << 60
    FINAL_EVALUATION = 2 << 60
    WEIGHTS = 3 << 60
    LATER_EVALUATION = 4 << 60
    PROOF = 5 << 60


def scramble(bits: Values) -> Values:
    """SplitMix64's one-to-one hash. The masks undo the sign extension of `>>`."""
    bits = (bits ^ ((bits >> 30) & (2**34 - 1))) * _FIRST_MULTIPLIER
    bits = (bits ^ ((bits >> 27) & (2**37 - 1))) * _SECOND_MULTIPLIER
    return bits ^ ((bits >> 31) & (2**33 - 1))


def open_stream(seed: Values, serial: Values) -> Stream:
    run_key = scramble(seed + _GOLDEN_GAMMA)
    return run_key, scramble(run_key + serial * _GOLDEN_GAMMA)


def draw(stream: Stream, index: Values) -> Values:
    """A uniform number in (0, 1). Indices from 0 up sample actions, and those below are the environment's."""
    run_key, episode_key = stream
    offset = index * _GOLDEN_GAMMA
    if isinstance(offset, int):
        offset = (offset + 2**63) % 2**64 - 2**63  # Python's integers do not wrap
    bits = (episode_key + offset) ^ run_key
    # In a trace it stays one call, so that dynamics with hundreds of draws compile quickly.
    return Symbol("real", "to_chance({})", bits) if isinstance(bits, Symbol) else to_chance(bits)


def to_chance(bits: Values) -> Values:
    return (xp.real(scramble(bits) & (2**_DRAW_BITS - 1)) + 0.5) * 2.0**-_DRAW_BITS


TO_CHANCE = trace(to_chance, "int")


@cache
def interpreted(source: str) -> Any:
    """A traced source as a function of tensors or NumPy's numbers."""
    return define(source, xp=xp, to_chance=to_chance)


def action_chance(stream: Stream, step: Values, sticky: Values, part: Values) -> Values:
    """The uniform number that samples one part of a step's action. `sticky` is 0 or STICKY."""
    return draw(stream, (step >> (stream[1] & sticky)) + part * 2**32)


def action_noise(stream: Stream, step: Values, sticky: Values, part: Values) -> Values:
    return _as_normal(*(action_chance(stream, step, sticky, 2 * part + half) for half in (0, 1)))


def at_step(stream: Stream, step: Values) -> Stream:
    """The stream of the environment's draws in one step. Each step has room for 2^16."""
    return stream[0], stream[1] - ((step + 1) << 16) * _GOLDEN_GAMMA


def uniform(stream: Stream, index: int, low: Values = 0.0, high: Values = 1.0) -> Values:
    """The `index`-th random number of a reset or a step. Equal indices give the same number."""
    value = low + (high - low) * _environments_draw(stream, index, 0)
    return xp.where(value == high, xp.maximum(low, high - abs(high) * 2**-23), value)  # float32 can round up to it


def normal(stream: Stream, index: int) -> Values:
    """As `uniform`, from the standard normal distribution, and independent of the uniform numbers."""
    return _as_normal(_environments_draw(stream, index, 1), _environments_draw(stream, index, 2))


def integer(stream: Stream, index: int, low: Values, high: Values) -> Values:
    """As `uniform`, a whole number from `low` up to but without `high`, and independent of the other kinds."""
    count = high - low
    if isinstance(count, Real) and not 1 <= float(count) <= 2**_DRAW_BITS:
        raise ValueError(f"fastcem.integer draws one of 1 to 2^23 whole numbers, so not from {low} up to {high}")
    if any(isinstance(bound, Real) and bound % 1 != 0 for bound in (low, high)):
        raise ValueError("the bounds of fastcem.integer must be whole numbers")
    return xp.where(count >= 1, low + xp.floor(count * _environments_draw(stream, index, 3)), math.nan)


def _environments_draw(stream: Stream, index: int, kind: int) -> Values:
    if not 0 <= operator.index(index) < 2**14:
        raise ValueError(f"the index of a random number must be from 0 to 16,383, not {index}")
    return draw(stream, -1 - int(index) - kind * 2**14)


def _as_normal(first: Values, second: Values) -> Values:
    """Box and Muller's transform."""
    return xp.sqrt(-2 * xp.log(first)) * xp.cos(2 * math.pi * second)
