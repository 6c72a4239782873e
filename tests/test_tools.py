"""`eval`, `video`, `plot`, `export`, `bench` and `--profile`."""

import json
from pathlib import Path

import av
import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import fastcem
from benchmarks.scoring import TARGETS
from fastcem import Config, InputError, load_policy
from fastcem.method.evaluation import student_quantile
from tests.probes.plain import Echo
from tests.support import ROOT, command, python, train
from tests.test_external import ACTIONS, OBSERVATIONS, own_module


def test_eval_gives_gymnasiums_mean_with_an_interval():
    folder = train(max_iterations=8, run_dir="my run é").run_dir
    score = json.loads(command("eval", folder, "--json", "--episodes", 400).stdout)
    policy, env, returns = load_policy(folder), gymnasium.make("CartPole-v1"), np.zeros(100)
    for episode in range(len(returns)):
        observation, over = env.reset(seed=episode)[0], False
        while not over:
            observation, reward, *ends, _ = env.step(policy.act(observation))
            returns[episode], over = returns[episode] + reward, any(ends)
    assert (score["backend"], score["episodes"]) == ("gymnasium", 400)
    assert score["mean_return"] == pytest.approx(returns.mean(), abs=4 * returns.std() / 80**0.5)
    assert score["ci_high"] - score["ci_low"] == pytest.approx(2 * 1.966 * score["std"] / 20, rel=1e-3)
    assert fastcem.evaluate(folder, sampled=True).ci_high < score["ci_low"]
    assert fastcem.evaluate(folder, seed=1) == fastcem.evaluate(folder, seed=1) != fastcem.evaluate(folder)


def test_students_quantile_matches_the_tables():
    assert [student_quantile(each) for each in (4, 9, 99)] == pytest.approx([2.776, 2.262, 1.984], rel=3e-3)


def test_video_films_each_step_with_no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    folder = train(env_id="Pendulum-v1", max_episode_steps=7, max_iterations=1, run_dir="my run é").run_dir
    assert command("video", folder).returncode == 0
    with Image.open(folder / "video.gif") as gif:
        assert (gif.size, gif.n_frames) == ((500, 500), 8)
    with av.open(fastcem.video(folder, output="films/é.mp4", episodes=2)) as film:
        assert len(list(film.decode(video=0))) == 16
    with pytest.raises(InputError, match=r"\.gif or \.mp4"):
        fastcem.video(folder, output=folder / "checkpoint.pt")
    with pytest.raises(InputError, match="a `render` function"):
        fastcem.video(train(env_id="Coin-v0", max_iterations=1).run_dir)


@pytest.mark.parametrize("stops_early", [True, False])
def test_a_curve_is_dotted_where_most_runs_have_stopped(stops_early):
    budget = {} if stops_early else {"target_return": float("inf"), "total_timesteps": 400_000}
    results = fastcem.sweep(Config(quiet=True, **budget), seeds=16)
    picture = fastcem.plot(results.run_dir, output="curves.svg").read_text()
    assert ("stroke-dasharray" in picture) == ("most runs have stopped" in picture) == stops_early


def test_plot_draws_each_run_under_its_own_name():
    folders = [train(max_iterations=3, run_dir=name).run_dir for name in ("_a $x^$ é", "b")]
    folders.append(train(env_id="Coin-v0", max_iterations=1).run_dir)
    assert command("plot", *folders, "--output", "both.svg").returncode == 0
    assert all(text in Path("both.svg").read_text(encoding="utf-8") for text in ("_a $x^$ é", "Coin-v0", "CartPole-v1"))
    with Image.open(fastcem.plot("b")) as picture:
        assert picture.format == "PNG"
    with pytest.raises(InputError, match="missing"):
        fastcem.plot("nowhere")


PLAY_ONNX = """
import sys, gymnasium, numpy, onnxruntime
session, envs = onnxruntime.InferenceSession(sys.argv[1]), gymnasium.make_vec(sys.argv[2], 100)
observations, returns, playing, seen = envs.reset(seed=0)[0], numpy.zeros(100), numpy.ones(100, bool), []
while playing.any():
    seen.append((observations, session.run(None, {"observations": numpy.ascontiguousarray(observations)})[0]))
    observations, rewards, terminated, truncated, _ = envs.step(seen[-1][1])
    returns, playing = returns + rewards * playing, playing & ~terminated & ~truncated
numpy.savez("played", returns, *map(numpy.concatenate, zip(*seen)))
assert not {"fastcem", "torch"} & set(sys.modules)
"""


@pytest.mark.parametrize("env_id", ["MountainCar-v0", "Pendulum-v1", "FrozenLake-v1"])
def test_the_exported_model_acts_as_the_policy_does_and_solves(env_id):
    folder = train(env_id=env_id, run_dir="my run é").run_dir
    path = fastcem.export(folder)
    process = python("-c", PLAY_ONNX, path, env_id)
    assert process.returncode == 0, process.stderr
    returns, observations, actions = np.load("played.npz").values()
    np.testing.assert_allclose(actions, load_policy(folder).act(observations), atol=1e-4)
    assert returns.mean() + 3 * returns.std() / 10 >= TARGETS[env_id]
    assert path.name == "policy.onnx" and str(ROOT).encode() not in path.read_bytes()


@pytest.mark.parametrize(("observations", "actions", "module"), [(2, 1, None), (3, 6, None), (0, 3, own_module(3, 2))])
def test_export_keeps_the_shapes_and_offsets_of_spaces(observations, actions, module):
    space = OBSERVATIONS[observations]
    folder = train(Echo.maker(space, ACTIONS[actions]), module, max_iterations=3, episodes=8).run_dir
    batch, session = (
        np.array([space.sample() for _ in range(9)]),
        onnxruntime.InferenceSession(fastcem.export(folder, module=module)),
    )
    (exported,) = session.run(["actions"], {"observations": batch.astype(np.float32) if batch.ndim > 1 else batch})
    np.testing.assert_allclose(exported, load_policy(folder, module=module).act(batch), atol=1e-4)


def test_bench_measures_each_back_end_and_ends_with_settings(capsys):
    speeds = fastcem.bench(Config(env_id="Coin-v0", threads=1, run_dir="bench"), seconds=0.02)
    saved = json.loads(Path("bench/bench.json").read_bytes())
    assert {speed.backend for speed in speeds} == {"fused", "torch", "gymnasium"}
    assert saved["speeds"] == [vars(speed) for speed in speeds] and Path("bench/bench.png").exists()
    assert capsys.readouterr().out.endswith(
        "--backend {backend} --episodes {episodes} --threads 1\n".format(**saved["best"])
    )


def test_a_profile_has_every_phase_and_changes_no_result(backend):
    settings = {"env_id": "Coin-v0", "backend": backend, "episodes": 8, "group_size": 0, "max_iterations": 6}
    profiled, plain = train(profile=True, **settings), train(**settings)
    report, trace = (json.loads((profiled.run_dir / name).read_bytes()) for name in ("profile.json", "trace.json"))
    assert list(report["seconds"]) == ["collect", "select", "gradient", "update", "evaluate", "log"]
    assert min(report["seconds"].values()) > 0 and sum(report["seconds"].values()) < profiled.train_seconds
    assert 0.1 < report["useful_lanes"] < 0.9 and report["peak_bytes"] > 1e8
    assert set(report["seconds"]) <= {event.get("name") for event in trace["traceEvents"]}
    assert torch.equal(load_policy(profiled.run_dir).weights, load_policy(plain.run_dir).weights)
