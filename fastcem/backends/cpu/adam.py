"""Compiles Adam's rule, which as array operations would take longer than a small batch's gradient."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastcem.backends.cpu.access import load, splat, store
from fastcem.backends.cpu.jit import kernel
from fastcem.backends.cpu.layers import Array
from fastcem.backends.cpu.lowering import traced_helper
from fastcem.backends.cpu.vector import LANES
from fastcem.system.small_ops import array_on_cpu
from fastcem.tracing.symbols import trace


@cache
def compiled_step(step: Callable[..., Any]) -> Callable[..., tuple[Tensor, ...]]:
    """`method.adam.adam_step` as a kernel, for runs of at least LANES weights."""
    rule = traced_helper(source := trace(step, *["real"] * 8))

    def update(
        weights: Array,
        mean: Array,
        square: Array,
        mean_mass: Array,
        square_mass: Array,
        gradient: Array,
        samples: Array,
        rate: Array,
        updated: Array,
        masses: Array,
    ) -> None:
        runs, count = weights.shape
        for run in range(runs):
            for first in range(0, count, LANES):
                at = first if first + LANES < count else count - LANES  # the last vector overlaps the one before
                state = load(weights, run, at), load(mean, run, at), load(square, run, at)
                mass = splat(mean_mass, run, 0), splat(square_mass, run, 0)
                new = rule(*state, *mass, load(gradient, run, at), splat(samples, run, 0), splat(rate, run, 0))
                store(updated, run, at, new[0])
                store(updated, runs + run, at, new[1])
                store(updated, 2 * runs + run, at, new[2])
                store(masses, run, 0, new[3])
                store(masses, runs + run, 0, new[4])

    launch = kernel(update, source)

    def compiled(*tensors: Tensor) -> tuple[Tensor, ...]:
        arrays = [np.ascontiguousarray(array_on_cpu(each), np.float32) for each in tensors]
        runs, count = arrays[0].shape
        updated, masses = np.empty((3 * runs, count), np.float32), np.empty((2 * runs, LANES), np.float32)
        launch(*arrays, updated, masses)
        parts = updated[:runs], updated[runs : 2 * runs], updated[2 * runs :], masses[:runs, :1], masses[runs:, :1]
        return tuple(map(torch.from_numpy, parts))

    return compiled
