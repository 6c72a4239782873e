"""Shares out the elites' steps evenly, with no list of them and no count that the host would have to wait for.

Number a run's elite steps from 0, episode after episode. `ends[e]` is how many lie in episodes up to e.
"""

import triton
import triton.language as tl


@triton.jit
def own_share(ends: tl.tensor, episode_count: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The first sample of this program, and the one after its last."""
    part, parts, samples = tl.program_id(0), tl.num_programs(0), tl.load(ends + episode_count - 1)
    return samples * part // parts, samples * (part + 1) // parts


@triton.jit
def episode_of(sample: tl.tensor, ends: tl.tensor, episode_count: tl.tensor) -> tl.tensor:
    """By bisection, for one sample or a vector of them. Past the last sample, it is the last episode."""
    episode, candidates = tl.zeros_like(sample), episode_count.to(tl.int64)
    while candidates > 1:
        half = candidates // 2
        episode = tl.where(tl.load(ends + episode + half - 1) <= sample, episode + half, episode)
        candidates -= half
    return episode


@triton.jit
def row_of(
    sample: tl.tensor, episode: tl.tensor, ends: tl.tensor, starts: tl.tensor, lengths: tl.tensor, stride: tl.tensor
) -> tl.tensor:
    first_sample = tl.load(ends + episode) - tl.load(lengths + episode)
    return tl.load(starts + episode) + (sample - first_sample) * stride
