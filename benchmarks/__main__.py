"""Runs fastcem and the peers in turn on the same seeds, and prints medians, spread and ratios."""

import os
import platform
import sys
from importlib.metadata import version
from statistics import median

import tyro
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

from benchmarks.measure import Case, Fastcem, Peer, Result

DEFAULT, COLD, ON_BATCH = Fastcem(), Fastcem(cold_cache=True), Fastcem("--stop-on batch")
LARGE, HUGE = Fastcem("--stop-on batch --episodes 4096"), Fastcem("--stop-on batch --episodes 65536")
TUTORIAL, YARDSTICK = Peer("tutorial", 16), Peer("jax-tuned", 4096)
TUNED_JAX: list[Case] = [*(Peer("jax-tuned", episodes) for episodes in (8, 16, 32, 64)), YARDSTICK]
PEERS: list[Case] = [
    *TUNED_JAX,
    Peer("jax-plain", 32),
    Peer("jax-plain", 4096),
    Peer("gym-numpy", 64),
    Peer("gym-numpy", 128),
    Peer("gym-numpy", 4096),
    Peer("gym-sync", 32),
    Peer("envpool", 32),
    TUTORIAL,
]
OURS: list[Case] = [DEFAULT, COLD, ON_BATCH, LARGE, HUGE, Fastcem(f"{LARGE.flags} --backend torch")]
# The time to the target varies most between seeds on small batches, so these get three times the seeds.
SHORT_LOOPS = [*TUNED_JAX[:-1], ON_BATCH]

Results = dict[Case, list[Result]]


def main(seeds: int = 5) -> None:
    """Time fastcem and its peers from a new network to a return of 475. Run nothing else meanwhile.

    Args:
        seeds: How many times to run each trainer, at the least. Each takes two minutes on two cores.
    """
    if seeds < 1:
        sys.exit("--seeds must be 1 or more.")
    DEFAULT.measure(0)  # fills the kernel cache
    # Our runs sit next to the peer of the headline ratio, so that both see the same noise.
    results: Results = {case: [] for case in (*TUNED_JAX, *OURS, *PEERS)}
    for seed in range(3 * seeds):
        for case, measured in results.items():
            if seed % 3 == 0 or case in SHORT_LOOPS:
                print(f"seed {seed}: {case}", file=sys.stderr)
                measured.append(case.measure(seed))
    print(f"{describe_machine()}\n\nMedian (lowest-highest) over seeds.\n")
    print_table(results)
    print_ratios(results)


def describe_machine() -> str:
    vectors = next((name for name in ("avx512f", "avx2", "neon") if get_host_cpu_features().get(name)), "no wide SIMD")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "jax", "gymnasium", "envpool"))
    hardware = f"{os.cpu_count()} logical cores of {get_host_cpu_name()} ({vectors}), {platform.system()}"
    return f"{hardware}, Python {platform.python_version()}, {libraries}"


def print_table(results: Results) -> None:
    def cell(measured: list[Result], name: str, unit: float) -> str:
        values = [getattr(result, name) / unit for result in measured]
        middle, low, high = (f"{float(f'{pick(values):.3g}'):,g}" for pick in (median, min, max))
        return f"{middle} ({low}-{high})"

    print("| trainer | solved | million steps/s | loop, ms | whole command, s |\n|---|---|---|---|---|")
    for case in (*OURS, *PEERS):
        measured = results[case]
        columns = [("steps_per_second", 1e6), ("train_seconds", 1e-3), ("command_seconds", 1)]
        cells = " | ".join(cell(measured, *column) for column in columns)
        print(f"| {case} | {sum(result.solved for result in measured)}/{len(measured)} | {cells} |")


def print_ratios(results: Results) -> None:
    def middle(case: Case, name: str) -> float:
        return float(median(getattr(result, name) for result in results[case]))

    def fastest(peers: list[Case], name: str) -> Case:
        return min(peers, key=lambda peer: middle(peer, name))

    comparisons: list[tuple[str, str, Fastcem, Case]] = [
        ("steps/s", "steps_per_second", LARGE, YARDSTICK),
        ("steps/s", "steps_per_second", HUGE, LARGE),
        ("loop time", "train_seconds", ON_BATCH, fastest(TUNED_JAX, "train_seconds")),
        ("whole command", "command_seconds", DEFAULT, fastest(PEERS, "command_seconds")),
        ("whole command", "command_seconds", COLD, TUTORIAL),
    ]
    print("\n| measure | of | against | times as fast |\n|---|---|---|---|")
    for label, name, ours, other in comparisons:
        ratio = middle(ours, name) / middle(other, name)
        print(f"| {label} | {ours} | {other} | {ratio if name == 'steps_per_second' else 1 / ratio:.2f} |")


if __name__ == "__main__":
    tyro.cli(main)
