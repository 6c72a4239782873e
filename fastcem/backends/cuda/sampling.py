"""Turns free outputs that are in registers into each episode's action and its loss, and records the action and slopes.

A `draw` is (stream, step, sticky, greedy, a pointer to each part's noise, reach), and a `record` is (batch, each
episode's row, which are recorded). `legal` has 1 or 0 for each choice, or is empty.
"""

import triton
import triton.language as tl

from fastcem.backends.cuda.port import action_chance, action_noise, gaussian_step
from fastcem.backends.cuda.tuples import repeat, store_rows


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
    SKIPPED: tl.constexpr = BOUNDS[len(BOUNDS) - 1] - OUTPUTS
    total = tl.zeros_like(outputs[0])
    logits = _forbid((repeat(total, 1) + outputs)[1 - SKIPPED :], legal)
    actions: tl.tuple = ()
    slopes: tl.tuple = ()
    for part in tl.static_range(len(BOUNDS) - 1):
        own = logits[BOUNDS[part] : BOUNDS[part + 1]]
        action, top = _best_action(own)
        loss, own_slopes = top, own  # which an evaluation ignores
        if greedy == 0:
            chance = action_chance(stream, step, sticky, 0 * step + part)
            action, loss, own_slopes = _sample_action(own, top, chance, len(legal) > 0)
        actions += (action,)
        slopes += own_slopes
        total += loss
    store_rows(batch.actions, row, actions, recorded)
    store_rows(batch.slopes, row, slopes[SKIPPED:], recorded)
    return actions, total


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
    batch, row, recorded = record
    actions: tl.tuple = ()
    slopes: tl.tuple = ()
    total = tl.zeros_like(outputs[0])
    for part in tl.static_range(OUTPUTS):
        action, loss, slope = sample_real(outputs[part], part, draw)
        actions += (action,)
        slopes += (slope,)
        total += loss
    store_rows(batch.actions, row, actions, recorded)
    store_rows(batch.slopes, row, slopes, recorded)
    return actions, total


@triton.jit
def sample_real(output: tl.tensor, part: tl.tensor, draw: tl.tuple) -> tl.tuple:
    """One part's action, its loss and its slope."""
    stream, step, sticky, greedy, noise, reach = draw
    deviation = action_noise(stream, step, sticky, 0 * step + part) * (1 - greedy)
    return gaussian_step(output, deviation, tl.load(noise + part), reach)


@triton.jit
def _forbid(logits: tl.tuple, legal: tl.tuple) -> tl.tuple:
    allowed: tl.tuple = ()
    for index in tl.static_range(len(legal)):
        allowed += (tl.where(legal[index] == 0, float("-inf"), logits[index]),)
    return allowed + logits[len(legal) :]


@triton.jit
def _best_action(logits: tl.tuple) -> tuple[tl.tensor, tl.tensor]:
    """The first action with the highest logit, and that logit."""
    top = logits[0]
    chosen = tl.zeros_like(top)
    for index in tl.static_range(1, len(logits)):
        chosen = tl.where(logits[index] > top, index, chosen)
        top = tl.maximum(top, logits[index])
    return chosen, top


@triton.jit
def _sample_action(
    logits: tl.tuple, top: tl.tensor, chance: tl.tensor, MASKED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tuple]:
    """The first action at which the softmax's cumulative probability passes `chance`, its loss and its slopes."""
    numerators: tl.tuple = (tl.exp(logits[0] - top),)
    total = numerators[0]
    for index in tl.static_range(1, len(logits)):
        numerators += (tl.exp(logits[index] - top),)
        total += numerators[index]

    remaining, chosen, chosen_logit = chance * total, tl.zeros_like(top), logits[0]
    for index in tl.static_range(1, len(logits)):
        remaining -= numerators[index - 1]
        reached = remaining >= 0
        if MASKED:  # rounding can leave something after the last legal one
            reached &= numerators[index] > 0
        chosen, chosen_logit = tl.where(reached, index, chosen), tl.where(reached, logits[index], chosen_logit)

    slopes: tl.tuple = ()
    for index in tl.static_range(len(logits)):
        slopes += (numerators[index] * (1 / total) - (chosen == index).to(tl.float32),)
    return chosen, tl.log(total) + (top - chosen_logit), slopes
