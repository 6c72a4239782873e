"""The kernel that plays whole episodes: policy, sampling, physics and recording, BLOCK episodes to a program."""

import triton
import triton.language as tl

from fastcem.backends.cuda.port import open_stream
from fastcem.backends.cuda.tuples import add_dot, repeat, select, store_rows


# Triton would compile anew for an integer that is 1, or a multiple of 16.
@triton.jit(
    do_not_specialize=["first_serial", "episode_count", "time_limit", "rows", "group_size", "greedy", "keeps_rewards"]
)
def play(
    weights: tl.tensor,
    activations: tl.tensor,
    seeds: tl.tensor,
    stickies: tl.tensor,
    noise: tl.tensor,
    tables: tl.tuple,
    batch: tl.tuple,
    first_serial: tl.int64,
    episode_count: tl.int64,
    time_limit: tl.int32,
    rows: tl.int64,
    group_size: tl.int64,
    greedy: tl.int32,
    gamma: tl.float32,
    keeps_rewards: tl.int32,
    reach: tl.float32,
    reset: tl.constexpr,
    observe: tl.constexpr,
    step: tl.constexpr,
    mask: tl.constexpr,
    compute_outputs: tl.constexpr,
    choose: tl.constexpr,
    BOUNDS: tl.constexpr,
    MASKED: tl.constexpr,
    SLOPES: tl.constexpr,
    SIZES: tl.constexpr,
    WEIGHTS: tl.constexpr,
    ACTIVATIONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Step t of episode e goes to row `t * episode_count + e`, so that a warp's stores are neighbours.

    Part p of an action has the choices from `BOUNDS[p]` up to `BOUNDS[p + 1]`.
    """
    OUTPUTS: tl.constexpr = SIZES[len(SIZES) - 1]
    block, run = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    weights += run * WEIGHTS
    noise += run * OUTPUTS
    activations += (run * tl.num_programs(0) + block) * ACTIVATIONS
    episodes = block * BLOCK + tl.arange(0, BLOCK)
    exists, recorded = episodes < episode_count, episodes < tl.minimum(episode_count, rows)  # no rows in evaluation

    seed, sticky = tl.load(seeds + run), tl.load(stickies + run)
    stream = open_stream(seed, first_serial + episodes)
    world = open_stream(seed, first_serial + episodes - episodes % group_size)
    state = reset(world, tables)
    playing, length, loss = exists, tl.zeros((BLOCK,), tl.int32), tl.zeros((BLOCK,), tl.float32)
    total, score = tl.zeros((BLOCK,), tl.float64), tl.zeros((BLOCK,), tl.float64)
    number, discount = tl.zeros((), tl.int64), tl.full((), 1, tl.float64)  # all episodes of a program keep abreast
    while (number < time_limit) & (tl.max(playing.to(tl.int32)) > 0):
        observation = observe(state, tables)
        row = run * rows + number * episode_count + episodes
        store_rows(batch.observations, row, observation, recorded)
        spoiler = add_dot(0.0, repeat(0.0, len(observation)), observation)  # NaN if one of them is not finite
        outputs = compute_outputs(weights, activations, observation, SIZES)
        legal: tl.tuple = ()
        if MASKED:
            legal = mask(state, tables)
            store_rows(batch.masks, row, legal, recorded)
        draw, record = (stream, number, sticky, greedy, noise, reach), (batch, row, recorded)
        action, step_loss = choose(outputs, legal, draw, record, BOUNDS, OUTPUTS, SLOPES)
        loss += tl.where(playing, step_loss, 0.0)

        next_state, reward, terminated = step(state, action, world, number, tables)
        reward += spoiler
        if keeps_rewards != 0:
            tl.store(batch.rewards + row, reward, recorded)
        earned = tl.where(playing, reward, 0.0).to(tl.float64)
        total, score, discount = total + earned, score + discount * earned, discount * gamma
        length += playing.to(tl.int32)
        playing &= ~terminated & (0 * reward == 0)
        # Left to run on, a finished episode could reach huge angles, whose sines take the whole warp long.
        state = select(playing, next_state, state)
        number += 1

    places = run * episode_count + episodes
    tl.store(batch.starts + places, episodes, exists)
    tl.store(batch.lengths + places, length, exists)
    tl.store(batch.returns + places, total, exists)
    tl.store(batch.scores + places, score, exists)
    tl.store(batch.losses + places, loss, exists)
    tl.store(batch.truncated + places, playing, exists)
