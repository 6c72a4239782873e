"""Random numbers that belong to an episode, whichever lane, thread or device plays it.

A draw is a hash of (seed, the episode's serial number, the draw's index), so there is no generator
state to share. The functions use only wrapping int64 arithmetic: they run on torch tensors as they
stand, and Numba compiles the same code for SIMD vectors.
"""

from enum import IntEnum
from typing import TypeAlias

from fastcem import xp
from fastcem.xp import Values

# (run key, episode key). Both are one-to-one, so no two episodes of any two seeds share a stream.
Stream: TypeAlias = tuple[Values, Values]

# SplitMix64's constants, as signed numbers because torch has no unsigned 64-bit arithmetic.
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64
_FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - 2**64
_SECOND_MULTIPLIER = 0x94D049BB133111EB - 2**64

# With 23 bits, the middle of each interval is exact in float32 too, and is never 0 or 1.
_DRAW_BITS = 23


class Serial(IntEnum):
    """Where each purpose starts to number its episodes. Each has room for 10^18."""

    TRAINING = 0
    EVALUATION = 1 << 60
    FINAL_EVALUATION = 2 << 60
    WEIGHTS = 3 << 60


def scramble(bits: Values) -> Values:
    """SplitMix64's one-to-one hash. The masks undo the sign extension of `>>`."""
    bits = (bits ^ ((bits >> 30) & (2**34 - 1))) * _FIRST_MULTIPLIER
    bits = (bits ^ ((bits >> 27) & (2**37 - 1))) * _SECOND_MULTIPLIER
    return bits ^ ((bits >> 31) & (2**33 - 1))


def open_stream(seed: Values, serial: Values) -> Stream:
    run_key = scramble(seed + _GOLDEN_GAMMA)
    return run_key, scramble(run_key + serial * _GOLDEN_GAMMA)


def draw(stream: Stream, index: Values) -> Values:
    """A uniform number in (0, 1). Index t samples the action of step t."""
    run_key, episode_key = stream
    bits = scramble((episode_key + index * _GOLDEN_GAMMA) ^ run_key)
    return (xp.real(bits & (2**_DRAW_BITS - 1)) + 0.5) * 2.0**-_DRAW_BITS


def uniform(stream: Stream, index: int, low: float, high: float) -> Values:
    """An episode's `index`-th number for its start state, apart from those that sample its actions."""
    # Adding to a zero of the keys' type keeps the index's product in wrapping arithmetic.
    return low + (high - low) * draw(stream, (stream[1] & 0) - 1 - index)
