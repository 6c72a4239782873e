"""As `sampling`, for outputs that are in memory. Its loops run, so their length costs no time to compile."""

import triton
import triton.language as tl

from fastcem.backends.cuda.layers import size_of
from fastcem.backends.cuda.port import action_chance
from fastcem.backends.cuda.sampling import sample_real
from fastcem.backends.cuda.tuples import load_many, store_many


@triton.jit
def _logit(
    outputs: tl.tuple, masks: tl.tensor, choice: tl.tensor, SKIPPED: tl.constexpr, MASKED: tl.constexpr
) -> tl.tensor:
    """Of any choice. One that is skipped is zero, and is not stored."""
    first, stride, _ = outputs
    logit = tl.load(first + (choice - SKIPPED) * stride, tl.zeros(first.shape, tl.int32) + choice >= SKIPPED, 0.0)
    if MASKED:
        logit = tl.where(tl.load(masks + choice * masks.shape[0]) == 0, float("-inf"), logit)
    return logit


@triton.jit
def choose(
    outputs: tl.tuple,
    legal: tl.tuple,
    draw: tl.tuple,
    record: tl.tuple,
    BOUNDS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SLOPES: tl.constexpr,
) -> tuple[tl.tuple, tl.tensor]:
    stream, step, sticky, greedy, _, _ = draw
    batch, row, recorded = record
    PARTS: tl.constexpr = len(BOUNDS) - 1
    SKIPPED: tl.constexpr = BOUNDS[PARTS] - OUTPUTS
    MASKED: tl.constexpr = len(legal) > 0
    _, _, scratch = outputs
    masks, loss = scratch + PARTS * row.shape[0], tl.zeros(row.shape, tl.float32)
    if MASKED:
        store_many(masks, row.shape[0], legal, True)
        tl.debug_barrier()
    for part in range(PARTS):
        first, end = size_of(part, BOUNDS), size_of(part + 1, BOUNDS)
        top, chosen = tl.full(row.shape, float("-inf"), tl.float32), tl.zeros(row.shape, tl.int32) + first
        choice = first
        while choice < end:  # Triton 3.6's interpreter has no `range` of a tensor
            logit = _logit(outputs, masks, choice, SKIPPED, MASKED)
            top, chosen, choice = tl.maximum(top, logit), tl.where(logit > top, choice, chosen), choice + 1

        if greedy == 0:
            total, choice = tl.zeros_like(top), first
            while choice < end:
                total, choice = total + tl.exp(_logit(outputs, masks, choice, SKIPPED, MASKED) - top), choice + 1
            remaining, choice = action_chance(stream, step, sticky, 0 * step + part) * total, first
            while choice < end:
                numerator = tl.exp(_logit(outputs, masks, choice, SKIPPED, MASKED) - top)
                # Rounding can leave something after the last choice, which must not fall to one that has no chance.
                chosen = tl.where((remaining >= 0) & (numerator > 0), choice, chosen)
                remaining, choice = remaining - numerator, choice + 1
            loss += tl.log(total) + (top - _logit(outputs, masks, chosen, SKIPPED, MASKED))
            if SLOPES:
                choice = first + SKIPPED
                while choice < end:
                    probability = tl.exp(_logit(outputs, masks, choice, SKIPPED, MASKED) - top) * (1 / total)
                    slope = probability - (chosen == choice).to(tl.float32)
                    tl.store(batch.slopes + row * OUTPUTS + choice - SKIPPED, slope, recorded)
                    choice += 1
        tl.store(batch.actions + row * PARTS + part, chosen - first, recorded)
        tl.store(scratch + part * row.shape[0], chosen - first)
    tl.debug_barrier()
    return load_many(scratch, row.shape[0], PARTS), loss


@triton.jit
def choose_reals(
    outputs: tl.tuple,
    legal: tl.tuple,
    draw: tl.tuple,
    record: tl.tuple,
    BOUNDS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SLOPES: tl.constexpr,
) -> tuple[tl.tuple, tl.tensor]:
    first, stride, scratch = outputs
    batch, row, recorded = record
    total = tl.zeros(row.shape, tl.float32)
    for part in range(OUTPUTS):
        action, loss, slope = sample_real(tl.load(first + part * stride), part, draw)
        total += loss
        tl.store(batch.actions + row * OUTPUTS + part, action, recorded)
        if SLOPES:
            tl.store(batch.slopes + row * OUTPUTS + part, slope, recorded)
        tl.store(scratch + part * row.shape[0], action)
    tl.debug_barrier()
    return load_many(scratch, row.shape[0], OUTPUTS), total
