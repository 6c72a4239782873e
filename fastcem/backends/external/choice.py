"""Chooses how many processes and copies play an external environment."""

import math
from collections.abc import Callable
from functools import partial

from fastcem.backends.external.collector import ExternalCollector
from fastcem.backends.external.player import Player
from fastcem.config import Config
from fastcem.envs.sources import PlainSource, PoolSource, Source, VectorSource
from fastcem.episodes.buffer import Layout
from fastcem.policy.agent import Agent

_MOST_PROCESSES = 16  # by default: each takes a third of a gigabyte
_WHY_ONE_COPY = {  # by whether the machine, and whether a process, can hold only one
    (True, True): "A second copy of the environment cannot be made, so one plays every episode.",
    (False, True): "Copies of the environment disturb each other, so each process plays one.",
    (False, False): "The environment may keep history, so each process plays one copy, and a new one each evaluation.",
}


def external_collector(
    config: Config, name: str, source: Source, agent: Agent, layout: Layout, threads: int
) -> tuple[ExternalCollector, int, str | None]:
    """Also the threads that it uses, and a note on what was chosen."""
    processes, wait_for_workers = 1, False
    check: Callable[[], None] = lambda: None  # noqa: E731 (only a plain environment has workers)
    traits, num_envs, note = source.traits, config.num_envs, None
    match source:
        case PlainSource():
            threads = processes = min(config.threads or min(threads, _MOST_PROCESSES), num_envs or threads)
            if traits.shares_simulator or traits.keeps_history:
                threads = processes = num_envs = 1 if traits.is_single else processes
                note = _WHY_ONE_COPY[traits.is_single, traits.shares_simulator] if config.num_envs != 1 else None
            wait_for_workers = processes > 1 and bool(traits.why_no_replay or config.threads)
            check = source.check_in_worker
        case PoolSource() if not config.threads and not source.gains_from_threads(agent):
            threads = 1
        case VectorSource():
            threads = 1
    copies = math.ceil(num_envs / processes) if num_envs else source.default_copies
    make_player = partial(Player, name, agent, layout, partial(source.open, agent, threads), copies, traits)
    collector = ExternalCollector(
        layout,
        make_player,
        check,
        copies,
        processes,
        wait_for_workers=wait_for_workers,
        evaluates_alone=traits.keeps_history,
    )
    return collector, threads, note
