"""2,048 CartPole seeds in one sweep, against one large run and against the tutorial's loop on one seed."""

import tyro

from benchmarks.measure import Case, Fastcem, Peer
from benchmarks.report import Report, describe_machine


def main(repeats: int = 5) -> None:
    """Run nothing else meanwhile.

    Args:
        repeats: How many times to run each.
    """
    sweep, large, tutorial = Fastcem("--seeds 2048", "sweep"), Fastcem("--episodes 4096"), Peer("tutorial", 16)
    cases: list[Case] = [sweep, large, tutorial]
    Fastcem().measure(0)  # fills the kernel cache
    report = Report(cases, repeats)
    print(describe_machine())
    report.print_table(cases)
    report.print_ratios(("steps_per_second", sweep, large), ("train_seconds", sweep, tutorial))


if __name__ == "__main__":
    tyro.cli(main)
