"""CartPole on the CPU, against JAX, the tutorial, and the peer with the shortest command. `external` has the rest."""

from pathlib import Path

from benchmarks.measure import Case, Fastcem, Peer
from benchmarks.report import Report, describe_machine

DEFAULT, COLD, ON_BATCH = Fastcem(), Fastcem(cold_cache=True), Fastcem("--stop-on batch")
LARGE, HUGE = Fastcem("--stop-on batch --episodes 4096"), Fastcem("--stop-on batch --episodes 65536")
TUTORIAL, YARDSTICK = Peer("tutorial", 16), Peer("jax-tuned", 4096)
TUNED_JAX: list[Case] = [*(Peer("jax-tuned", episodes) for episodes in (8, 16, 32, 64)), YARDSTICK]
PEERS: list[Case] = [
    *TUNED_JAX,
    Peer("jax-plain", 32),
    Peer("jax-plain", 4096),
    Peer("gym-numpy", 64),
    TUTORIAL,
]
ONE_THREAD, AVX2 = Fastcem(f"{LARGE.flags} --threads 1"), Fastcem(LARGE.flags, avx2=True)
OURS: list[Case] = [DEFAULT, COLD, ON_BATCH, LARGE, ONE_THREAD, AVX2, HUGE]


def compare_on_cpu(seeds: int, picture: Path | None) -> None:
    DEFAULT.measure(0)  # fills the kernel cache
    # Our runs sit next to the peer of the headline ratio. The time to the target varies most on small batches.
    report = Report([*TUNED_JAX, *OURS, *PEERS], seeds, thrice=[*TUNED_JAX[:-1], ON_BATCH])
    print(describe_machine("jax"))
    report.print_table([*OURS, *PEERS])
    report.print_ratios(
        ("steps_per_second", LARGE, YARDSTICK),
        ("steps_per_second", HUGE, LARGE),
        ("steps_per_second", LARGE, ONE_THREAD),
        ("steps_per_second", AVX2, LARGE),
        ("train_seconds", ON_BATCH, report.fastest(TUNED_JAX, "train_seconds")),
        ("train_seconds", DEFAULT, report.fastest(TUNED_JAX, "train_seconds")),
        ("command_seconds", DEFAULT, report.fastest(PEERS, "command_seconds")),
        ("command_seconds", COLD, TUTORIAL),
    )
    if picture:
        ours: dict[str, Case] = {"fastcem": LARGE, "fastcem, one thread": ONE_THREAD}
        report.draw(
            ours | {"tuned JAX": YARDSTICK, "plain JAX": Peer("jax-plain", 4096), "tutorial": TUTORIAL}, picture
        )
