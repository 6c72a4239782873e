import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fastcem import Config, InputError, Trainer, load_policy
from tests.support import ROOT, as_module, layers_of, read_metrics, train


def test_summary_and_metrics_count_the_steps_that_were_played():
    summary = train(max_iterations=5, eval_every=2)
    twin = Trainer(Config())
    iterations = [twin.step() for _ in range(5)]
    rows = read_metrics(summary.run_dir)

    assert list(rows[0])[:5] == ["iteration", "env_steps", "loss", "reward_mean", "reward_bound"]
    assert [int(row["env_steps"]) for row in rows] == np.cumsum([each.returns.sum() for each in iterations]).tolist()
    assert [float(row["loss"]) for row in rows] == [each.loss for each in iterations]
    assert [bool(row["eval_return"]) for row in rows] == [False, True, False, True, True]
    assert summary.elite_steps == sum(each.returns[each.elite].sum() for each in iterations)
    assert summary.steps_per_second == summary.env_steps / summary.train_seconds
    saved = json.loads((summary.run_dir / "summary.json").read_bytes())
    assert saved | {"run_dir": summary.run_dir} == vars(summary)


def test_tensorboard_reads_the_curves():
    summary = train()
    events, rows = EventAccumulator(str(summary.run_dir)).Reload(), read_metrics(summary.run_dir)
    for tag, axis, column in [
        ("loss", "iteration", "loss"),
        ("reward_mean", "iteration", "reward_mean"),
        ("reward_bound", "iteration", "reward_bound"),
        ("charts/episodic_return", "env_steps", "reward_mean"),
    ]:
        expected = [(int(row[axis]), np.float32(row[column])) for row in rows]
        assert [(event.step, event.value) for event in events.Scalars(tag)] == expected
    last = events.Scalars("charts/SPS")[-1]
    assert last.step == summary.env_steps
    assert last.value == pytest.approx(summary.env_steps / float(rows[-1]["seconds"]), rel=0.01)


def test_saved_settings_repeat_the_run():
    first = train(
        preset="tutorial", seed=np.int64(4), hidden=np.array([9, 5]), target_return=math.inf, max_iterations=9
    )
    settings = json.loads((first.run_dir / "config.json").read_bytes())
    assert (settings["episodes"], settings["hidden"], settings["target_return"]) == (16, [9, 5], "inf")
    second = train(**settings)
    assert (second.env_steps, second.eval_return) == (first.env_steps, first.eval_return)


def test_default_folders_are_new_and_portable():
    folders = [train(max_iterations=1).run_dir for _ in range(3)]
    assert len(set(folders)) == 3
    assert all(folder.parent == Path("runs") and re.fullmatch(r"[\w-]+", folder.name, re.ASCII) for folder in folders)


@pytest.mark.parametrize("name", ["config.json", "metrics.csv", "summary.json", "checkpoint.pt"])
def test_no_file_of_a_run_is_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="already holds a run"):
        train(run_dir=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


def test_a_folder_in_the_home_directory(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    assert train(run_dir="~/my run", max_iterations=1).run_dir == tmp_path / "home" / "my run"
    assert load_policy("~/my run").agent.model.sizes == (4, 128, 2)


def test_act_is_greedy_for_one_observation_or_a_batch():
    policy = load_policy(train(hidden=[16, 8], max_iterations=20).run_dir)
    observations = np.random.default_rng(0).normal(size=(5000, 4))
    expected = as_module(layers_of(policy))(torch.tensor(observations).float()).argmax(1).numpy()
    assert 0.1 < expected.mean() < 0.9
    np.testing.assert_array_equal(policy.act(observations), expected)
    np.testing.assert_array_equal(policy.act(observations[::-1]), expected[::-1])
    assert policy.act(observations[:0]).shape == (0,)
    for one in (observations[0], observations[0].tolist(), torch.tensor(observations[0], requires_grad=True)):
        assert type(policy.act(one)) is int and policy.act(one) == expected[0]


@pytest.mark.parametrize(
    ("observation", "cause"),
    [([0, 0, 0], r"shape \(3,\)"), ((np.zeros(4), {}), "only the first"), ([0, math.nan, 0, 0], "NaN"), (1, "shape")],
)
def test_act_refuses_what_is_not_an_observation(observation, cause):
    with pytest.raises(InputError, match=cause):
        Trainer().policy.act(observation)


def test_format_1_opens():
    folder = ROOT / "tests" / "data" / "format-1"
    for best in (False, True):
        policy = load_policy(folder, best=best)
        assert policy.agent.model.sizes == (4, 8, 2)
        assert policy.act([[0, 0, 0.1, 1], [0, 0, -0.1, -1]]).tolist() == [1, 0]  # it pushes under the pole


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ({"format": 1, "settings": Trap()}, "not a fastcem"),
        ({"weight": torch.zeros(1)}, "not a fastcem"),
        ({"format": 99}, "Upgrade"),
    ],
)
def test_foreign_checkpoints_are_refused_and_run_nothing(tmp_path, contents, cause):
    torch.save(contents, tmp_path / "checkpoint.pt")
    with pytest.raises(InputError, match=cause):
        load_policy(tmp_path)
    assert not Path("sprung").exists()


def test_missing_and_truncated_checkpoints_are_refused():
    folder = train(max_iterations=1).run_dir
    with pytest.raises(InputError, match="holds no checkpoint"):
        load_policy(folder.parent)
    checkpoint = folder / "checkpoint.pt"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-300])
    with pytest.raises(InputError, match="damaged"):
        load_policy(folder)
