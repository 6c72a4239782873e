"""Turns the logits of actions 1 and up, where action 0's is zero, into an action for each episode."""

import triton
import triton.language as tl


@triton.jit
def best_action(logits: tl.tuple) -> tuple[tl.tensor, tl.tensor]:
    """The first action with the highest logit, and that logit."""
    top = tl.zeros_like(logits[0])
    chosen = top.to(tl.int32)
    for index in tl.static_range(len(logits)):
        chosen = tl.where(logits[index] > top, index + 1, chosen)
        top = tl.maximum(top, logits[index])
    return chosen, top


@triton.jit
def sample_action(logits: tl.tuple, top: tl.tensor, chance: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tuple]:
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
