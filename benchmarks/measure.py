"""Times one trainer once, in a new process, as a user would start it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Result:
    solved: bool
    env_steps: int
    train_seconds: float
    command_seconds: float

    @property
    def steps_per_second(self) -> float:
        return self.env_steps / self.train_seconds


@dataclass(frozen=True)
class Peer:
    kind: str
    episodes: int
    # For JAX: its platform, the elite episodes in one product, and the steps between looks for the batch's end.
    device: str = "cpu"
    chunk: int = 16
    unroll: int = 1

    def __str__(self) -> str:
        tuning = f", chunk {self.chunk}, unroll {self.unroll}" if self != Peer(self.kind, self.episodes) else ""
        return f"{self.kind}, {self.episodes:,} episodes{tuning}"

    def measure(self, seed: int) -> Result:
        module, tuning = ("jax_peer", [self.chunk, self.unroll]) if self.kind.startswith("jax") else ("torch_peers", [])
        arguments = [f"benchmarks.peers.{module}", self.kind, *map(str, [self.episodes, seed, *tuning])]
        output, seconds = run_module(arguments, {"JAX_PLATFORMS": self.device})
        return Result(**json.loads(output.splitlines()[-1]), command_seconds=seconds)


@dataclass(frozen=True)
class Fastcem:
    flags: str = ""
    command: str = "train"
    cold_cache: bool = False
    avx2: bool = False  # compiled as for a CPU without AVX-512
    ranks: int = 1

    def __str__(self) -> str:
        remarks = ", cold cache" * self.cold_cache + ", AVX2" * self.avx2 + f", {self.ranks} ranks" * (self.ranks > 1)
        return f"fastcem {'' if self.command == 'train' else self.command + ' '}{self.flags}".strip() + remarks

    def measure(self, seed: int) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            variables = {"NUMBA_CACHE_DIR": str(Path(folder, "cache"))} if self.cold_cache else {}
            if self.avx2:
                variables |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
            launcher = f"torch.distributed.run --nproc-per-node {self.ranks} -m".split() * (self.ranks > 1)
            flags = [*self.flags.split(), f"--seed={seed}", f"--run-dir={folder}"]
            _, seconds = run_module([*launcher, "fastcem", self.command, *flags], variables)
            summary = json.loads(Path(folder, "summary.json").read_bytes())
        solved = summary["solved"] == summary.get("runs", True)
        return Result(solved, summary["env_steps"], summary["train_seconds"], seconds)


class Case(Protocol):
    def measure(self, seed: int) -> Result: ...


def run_module(arguments: list[str], variables: dict[str, str]) -> tuple[str, float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", *arguments]
    process = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} failed. docs/performance.md says what to install.\n{process.stderr}")
    return process.stdout, seconds
