"""The same method on other libraries. Each peer is a command: `KIND EPISODES SEED`.

All do the same work on CartPole-v1: a new 4-128-2 ReLU network, percentile 70, one Adam step at rate 0.01
a batch, until a batch's mean return reaches 475. Only steps of a batch's episodes count.
"""

import json
import time
from collections.abc import Iterator

TARGET = 475
TIME_LIMIT = 500
_GIVE_UP_SECONDS = 120


def time_to_target(batch_steps: Iterator[int], episodes: int) -> None:
    """Drive a training loop that yields each batch's steps, and print the result as JSON."""
    start, env_steps = time.perf_counter(), 0
    for steps in batch_steps:
        env_steps += steps
        solved, seconds = steps / episodes >= TARGET, time.perf_counter() - start
        if solved or seconds > _GIVE_UP_SECONDS:
            print(json.dumps({"solved": solved, "env_steps": env_steps, "train_seconds": seconds}))
            return
