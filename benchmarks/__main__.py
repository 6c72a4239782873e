"""The command that compares fastcem with its peers on CartPole."""

import sys
from pathlib import Path
from typing import Literal

import tyro

from benchmarks.cpu import compare_on_cpu
from benchmarks.gpu import compare_on_gpu


def main(
    device: Literal["cpu", "cuda"] = "cpu",
    seeds: int = 5,
    episodes: tuple[int, ...] = (65536, 262144, 1048576),
    picture: Path | None = None,
) -> None:
    """Time fastcem and its peers from a new network to a return of 475. Run nothing else meanwhile.

    Args:
        device: Where to train.
        seeds: How many times to run each trainer, at the least. Each takes two minutes on two cores.
        episodes: The batch sizes to try on a GPU, in powers of two. A million episodes take 11 GB.
        picture: Where to draw the CPU's speeds, if anywhere.
    """
    if seeds < 1 or not episodes:
        sys.exit("--seeds must be 1 or more, and --episodes must name a size.")
    if device == "cpu":
        compare_on_cpu(seeds, picture)
    else:
        compare_on_gpu(device, seeds, episodes)
        import torch

        print(f"\nThe card: {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    tyro.cli(main)
