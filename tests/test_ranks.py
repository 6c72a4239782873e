"""One run over real processes on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from fastcem.runs.checkpoint import Checkpoint
from tests.support import ROOT, python, read_metrics, train, weights_in


def torchrun(ranks, flags):
    options = f"--nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {free_port()}"
    process = python("-m", "torch.distributed.run", *options.split(), "-m", *flags.split(), PYTHONPATH=str(ROOT))
    assert process.returncode == 0, process.stderr
    return process.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (3, {"episodes": 7, "percentile": 90}),  # one elite, so two ranks have none
        (2, {"env_id": "Pendulum-v1", "episodes": 40}),  # five groups, and normalisation
        (2, {"env_id": "Pendulum-v1", "rank": "steps", "episodes": 5}),
        (2, {"keep_elites": 4, "updates": 2}),
    ],
)
def test_ranks_play_one_process_batch_and_make_its_update(ranks, settings):
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in settings.items())
    output = torchrun(ranks, f"fastcem.train {flags} --max-iterations 2 --run-dir run")
    alone = train(max_iterations=2, **settings)
    assert output.count("Training on") == 1 and f"{ranks} ranks" in output
    for ours, theirs in zip(read_metrics(Path("run")), read_metrics(alone.run_dir), strict=True):
        assert all(ours[name] == theirs[name] for name in ("env_steps", "elites"))
        assert all(
            float(ours[name]) == pytest.approx(float(theirs[name])) for name in ("reward_bound", "reward_mean", "loss")
        )
    states = [Checkpoint.load(folder).state for folder in ("run", alone.run_dir)]
    torch.testing.assert_close(states[0]["adam.mean"], states[1]["adam.mean"], rtol=1e-4, atol=1e-7)
    torch.testing.assert_close(states[0]["policy"], states[1]["policy"], rtol=0, atol=1e-4)


def test_a_killed_rank_ends_the_others_and_the_run_resumes_on_more():
    # Started as on separate nodes, with no launcher to end the survivor.
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    flags = [sys.executable, *"-m fastcem.train --target-return inf --max-iterations 1e6 --run-dir run --quiet".split()]
    first, second = (
        subprocess.Popen(flags, env=os.environ | place | {"RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    )
    with first, second:
        try:
            while not (Path("run/checkpoint.pt").exists() and Checkpoint.load("run").contents["iterations"]):
                assert first.poll() is None
                time.sleep(0.1)
            second.kill()
            assert "lost touch" in first.communicate(timeout=30)[1] and first.returncode == 1
        finally:
            first.kill()
            second.kill()
    budget = json.loads(Path("run/summary.json").read_bytes())["iterations"] + 3
    torchrun(3, f"fastcem.train --resume run --max-iterations {budget}")
    assert [int(row["iteration"]) for row in read_metrics(Path("run"))] == list(range(1, budget + 1))


# NCCL is played by a second Gloo group that leaves a mark. The second rank dies after one exchange.
ON_CARDS = """
import os, torch
from torch import distributed
from fastcem.system.ranks import Ranks
from tests.standin import StandIn

ranks, new_group, all_reduce = Ranks.join(), distributed.new_group, distributed.all_reduce
distributed.is_nccl_available = lambda: True
distributed.new_group = lambda backend, timeout: print(backend, timeout.total_seconds()) or new_group()
distributed.all_reduce = lambda flat, group=None: print("card" if group else "host") or all_reduce(flat, group=group)
with StandIn("cuda"):
    print(ranks.add_up(torch.tensor([ranks.rank + 1], device="cuda"))[0].item(), flush=True)
    if ranks.rank == 1:
        os._exit(1)
    ranks.add_up(torch.ones(1, device="cuda"))
"""


@pytest.mark.skipif(torch.cuda.is_available() or not find_spec("triton"), reason="needs the stand-in for CUDA")
def test_ranks_on_cards_notice_a_death_before_they_enter_nccl():
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2", "PYTHONPATH": str(ROOT)}
    with ThreadPoolExecutor() as pool:
        first, _ = pool.map(lambda rank: python("-c", ON_CARDS, RANK=rank, **place), "01")
    assert first.stdout.splitlines()[-5:] == ["host", "nccl 120.0", "card", "3", "host"], first.stderr
    assert "lost touch" in first.stderr


def test_a_sweep_splits_its_runs():
    assert torchrun(2, "fastcem sweep --seeds 3 --run-dir s").count("3 of 3 runs solved") == 1
    assert torch.equal(weights_in("s/runs/0001"), weights_in(train(seed=1).run_dir))
