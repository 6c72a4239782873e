"""Plays episodes to their own end, however long, in memory that follows their length.

A buffer has room for so many steps of each episode. If an episode fills it, the batch is played again in a larger
one. Where the task has no time limit, one such episode is first played on, to see whether it ends at all.
"""

from typing import NamedTuple

import torch

from fastcem.buffer import EpisodeBuffer
from fastcem.collect import Request
from fastcem.memory import require_room
from fastcem.plan import Plan

ENDLESS = 100_000  # steps, after which an episode is taken never to end


class Played(NamedTuple):
    buffer: EpisodeBuffer
    met_endless: bool = False
    spare_steps: int = 0  # for each run, in episodes that were played again or only to see their end


def play_to_the_end(
    plan: Plan, request: Request, buffer: EpisodeBuffer, share: range, episodes: int, *, may_scout: bool = True
) -> Played:
    """`share` is this rank's part of so many episodes."""
    task, collector, runs, spare_steps = plan.task, plan.backend.collector, len(request.seeds), 0
    while True:
        collector.play(request, buffer)
        room = buffer.time_limit
        if room >= task.time_limit and not (task.may_outlast_cut and may_scout and room < ENDLESS):
            return Played(buffer, False, spare_steps)
        lengths = plan.team.join_shares(buffer.lengths, share, episodes).cpu()
        if room < task.time_limit and bool((lengths == room).any()):
            room = min(4 * room, task.time_limit)
        elif len(cut := (lengths[:, :: request.group_size] == room).nonzero()):  # a group's first can be played alone
            run, group = cut[0].tolist()
            length = _length_uncut(plan, request, run, group * request.group_size - share.start)
            spare_steps += length
            # One that is shorter this time tells nothing: the environment does not replay a seed.
            if not room <= length < ENDLESS:
                return Played(buffer, length == ENDLESS, spare_steps)
            room = min(2 * length, ENDLESS)
        else:
            return Played(buffer, False, spare_steps)
        spare_steps += int(lengths.sum()) // len(lengths)
        if buffer.keeps_steps:
            require_room(plan.backend, plan.agent, runs, len(share), room)
        buffer = plan.new_buffer(runs, len(share), room, keep_steps=buffer.keeps_steps)


@torch.no_grad()
def _length_uncut(plan: Plan, request: Request, run: int, episode: int) -> int:
    buffer, own = plan.new_buffer(1, 1, ENDLESS, keep_steps=False), slice(run, run + 1)
    alone = request._replace(weights=request.weights[own], seeds=request.seeds[own], holding=request.holding[own])
    plan.backend.collector.play(alone._replace(first_serial=request.first_serial + episode, group_size=1), buffer)
    return plan.team.from_first(int(buffer.lengths[0, 0]))
