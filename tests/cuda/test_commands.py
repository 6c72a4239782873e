"""Whole commands on the stand-in `cuda` and `mps`. A feature joins by a line in TRAININGS."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple
from torch import nn

from fastcem import Config, Trainer, load_policy
from fastcem.cli import main
from fastcem.runs.checkpoint import Checkpoint
from tests.probes.plain import Echo
from tests.support import read_metrics, train, weights_in
from tests.test_masks import Picking

# Triton's interpreter is slow, so everything is tiny. A later flag overrides an earlier one.
SMALL = "--hidden 4 --episodes 16 --eval-episodes 100 --max-episode-steps 3 --max-iterations 2 --threads 1 --quiet"
CARTPOLE = "--max-episode-steps 12"  # so that some poles fall, and there are elites

TRAININGS = [
    CARTPOLE,
    f"{CARTPOLE} --backend torch",
    f"{CARTPOLE} --backend gymnasium",
    "--preset tutorial",
    "--env-id Pendulum-v1",
    "--env-id Pendulum-v1 --backend torch",
    "--env-id Ladder-v0",
    "--env-id Taxi-v4 --backend torch",
    "--env-id Taxi-v4 --backend gymnasium",
    "--env-id Drone-v0 --rank steps",
    "--env-id Pole-v0 --backend gymnasium --max-episode-steps 12",
    f"{CARTPOLE} --updates 2 --keep-elites 3",
]


def run(line):
    assert main(line.split()) == 0


def assert_alike(folder, reference):
    for ours, theirs in zip(read_metrics(Path(folder)), read_metrics(Path(reference)), strict=True):
        for name in ("env_steps", "elites", "reward_mean", "loss"):
            assert float(ours[name]) == pytest.approx(float(theirs[name]), rel=1e-4)
    gradients = [Checkpoint.load(each).state["adam.mean"] for each in (folder, reference)]  # Adam's average of them
    assert gradients[1].any()
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-6)


def on_cpu(flags):
    """With no kernels to compile, where the back end is free to choose."""
    return flags if "--backend" in flags else f"{flags} --backend torch"


@pytest.mark.parametrize("flags", TRAININGS)
def test_training_gives_what_it_does_on_the_cpu(gpu, flags):
    run(f"train {SMALL} {flags} --device {gpu.name} --run-dir gpu")
    assert gpu.waits > 0 and gpu.host_indices == 0
    run(f"train {SMALL} {on_cpu(flags)} --run-dir cpu")
    assert_alike("gpu", "cpu")


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (None, {"env_id": "Taxi-v4", "preset": "tabular", "backend": "gymnasium", "max_episode_steps": 9}),
        (partial(Picking, "info", 2), {"hidden": [4]}),
        (Echo.maker(Discrete(3), Tuple([Box(0, 1), Discrete(2)])), {"hidden": [4], "rank": "episodes"}),
    ],
)
def test_tables_masks_mixed_actions_and_a_run_from_another_learn_what_they_do_on_the_cpu(gpu, env, settings):
    def learned(device):
        first = train(env, device=device, episodes=8, max_iterations=2, threads=1, **settings).run_dir
        config = Config(init_from=first, device=device, threads=1, backend="gymnasium")
        return weights_in(Trainer(config, env=env).run(callback=lambda report: True).run_dir)

    torch.testing.assert_close(learned(gpu.name), learned("cpu"), rtol=1e-3, atol=1e-3)


def test_a_run_resumes_across_devices_and_is_evaluated(gpu, capsys):
    run(f"train {SMALL} --env-id Drone-v0 --backend torch --max-iterations 4 --run-dir cpu")
    run(f"train {SMALL} --env-id Drone-v0 --device {gpu.name} --run-dir moved")
    run("train --resume moved --max-iterations 3 --quiet --device cpu --backend torch")
    run(f"train --resume moved --max-iterations 4 --quiet --device {gpu.name} --backend auto")
    assert_alike("moved", "cpu")
    run("eval moved --episodes 5 --backend torch")
    assert "Drone-v0" in capsys.readouterr().out


def test_each_run_of_a_sweep_is_the_run_alone(gpu):
    run(f"sweep {SMALL} --env-id Drone-v0 --seeds 2 --learning-rate 0.01 0.1 --device {gpu.name} --run-dir sweep")
    assert gpu.host_indices == 0
    run(f"train {SMALL} --env-id Drone-v0 --seed 1 --learning-rate 0.1 --backend torch --run-dir alone")
    assert_alike("sweep/runs/0003", "alone")


def test_a_profile_times_every_phase(gpu):
    run(f"train {SMALL} --profile --device {gpu.name} --run-dir run")
    seconds = json.loads(Path("run/profile.json").read_bytes())["seconds"]
    assert len(seconds) == 6 and min(seconds.values()) > 0


def test_bench_measures_the_device(gpu, capsys):
    flags = "--hidden 4 --episodes 8 --max-episode-steps 2 --threads 1 --seconds 0.01"
    run(f"bench {flags} --device {gpu.name} --run-dir bench")
    output = capsys.readouterr().out
    assert f"network on {gpu.name}" in output and "torch  " in output and "gymnasium  " in output
    assert ("fused  " in output) == (gpu.name == "cuda")


@pytest.mark.parametrize("backend", ["torch", "gymnasium"])
def test_a_users_module_learns_what_it_does_on_the_cpu(gpu, backend):
    module = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2))
    settings = {"episodes": 16, "max_episode_steps": 15, "max_iterations": 2, "normalize": True, "threads": 1}
    ours, theirs = (train(None, module, device=name, backend=backend, **settings) for name in (gpu.name, "cpu"))
    assert_alike(ours.run_dir, theirs.run_dir)
    assert load_policy(ours.run_dir, module=module).act([0, 0, 0, 1]) in (0, 1)


def test_a_step_leaves_its_episodes_on_the_device(gpu):
    trainer = Trainer(Config(device=gpu.name, hidden=[4], episodes=16, max_episode_steps=3, quiet=True))
    observations = trainer.step().episodes[3].observations
    assert observations.device.type == gpu.name and trainer.policy.act(observations[0]) in (0, 1)
