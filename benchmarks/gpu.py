"""CartPole on a GPU, against the torch back end and JAX peers that are first tuned for the card."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from benchmarks.measure import Case, Fastcem, Peer
from benchmarks.report import Report, describe_machine


def compare_on_gpu(device: str, seeds: int, batch_sizes: Sequence[int]) -> None:
    default, on_cpu = Fastcem(f"--device {device} --backend fused"), Fastcem()
    for case in (default, on_cpu):
        case.measure(0)  # fills the kernel caches
    flags = f"--device {device} --stop-on batch --episodes"
    fused: list[Case] = [Fastcem(f"{flags} {episodes} --backend fused") for episodes in batch_sizes]
    plain = Fastcem(f"{flags} {batch_sizes[0]} --backend torch")
    peers: list[Case] = [tuned(Peer(kind, batch_sizes[0], device), batch_sizes) for kind in ("jax-tuned", "jax-plain")]

    cases = [*fused, *peers, plain, default, on_cpu]
    report = Report(cases, seeds)
    print(describe_machine("jax"))
    report.print_table(cases)
    best = report.fastest(fused, "steps_per_second")
    report.print_ratios(
        ("steps_per_second", best, report.fastest(peers, "steps_per_second")),
        ("steps_per_second", best, plain),
        ("command_seconds", default, on_cpu),
    )


def tuned(peer: Peer, batch_sizes: Sequence[int]) -> Peer:
    """The peer with the best value of each setting in turn."""

    @cache
    def speed(candidate: Peer) -> float:
        steps_per_second = candidate.measure(0).steps_per_second
        print(f"tuning: {candidate}: {steps_per_second / 1e6:.1f} million steps/s", file=sys.stderr)
        return steps_per_second

    peer = replace(peer, chunk=1024)
    settings: dict[str, Sequence[Any]] = {"unroll": (1, 5, 25), "episodes": batch_sizes, "chunk": (128, 1024, 8192)}
    for name, values in settings.items():
        peer = max((replace(peer, **{name: value}) for value in values), key=speed)
    return peer
