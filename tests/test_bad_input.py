import math
import re
from pathlib import Path

import pytest
import torch

from fastcem import Config, InputError, Trainer
from tests.support import python, train


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("percentile", [-1, 100.5, math.nan, "70"]),
        ("episodes", [0, -4, 2.5, True, math.nan, math.inf, 10**30]),
        ("learning_rate", [0, -0.1, math.nan, math.inf, 1e39]),
        ("hidden", [[64, 0], [64, -1], "64", [1.5]]),
        ("seed", [-1, 2**63]),
        ("device", ["gpu", "cuda:", "cuda:-1", "cuda:01", "meta"]),
        ("backend", ["jax"]),
        ("group_size", [-1, 1, 2.5]),
        ("gamma", [0, 1.1, math.nan]),
        ("noise", [0, math.inf]),
        ("normalize", ["yes"]),
        ("env_kwargs", ["{'a': 1}", "[1]", {"a": object()}, '{"a": NaN}']),
        ("preset", ["fast"]),
        ("stop_on", ["never"]),
        ("target_return", [math.nan, -math.inf]),
        ("eval_episodes", [99]),
        ("eval_every", [0]),
        ("max_iterations", [0]),
        ("total_timesteps", [0]),
        ("max_seconds", [0, math.inf, math.nan]),
        ("max_episode_steps", [0, -1]),
        ("threads", [0, 10**6]),
        ("num_envs", [0]),
        ("run_dir", ["", 3, "a\0b"]),
        ("env_id", [3, " "]),
        ("quiet", ["no"]),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, values):
    for value in values:
        with pytest.raises(InputError, match=f"--{name.replace('_', '-')} must be"):
            Config(**{name: value})


def test_settings_as_people_write_them_equal_the_plain_ones():
    written = Config(total_timesteps=1e6, hidden=64, device=torch.device("cpu"), percentile=70, run_dir="a")
    assert written == Config(total_timesteps=1_000_000, hidden=(64,), device="cpu", percentile=70.0, run_dir=Path("a"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env-id Cartpole-v1", "Did you mean: `CartPole`?"),
        ("--env-id Taxi-v3", "Taxi-v4"),
        ("--env-id absent:Thing-v0", "No module named 'absent'"),
        ('--env-kwargs {"gravity":1}', "unexpected keyword argument 'gravity'"),
        ("--env-id Blackjack-v1 --backend fused", "no built-in dynamics"),
        ("--group-size 5 --episodes 32", "must divide"),
        ("--resume file", "holds no checkpoint"),
        ("--percentile 101", "--percentile must be a number from 0 to 100"),
        ("--episodes 0", "--episodes must be a whole number"),
        ("--episodes 2.5", "not a whole number"),
        ("--learning-rate nan", "--learning-rate must be above 0"),
        ("--episodes 2e9", "would fit"),
        ("--run-dir file/run", "Cannot write the run folder"),
        ("--device cuda:63", "--device cuda:63 cannot run"),
        pytest.param(
            "--device cuda",
            "--device cuda cannot run",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_the_command_refuses_before_any_work(tmp_path, flags, cause):
    (tmp_path / "file").touch()
    process = python("-m", "fastcem.train", *flags.split())
    assert (process.returncode, process.stdout) == (2, "")
    assert cause in process.stderr and "Traceback" not in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_the_batch_size_that_is_suggested_is_accepted(backend):
    with pytest.raises(InputError) as refusal:
        Trainer(Config(backend=backend, episodes=2 * 10**9))
    suggested = int(re.search(r"--episodes (\d+) would fit", str(refusal.value))[1])
    assert Trainer(Config(backend=backend, episodes=suggested)).plan.method.episodes > 1000


@pytest.mark.parametrize("rank", ["episodes", "steps"])
def test_a_network_that_cannot_fit_is_refused(backend, rank):
    with pytest.raises(InputError, match="Lower --hidden, --max-episode-steps"):
        train(backend=backend, rank=rank, hidden=[10**6, 10**6])
