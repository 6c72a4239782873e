"""Steering a run, and taking the whole of its policy away."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple, flatten
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastcem
from fastcem import Config, InputError, Trainer, load_policy
from fastcem.cli.parsing import parse
from tests.probes.cue import Cue, bent, plain_loop
from tests.probes.plain import Echo
from tests.support import command, read_metrics, train, weights_in
from tests.test_external import own_module


def briefly_trained(observations, actions, module=None):
    return load_policy(
        train(Echo.maker(observations, actions), module, max_iterations=2, threads=1).run_dir, module=module
    )


def test_sampled_actions_follow_the_probabilities_and_the_noise():
    policy = briefly_trained(
        Box(0, 9, (2,)), Dict(choice=MultiDiscrete([3, 2], start=[1, 0]), force=Box(-100, 100, (1,)))
    )
    policy.rng = np.random.default_rng(0)
    actions, chances = policy.act(np.ones((20_000, 2)), sample=True), policy.probabilities([1, 1])
    frequencies = [*np.bincount(actions["choice"][:, 0])[1:], *np.bincount(actions["choice"][:, 1])]
    np.testing.assert_allclose(np.divide(frequencies, 20_000), chances, atol=0.015)
    quartiles = np.percentile(actions["force"], [25, 50, 75]) - policy.act([1, 1])["force"]
    np.testing.assert_allclose(quartiles, 100 * policy.noise * [-0.6745, 0, 0.6745], atol=2)


@pytest.mark.parametrize(
    ("observations", "actions", "module"),
    [
        (Box(1e2, 2e2, (2, 3)), Discrete(3), None),
        (Discrete(5), Box(np.float32([0, -np.inf]), np.float32([8, np.inf])), None),
        (Box(1e2, 2e2, (3,)), Box(2, 4, (2,)), own_module(3, 2)),
    ],
)
def test_to_module_is_plain_torch_with_the_scaling_inside(observations, actions, module):
    policy, batch = briefly_trained(observations, actions, module), np.array([observations.sample() for _ in range(9)])
    outputs = policy.to_module()(torch.from_numpy(batch)).detach()
    if isinstance(actions, Discrete):
        np.testing.assert_allclose(outputs.softmax(1), policy.probabilities(batch), atol=1e-5)
    else:
        np.testing.assert_allclose(
            outputs.clamp(*map(torch.tensor, (actions.low, actions.high))), policy.act(batch), atol=1e-4
        )
    torch.save(policy.to_module(), "module.pt", _use_new_zipfile_serialization=False)
    assert b"fastcem" not in Path("module.pt").read_bytes()


@pytest.mark.parametrize("rank", ["steps", "episodes"])
def test_dict_and_tuple_actions_are_learned_and_exported(rank):
    observations = Dict(a=Discrete(2), b=Box(0, 1, (2,)))
    actions = Dict(aim=Box(0, 5, (2,)), keys=Tuple([Discrete(3, start=-1), Box(-3, 3, (), np.int32)]))
    make = Echo.maker(observations, actions)
    policy, env = load_policy(folder := train(make, rank=rank, max_iterations=25, threads=1).run_dir), make()
    for case, observation in enumerate(env.shown):
        assert actions.contains(action := policy.act(observation)) and env.miss(case, action) < 0.25
    batch = policy.act(concatenate(observations, env.shown, create_empty_array(observations, 2)))
    session = onnxruntime.InferenceSession(path := fastcem.export(folder))
    names, rows = (
        ["actions.aim", "actions.keys.0", "actions.keys.1"],
        [flatten(observations, each) for each in env.shown],
    )
    for exported, own in zip(
        session.run(names, {"observations": np.float32(rows)}), [batch["aim"], *batch["keys"]], strict=True
    ):
        np.testing.assert_allclose(exported, own, atol=1e-4)
    layout = json.loads({each.key: each.value for each in onnx.load(path).metadata_props}["observation_layout"])
    assert [(part["keys"], part["start"], part["stop"]) for part in layout] == [(["a"], 0, 2), (["b"], 2, 4)]


def test_a_run_says_when_its_greedy_play_is_worse_than_its_sampled_play(capsys):
    def pay_for_change(self, action):
        paid, self.last = self.age > 0 and action != self.last, action
        return paid

    make = bent(pay=pay_for_change, show=lambda self: np.zeros(2, np.float32), length=9)
    summary = train(make, max_iterations=3, threads=1)
    assert summary.eval_return == 0 and summary.sampled_return == pytest.approx(4, abs=0.5)
    assert "act(observation, sample=True)" in capsys.readouterr().out


@pytest.mark.parametrize(
    "settings", [{"env_id": "Pendulum-v1", "episodes": 64}, {"env_id": "Drone-v0", "rank": "steps"}]
)
def test_a_run_from_another_first_plays_as_that_ones_policy_and_then_improves(settings):
    first = train(max_iterations=15, **settings)
    trainer = Trainer(Config(init_from=first.run_dir, learning_rate=1e-4, episodes=32, noise=0.001, seed=5))
    saved, head = load_policy(first.run_dir), trainer.plan.agent.head
    observations, actions = trainer.step().episodes[0]
    np.testing.assert_allclose(head.unscaled(saved.act(observations)), actions, atol=0.01)
    trainer.step()
    np.testing.assert_allclose(trainer.policy.act(observations), saved.act(observations), atol=0.3)
    assert not trainer.policy.weights.equal(saved.weights)
    with pytest.raises(InputError, match="--hidden cannot differ"):
        Trainer(Config(init_from=first.run_dir, hidden=[3]))


def test_env_kwargs_reach_a_run_from_another_and_eval_and_video():
    easy = train(env_id="FrozenLake-v1", env_kwargs={"is_slippery": False}, target_return=1).run_dir
    slippery = {"is_slippery": True}
    assert fastcem.evaluate(easy).mean_return == 1 > 0.5 > fastcem.evaluate(easy, env_kwargs=slippery).mean_return
    assert fastcem.video(easy, env_kwargs=json.dumps(slippery)).exists()
    further = train(init_from=easy, env_kwargs=slippery, max_iterations=1)
    assert 0 < float(read_metrics(further.run_dir)[0]["reward_mean"]) < 0.5 and further.solved is False


def test_a_callback_gets_each_iterations_figures_and_can_end_the_run():
    reports = []
    summary = Trainer().run(callback=lambda report: reports.append(report) or report.iteration == 3)
    assert (summary.stop_reason, summary.iterations, summary.solved) == ("callback", 3, False) and summary.eval_return
    for report, row in zip(reports, read_metrics(summary.run_dir), strict=True):
        assert report.as_dict() == pytest.approx({name: float(cell) for name, cell in row.items() if cell}, abs=0.01)
    assert reports[1].policy.weights.equal(weights_in(train(max_iterations=2).run_dir))


class Reporting(Cue):
    def step(self, action):
        *outcome, _ = super().step(action)
        info = {"age": self.age, "is_success": np.bool_(outcome[1]), "name": "x", "deep": {"=two,": np.float32([2])}}
        return *outcome, info | ({"rare": 7} if self.np_random.random() < 0.01 else {})


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_the_numbers_in_the_last_info_are_averaged(mode):
    env = SyncVectorEnv([Reporting] * 9, autoreset_mode=mode) if mode else Reporting
    folder = train(env, max_iterations=2, threads=1).run_dir
    rows = read_metrics(train(env, resume=folder, max_iterations=6).run_dir)
    assert [(row["info/age"], row["info/deep/=two,"]) for row in rows] == [("5.0", "2.0")] * 6
    assert {row["info/rare"] for row in rows} == {"", "7.0"} and "info/name" not in rows[0]
    events = EventAccumulator(str(folder)).Reload().Scalars("info/is_success")
    assert [each.value for each in events] == pytest.approx([float(row["info/is_success"]) for row in rows])
    score = fastcem.evaluate(folder, env=env)
    assert score.info["is_success"] == 1 == plain_loop(Reporting(), load_policy(folder), 9).mean() / 5


def test_a_config_file_gives_settings_that_flags_override():
    text = 'env-id = "FrozenLake-v1"\r\nepisodes = 64\r\nhidden = [8]\r\nmax_iterations = 9\r\n'
    text += "[env_kwargs]\r\nis_slippery = false"
    Path("my é.toml").write_text(text, encoding="utf-8-sig")
    config = Config(**parse(["train", "--config", "my é.toml", "--episodes", "16", "--max-seconds", "1"])[1])
    assert config == Config(
        env_id="FrozenLake-v1", episodes=16, hidden=[8], max_seconds=1, env_kwargs={"is_slippery": False}
    )


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", "learnin_rate = 1", "Did you mean learning_rate"),
        ("a.toml", "[train]\nseed = 1", "top level"),
        ("a.toml", "seed: 1", "not TOML"),
        ("a.toml", "seed = -1", "--seed must be"),
        ("config.json", '{"env_id": "strangers:Env-v0"}', "--env-id=strangers:Env-v0"),
    ],
)
def test_a_bad_config_file_names_the_cause(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=cause):
        Config(config=name)


def test_plot_draws_what_is_asked_and_writes_its_numbers():
    rows = read_metrics(train(max_iterations=8, eval_every=2, run_dir="run").run_dir)[1::2]
    flags = "--y eval --x seconds --smooth 2 --labels =mine --title Figure --output run/metrics.svg"
    assert command("plot", "run", *flags.split()).returncode == 0
    with Path("run/metrics.svg.csv").open() as file:
        drawn = list(csv.DictReader(file))
    returns = [float(row["eval_return"]) for row in rows]
    assert [float(point["y"]) for point in drawn] == pytest.approx(
        [returns[0], *np.convolve(returns, [0.5] * 2, "valid")]
    )
    assert [(point["label"], float(point["x"])) for point in drawn] == [
        ("'=mine", float(row["seconds"])) for row in rows
    ]
    assert all(text in Path("run/metrics.svg").read_text() for text in ("=mine", "Figure", "in evaluation"))
    assert len(read_metrics(Path("run"))) == 8


def test_eval_takes_a_sweeps_folder():
    folder = fastcem.sweep(Config(max_iterations=5), seeds=3, learning_rate=[1e-5, 0.01]).run_dir
    scores = fastcem.evaluate(folder)
    alone = [fastcem.evaluate(folder / f"runs/000{number}").mean_return for number in range(6)]
    assert [run["mean_return"] for run in scores.runs] == alone
    best = scores.combinations[0]
    assert best["settings"] == "learning_rate=0.01" and "learning_rate=1e-05" in str(scores)
    assert best["ci_high"] == pytest.approx(np.mean(alone[3:]) + 4.303 * np.std(alone[3:], ddof=1) / 3**0.5)
