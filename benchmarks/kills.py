"""Kills a run at random moments, resumes it each time, and compares the end with an unbroken run."""

import math
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import tyro

from fastcem import Config, Trainer, load_policy
from fastcem.runs.checkpoint import Checkpoint


def main(kills: int = 50) -> None:
    """Each kill comes up to 1.3 s after a start has begun to write, so some fall in start-up and some near a save.

    Args:
        kills: How many times to kill it.
    """
    with tempfile.TemporaryDirectory() as temporary:
        folder, moments = Path(temporary, "killed"), random.Random(0)
        starts = folder / "provenance.jsonl"  # a line for each, written after its first checkpoint
        command = [sys.executable, "-m", "fastcem.train", "--target-return=inf", "--max-iterations=1e9", "--quiet"]
        for kill in range(kills):
            with subprocess.Popen([*command, f"--{'resume' if kill else 'run-dir'}={folder}"]) as process:
                while not starts.exists() or len(starts.read_bytes().splitlines()) <= kill:
                    if process.poll() is not None:
                        sys.exit(f"The run did not resume after kill {kill}.")
                    time.sleep(0.002)
                time.sleep(moments.choice([moments.uniform(0, 0.05), moments.uniform(0.9, 1.3)]))
                process.kill()
        iterations = Checkpoint.load(folder).contents["iterations"] + 1
        Trainer(Config(resume=folder, max_iterations=iterations, quiet=True)).run()
        unbroken = Path(temporary, "unbroken")
        Trainer(Config(run_dir=unbroken, target_return=math.inf, max_iterations=iterations, quiet=True)).run()
        same_weights = torch.equal(load_policy(folder).weights, load_policy(unbroken).weights)
        logs = [
            [line.rpartition(",")[0] for line in (each / "metrics.csv").read_text().splitlines()]
            for each in (folder, unbroken)
        ]
    print(f"Resumed after all {kills} kills, to {iterations:,} iterations.")
    print(f"Same weights as unbroken: {same_weights}. Same rows: {logs[0] == logs[1]}.")


if __name__ == "__main__":
    tyro.cli(main)
