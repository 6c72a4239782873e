"""Gymnasium and EnvPool: training against the library's bare stepping, against the peers, and on two cores."""

import time
from dataclasses import dataclass

import gymnasium
import numpy as np
import tyro

from benchmarks.measure import Case, Fastcem, Peer, Result
from benchmarks.report import Report, describe_machine

_SECONDS = 2


@dataclass(frozen=True)
class Bare:
    """Random actions and nothing else. With `copies`, it is an EnvPool."""

    env_id: str
    copies: int = 0
    threads: int = 1

    def __str__(self) -> str:
        return f"bare {self.env_id}" + (f" on EnvPool, {self.copies:,} copies" if self.copies else "")

    def measure(self, seed: int) -> Result:
        if self.copies:
            import envpool

            env = envpool.make_gymnasium(self.env_id, num_envs=self.copies, num_threads=self.threads, seed=seed)
        else:
            env = gymnasium.make(self.env_id, disable_env_checker=True)
        env.reset()
        drawn = np.random.default_rng(seed).integers(env.action_space.n, size=(50, self.copies or 1))
        actions, steps, began = drawn if self.copies else drawn[:, 0].tolist(), 0, time.perf_counter()
        while (seconds := time.perf_counter() - began) < _SECONDS:
            for action in actions:
                _, _, terminated, truncated, _ = env.step(action)
                if not self.copies and (terminated or truncated):
                    env.reset()
            steps += drawn.size
        return Result(False, steps, seconds, seconds)


def main(seeds: int = 3) -> None:
    """Run nothing else meanwhile.

    Args:
        seeds: How many times to run each.
    """
    plain, slow = (f"--rank episodes --env-id benchmarks.envs:{name}CartPole-v1" for name in ("Plain", "Slow"))
    like_peers, briefly = "--stop-on batch --group-size 0 --normalize False", "--target-return inf --max-iterations"
    on_sync = Fastcem(f"{plain} {like_peers} --episodes 32")
    on_numpy = Fastcem("--backend gymnasium --stop-on batch --episodes 4096")
    on_pool = Fastcem("--backend envpool --stop-on batch --episodes 1024")
    one_core = Fastcem(f"{slow} --episodes 256 --max-episode-steps 20 {briefly} 12 --threads 1")
    comparisons: list[tuple[Case, Case]] = [
        (Fastcem(f"{plain} --stop-on batch --threads 1"), Bare("benchmarks.envs:PlainCartPole-v1")),
        (one_core, Bare("benchmarks.envs:SlowCartPole-v1")),
        (on_pool, Bare("CartPole-v1", 1024)),
        (
            Fastcem(f"--env-id LunarLander-v3 --backend envpool --rank episodes --episodes 256 {briefly} 25"),
            Bare("LunarLander-v3", 256, 2),
        ),
        (on_pool, Peer("envpool", 1024)),
        (on_sync, Peer("gym-sync", 32)),
        (on_numpy, Peer("gym-numpy", 4096)),
        (Fastcem(one_core.flags.replace("--threads 1", "--threads 2")), one_core),
        (Fastcem(one_core.flags, ranks=2), one_core),
    ]
    Fastcem("--backend gymnasium --max-iterations 1").measure(0)  # fills the kernel cache
    cases = list(dict.fromkeys(case for pair in comparisons for case in pair))
    report = Report(cases, seeds)
    print(describe_machine("envpool"))
    report.print_table(cases)
    report.print_ratios(*(("steps_per_second", *pair) for pair in comparisons))


if __name__ == "__main__":
    tyro.cli(main)
