"""As `sampling`, for outputs that are in memory. Its loops run, so their length costs no time to compile."""

import triton
import triton.language as tl

from fastcem.backends.cuda.port import action_chance
from fastcem.backends.cuda.sampling import sample_real
from fastcem.backends.cuda.tuples import load_many


@triton.jit
def _logit(outputs: tl.tuple, action: tl.tensor) -> tl.tensor:
    """Of any action. Action 0's is zero, and is not stored."""
    first, stride, _ = outputs
    return tl.load(first + (action - 1) * stride, action > 0, 0.0)


@triton.jit
def choose(
    outputs: tl.tuple,
    draw: tl.tuple,
    record: tl.tuple,
    noise: tl.tensor,
    reach: tl.tensor,
    OUTPUTS: tl.constexpr,
    SLOPES: tl.constexpr,
) -> tuple[tl.tuple, tl.tensor]:
    stream, step, sticky, greedy = draw
    batch, row, recorded = record
    top, chosen = tl.full(row.shape, float("-inf"), tl.float32), tl.zeros(row.shape, tl.int32)
    for action in range(OUTPUTS + 1):
        logit = _logit(outputs, action)
        top, chosen = tl.maximum(top, logit), tl.where(logit > top, action, chosen)

    loss = top  # which an evaluation ignores
    if greedy == 0:
        total = tl.zeros_like(top)
        for action in range(OUTPUTS + 1):
            total += tl.exp(_logit(outputs, action) - top)
        remaining = action_chance(stream, step, sticky, 0 * step) * total
        for action in range(OUTPUTS + 1):
            numerator = tl.exp(_logit(outputs, action) - top)
            # Rounding can leave something after the last action, which must not fall to one that has no chance.
            chosen = tl.where((remaining >= 0) & (numerator > 0), action, chosen)
            remaining -= numerator
        loss = tl.log(total) + (top - _logit(outputs, chosen))
        if SLOPES:
            for action in range(1, OUTPUTS + 1):
                slope = tl.exp(_logit(outputs, action) - top) * (1 / total) - (chosen == action).to(tl.float32)
                tl.store(batch.slopes + row * OUTPUTS + action - 1, slope, recorded)
    tl.store(batch.actions + row, chosen, recorded)
    return (chosen.to(tl.float32),), loss


@triton.jit
def choose_reals(
    outputs: tl.tuple,
    draw: tl.tuple,
    record: tl.tuple,
    noise: tl.tensor,
    reach: tl.tensor,
    OUTPUTS: tl.constexpr,
    SLOPES: tl.constexpr,
) -> tuple[tl.tuple, tl.tensor]:
    first, stride, scratch = outputs
    batch, row, recorded = record
    total = tl.zeros(row.shape, tl.float32)
    for part in range(OUTPUTS):
        action, loss, slope = sample_real(tl.load(first + part * stride), part, draw, noise, reach)
        total += loss
        tl.store(batch.actions + row * OUTPUTS + part, action, recorded)
        if SLOPES:
            tl.store(batch.slopes + row * OUTPUTS + part, slope, recorded)
        tl.store(scratch + part * row.shape[0], action)
    tl.debug_barrier()
    return load_many(scratch, row.shape[0], OUTPUTS), total
