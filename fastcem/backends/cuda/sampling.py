"""Turns free outputs that are in registers into each episode's action and its loss, and records the action and slopes.

A `draw` is (stream, step, sticky, greedy), and a `record` is (batch, each episode's row, which are recorded).
"""

import triton
import triton.language as tl

from fastcem.backends.cuda.port import action_chance, action_noise, gaussian_step
from fastcem.backends.cuda.tuples import store_rows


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
    action, top = _best_action(outputs)
    loss, slopes = top, outputs  # which an evaluation ignores
    if greedy == 0:
        action, loss, slopes = _sample_action(outputs, top, action_chance(stream, step, sticky, 0 * step))
    store_rows(batch.actions, row, (action,), recorded)
    store_rows(batch.slopes, row, slopes, recorded)
    return (action.to(tl.float32),), loss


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
    batch, row, recorded = record
    actions: tl.tuple = ()
    slopes: tl.tuple = ()
    total = tl.zeros_like(outputs[0])
    for part in tl.static_range(OUTPUTS):
        action, loss, slope = sample_real(outputs[part], part, draw, noise, reach)
        actions += (action,)
        slopes += (slope,)
        total += loss
    store_rows(batch.actions, row, actions, recorded)
    store_rows(batch.slopes, row, slopes, recorded)
    return actions, total


@triton.jit
def sample_real(output: tl.tensor, part: tl.tensor, draw: tl.tuple, noise: tl.tensor, reach: tl.tensor) -> tl.tuple:
    """One part's action, its loss and its slope."""
    stream, step, sticky, greedy = draw
    deviation = action_noise(stream, step, sticky, 0 * step + part) * (1 - greedy)
    return gaussian_step(output, deviation, noise, reach)


@triton.jit
def _best_action(logits: tl.tuple) -> tuple[tl.tensor, tl.tensor]:
    """The first action with the highest logit, and that logit. Action 0's is zero."""
    top = tl.zeros_like(logits[0])
    chosen = top.to(tl.int32)
    for index in tl.static_range(len(logits)):
        chosen = tl.where(logits[index] > top, index + 1, chosen)
        top = tl.maximum(top, logits[index])
    return chosen, top


@triton.jit
def _sample_action(logits: tl.tuple, top: tl.tensor, chance: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tuple]:
    """The first action at which the softmax's cumulative probability passes `chance`, its loss and its slopes."""
    numerators: tl.tuple = (tl.exp(-top),)
    total = numerators[0]
    for index in tl.static_range(len(logits)):
        numerators += (tl.exp(logits[index] - top),)
        total += numerators[index + 1]

    remaining, chosen_logit = chance * total, tl.zeros_like(top)
    chosen = chosen_logit.to(tl.int32)
    for index in tl.static_range(len(logits)):
        remaining -= numerators[index]
        chosen = tl.where(remaining >= 0, index + 1, chosen)
        chosen_logit = tl.where(remaining >= 0, logits[index], chosen_logit)

    slopes: tl.tuple = ()
    for index in tl.static_range(len(logits)):
        slopes += (numerators[index + 1] * (1 / total) - (chosen == index + 1).to(tl.float32),)
    return chosen, tl.log(total) + (top - chosen_logit), slopes
