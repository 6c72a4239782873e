import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastcem
from fastcem import Config, InputError, Trainer, presets
from fastcem.runs.checkpoint import Checkpoint
from tests.probes.plain import Endless
from tests.support import ROOT, python, read_metrics, train, weights_in, without_seconds


def curve(folder):
    return [(event.step, event.value) for event in EventAccumulator(str(folder)).Reload().Scalars("loss")]


@pytest.mark.parametrize("backend", ["fused", "torch", "gymnasium"])
@pytest.mark.parametrize("env_id", ["Drone-v0", "FrozenLake-v1"])
def test_a_resumed_run_is_the_unbroken_one(backend, env_id):
    settings = {"env_id": env_id, "backend": backend, "episodes": 32, "seed": 3, "eval_every": 3, "threads": 1}
    unbroken = train(max_iterations=9, **settings)
    train(max_iterations=4, run_dir="my run é", **settings)
    resumed = train(resume="my run é", max_iterations=9, num_envs=None if backend == "torch" else 5)

    states = [Checkpoint.load(each.run_dir).state for each in (unbroken, resumed)]
    assert all(torch.equal(states[0][name], states[1][name]) for name in states[0] if name != "best_policy")
    assert (resumed.env_steps, resumed.eval_return) == (unbroken.env_steps, unbroken.eval_return)
    rows = without_seconds(resumed.run_dir)
    rows[3]["eval_return"] = ""  # of the evaluation at the first budget's end
    assert rows == without_seconds(unbroken.run_dir) and curve(resumed.run_dir) == curve(unbroken.run_dir)
    assert np.all(np.diff([float(row["seconds"]) for row in read_metrics(resumed.run_dir)]) > 0)
    started = [json.loads(line) for line in (resumed.run_dir / "provenance.jsonl").read_text().splitlines()]
    assert [(line["torch"], line["command"]) for line in started] == [(torch.__version__, sys.orig_argv)] * 2


def test_logs_past_the_checkpoint_are_dropped():
    train(max_iterations=3, run_dir="early")
    train(max_iterations=12, run_dir="killed")
    shutil.copy("early/checkpoint.pt", "killed")
    for log in (Path("killed/metrics.csv"), *Path("killed").glob("events.*")):
        log.write_bytes(log.read_bytes()[:-7])
    train(resume="killed", max_iterations=8)
    assert [row["iteration"] for row in read_metrics(Path("killed"))] == list("12345678")
    assert curve("killed") == curve(train(max_iterations=8).run_dir)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 0}, "--seed cannot change"),
        ({"hidden": [64]}, "--hidden cannot change"),
        ({"env_id": "Acrobot-v1"}, "--env-id cannot change"),
        ({"backend": "envpool"}, "--backend cannot change"),
        ({"run_dir": "other"}, "Leave out --run-dir"),
        ({"env": Endless}, "observation_space is now"),
        ({"max_iterations": None}, "extend it with: .*--max-iterations=4"),
    ],
)
def test_a_change_that_cannot_be_honoured_is_refused_by_name(change, cause):
    train(max_iterations=2, seed=1, run_dir="run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    with pytest.raises(InputError, match=cause):
        train(**{"resume": "run", "max_iterations": 3} | change)
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_a_solved_run_says_how_to_go_on_and_a_new_budget_replaces_the_old():
    solved = train(max_iterations=100, seed=1, run_dir="run")
    with pytest.raises(InputError, match="--target-return=inf"):
        train(resume="run")
    further = train(resume="run", seed=1, env_id="CartPole", target_return=np.inf, total_timesteps=3_000_000)
    assert (solved.solved, further.stop_reason) == (True, "total_timesteps") and further.iterations > 100


def test_one_process_writes_a_folder_and_a_killed_run_resumes():
    flags = "-m fastcem.train --target-return inf --max-iterations 1e6 --run-dir run --hidden 16".split()
    with subprocess.Popen([sys.executable, *flags], stdout=subprocess.DEVNULL) as process:
        try:
            while not (Path("run/checkpoint.pt").exists() and Checkpoint.load("run").contents["iterations"]):
                assert process.poll() is None
                time.sleep(0.1)
            with pytest.raises(InputError, match="Another process is writing"):
                train(resume="run")
        finally:
            process.kill()
    budget = Checkpoint.load("run").contents["iterations"] + 5
    train(resume="run", max_iterations=budget)
    unbroken = train(target_return=np.inf, max_iterations=budget, hidden=[16]).run_dir
    assert torch.equal(weights_in("run"), weights_in(unbroken))
    assert without_seconds(Path("run")) == without_seconds(unbroken)


def test_a_trainer_that_was_overtaken_does_not_turn_the_run_back():
    train(max_iterations=2, run_dir="run")
    slow = Trainer(Config(resume="run", max_iterations=3))
    train(resume="run", max_iterations=9)
    with pytest.raises(InputError, match="further"):
        slow.run()


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_leaves_the_previous_checkpoint_whole():
    train(max_iterations=2, run_dir="run")
    before = Path("run/checkpoint.pt").read_bytes()
    script = """
import resource, sys, fastcem.cli
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
sys.exit(fastcem.cli.main(["train", "--resume", "run", "--max-iterations", "4"]))
"""
    process = python("-c", script)
    assert process.returncode == 1 and "File too large" in process.stderr and "Traceback" not in process.stderr
    assert Path("run/checkpoint.pt").read_bytes() == before and not list(Path("run").glob("*.partial"))
    assert train(resume="run", max_iterations=4).iterations == 4


def test_a_flipped_bit_is_noticed():
    path = train(max_iterations=1).run_dir / "checkpoint.pt"
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(InputError, match="damaged"):
        weights_in(path)


def test_format_1_resumes():
    shutil.copytree(ROOT / "tests" / "data" / "format-1", "run")
    earlier = read_metrics(Path("run"))
    summary = train(resume="run", max_iterations=len(earlier) + 2, target_return=np.inf)
    rows = read_metrics(summary.run_dir)
    assert rows[:-2] == earlier and float(rows[-1]["reward_mean"]) > 0.8 * float(earlier[-1]["reward_mean"])


def test_a_format_1_sweep_resumes_with_the_method_that_it_had(monkeypatch):
    """It has finished runs, one that is half done, and one that was never started."""
    monkeypatch.setitem(presets.BY_ENVIRONMENT, "MountainCarContinuous-v0", presets.Method(learning_rate=0.5))
    shutil.copytree(ROOT / "tests" / "data" / "format-1-sweep", "s")
    assert fastcem.sweep(Config(resume="s")).summary["runs"] == 6
    for number, weights in torch.load("s/final-weights.pt").items():  # as that release left them, unbroken
        torch.testing.assert_close(weights_in(f"s/runs/000{number}"), weights, rtol=1e-3, atol=1e-4)


def test_a_format_1_policy_keeps_the_scale_of_its_actions():
    assert fastcem.load_policy(ROOT / "tests" / "data" / "format-1-wide").act([1.0]) < 10  # not near a million


def test_a_run_keeps_its_whole_method_whatever_the_presets_become(monkeypatch):
    settings = {"env_id": "MountainCarContinuous-v0", "episodes": 16, "max_episode_steps": 50}
    unbroken, broken = (train(max_iterations=budget, **settings).run_dir for budget in (4, 2))
    fastcem.sweep(Config(max_iterations=4, run_dir="s", **settings), seeds=1)
    shutil.rmtree("s/runs")
    monkeypatch.delitem(presets.BY_ENVIRONMENT, "MountainCarContinuous-v0")
    train(resume=broken, max_iterations=4)
    fastcem.sweep(Config(resume="s"))
    assert torch.equal(weights_in(broken), weights_in(unbroken))
    assert torch.equal(weights_in("s/runs/0000"), weights_in(unbroken))


@pytest.mark.parametrize("name", ["steps", "episodes"])
def test_format_2_resumes_to_the_weights_that_its_release_reached(name):
    stored = ROOT / "tests" / "data" / "format-2"
    summary = train(resume=shutil.copytree(stored / name, "run"), max_iterations=5)
    assert read_metrics(summary.run_dir)[:4] == read_metrics(stored / name)
    expected = torch.load(stored / "next-weights.pt")[name]
    torch.testing.assert_close(weights_in(summary.run_dir), expected, rtol=1e-2, atol=1e-3)
