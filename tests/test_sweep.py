import csv
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import fastcem
from fastcem import Config, InputError, Trainer
from fastcem.sweeps import sweep
from fastcem.sweeps.statistics import bootstrap_mean, carried_forward, censored_median, solve_rate
from tests.support import command, train, weights_in, without_seconds


def read_results(folder):
    with Path(folder, "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"env_id": "Pendulum-v1", "episodes": 40, "max_iterations": 12},
        {"env_id": "FrozenLake-v1", "episodes": 64, "total_timesteps": 9000},
        {"env_id": "Drone-v0", "backend": "gymnasium", "episodes": 16, "max_iterations": 3, "threads": 1},
    ],
)
def test_a_seed_in_a_sweep_is_that_seed_alone(settings, monkeypatch):
    monkeypatch.setitem(sweep._WAVE_EPISODES, "cpu", 9 * 32)
    results = fastcem.sweep(Config(seed=5, **settings), seeds=3, learning_rate=[0.01, 0.03], percentile=[50, 80])
    assert [run["seed"] for run in results.runs] == [5, 6, 7] * 4
    for run in results.runs[::2]:
        alone = train(**settings, **{name: run[name] for name in ("seed", "learning_rate", "percentile")})
        folder = results.run_dir / run["run_dir"]
        assert all(run[name] == getattr(alone, name) for name in ("solved", "iterations", "env_steps", "eval_return"))
        assert torch.equal(weights_in(folder), weights_in(alone.run_dir))
        assert without_seconds(folder) == without_seconds(alone.run_dir)


def test_the_command_takes_alternatives_and_leaves_runs_that_other_commands_use():
    flags = "--seeds 3 --hidden 16 16 --hidden 8 --episodes 32 64 --max-iterations 50 --target-return 300 --run-dir s"
    process = command("sweep", *flags.split())
    assert (process.returncode, process.stderr) == (0, "")
    rows, summary = read_results("s"), json.loads(Path("s/summary.json").read_bytes())
    assert [(row["episodes"], row["hidden"]) for row in rows[::3]] == [
        ("32", "16x16"),
        ("32", "8"),
        ("64", "16x16"),
        ("64", "8"),
    ]
    assert summary["env_steps"] == sum(int(row["env_steps"]) for row in rows) and summary["train_seconds"] > 0
    rates = [each["solve_rate"][0] for each in summary["ranking"]]
    assert rates == sorted(rates, reverse=True) and rates[0] == 1 > rates[-1]
    assert "12 of 12 runs" in process.stdout and "never" in process.stdout and Path("s/curves.png").exists()
    assert fastcem.evaluate(Path("s", rows[0]["run_dir"])).mean_return > 300
    for folder in ("s", "s/runs/0011"):
        with pytest.raises(InputError, match="belongs to a sweep"):
            train(resume=folder, max_iterations=60)


def test_a_failing_combination_does_not_harm_the_others():
    config = Config(episodes=1, group_size=0, max_iterations=1)
    results = fastcem.sweep(config, seeds=6, env_id=["Faulty-v0", "Coin-v0"])
    assert [run["stop_reason"] for run in results.runs] == ["failed"] * 6 + ["max_iterations"] * 6
    assert [each["failed"] for each in results.summary["ranking"]] == [0, 6]


def test_runs_that_diverge_leave_those_beside_them_as_they_would_be_alone():
    config = Config(hidden=[8] * 16, max_iterations=4, target_return=np.inf)  # deep enough to overflow
    results = fastcem.sweep(config, seeds=2, learning_rate=[0.01, 1000, 0.02])
    failed = [run for run in results.runs if run["stop_reason"] == "failed"]
    assert failed and all(run["learning_rate"] == 1000 and 0 < run["iterations"] < 4 for run in failed)
    for run in results.runs[:2] + results.runs[4:]:
        alone = Trainer(replace(config, seed=run["seed"], learning_rate=run["learning_rate"])).run().run_dir
        assert torch.equal(weights_in(results.run_dir / run["run_dir"]), weights_in(alone))
        assert without_seconds(results.run_dir / run["run_dir"]) == without_seconds(alone)


@pytest.mark.skipif(os.name != "posix", reason="the test needs POSIX signals")
def test_an_interrupted_sweep_resumes():
    flags = "-m fastcem sweep --seeds 40 --target-return inf --max-iterations 150 --run-dir s".split()
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (background jobs inherit "ignore")
    with subprocess.Popen([sys.executable, *flags], stdout=subprocess.PIPE, text=True, preexec_fn=restore) as process:
        next(line for line in process.stdout if "steps/s" in line)
        process.send_signal(signal.SIGINT)
        assert "--resume=s" in process.stdout.read()
    assert process.returncode == 130 and not Path("s/runs/0039/summary.json").exists()
    for change in ({"seeds": 41}, {"percentile": [50, 60]}, {"max_iterations": 200}):
        with pytest.raises(InputError, match="cannot change"):
            fastcem.sweep(Config(resume="s"), **change)
    assert len(fastcem.sweep(Config(resume="s")).runs) == 40
    alone = train(seed=39, target_return=np.inf, max_iterations=150).run_dir
    assert torch.equal(weights_in("s/runs/0039"), weights_in(alone))
    assert without_seconds(Path("s/runs/0039")) == without_seconds(alone)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"seeds": 0}, "--seeds"),
        ({"percentile": [50, 101]}, "--percentile"),
        ({"threads": [1, 2]}, "cannot vary"),
        ({"env_id": ["CartPole-v1", "No-v0"]}, "No-v0"),
    ],
)
def test_a_bad_alternative_is_refused_before_any_work(arguments, cause):
    with pytest.raises(InputError, match=cause):
        fastcem.sweep(**arguments)
    assert not Path("runs").exists()


def test_statistics_keep_every_run():
    steps = np.array([50, 10, 30, 1, 2])
    assert censored_median(steps, steps >= 10)[0] == 50
    assert censored_median(steps, steps >= 30)[0] == np.inf
    assert solve_rate(np.arange(10) < 8) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)  # Wilson's, as tabulated
    curves = [np.array([[1, 2], [5, 9]]), np.array([[1, 3, 4], [1, 2, 3]])]
    assert carried_forward(curves, np.array([1, 2, 4])).tolist() == [[5, 9, 9], [1, 1, 3]]
    values = np.random.default_rng(1).normal(size=400)
    mean, low, high = bootstrap_mean(values)
    assert (low - mean, high - mean) == pytest.approx((-0.098 * values.std(), 0.098 * values.std()), rel=0.15)
