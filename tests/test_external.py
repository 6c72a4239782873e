"""Users' own Gymnasium environments and modules, worker processes, and EnvPool."""

import json
import os
import threading
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import gymnasium
import nbclient
import nbformat
import numpy as np
import psutil
import pytest
import torch
from gymnasium.envs.classic_control import AcrobotEnv
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, OneOf, Sequence, Text, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array

import fastcem
from fastcem import Config, InputError, Trainer, TrainingError, load_policy
from fastcem.backends.reference.autograd import AutogradCrossEntropy
from tests.probes.plain import Echo, Endless
from tests.support import assert_right_gradient, command, plan_for, play, python, train, weights_in

needs_envpool = pytest.mark.skipif(not find_spec("envpool"), reason="needs EnvPool")

OBSERVATIONS = [
    Box(1e4, 2e4, (3,)),
    Box(-1e-4, 1e-4, (), np.float64),
    Box(0, 255, (4, 3, 2), np.uint8),
    Discrete(5, start=-2),
    MultiDiscrete([[2, 3]], start=[[4, -1]]),
    MultiBinary([2, 2]),
    Tuple([Discrete(3), Box(-1, 1, (2,))]),
    Dict([(np.str_("z"), Discrete(2)), ("a", Dict(b=MultiBinary(3)))]),
    Text(4),
    OneOf([Discrete(2), Box(0, 1, (2,))]),
]
ACTIONS = [
    Discrete(3, start=5),
    MultiDiscrete([[2, 3], [4, 2]], np.int32, start=[[1, -1], [0, 7]]),
    MultiBinary([3]),
    Box(np.float32([[0.1, -50]]), np.float32([[0.3, 10]])),
    Box(-np.inf, np.inf, (2,)),
    Box(2, np.inf, (), np.float64),
    Box(-3, 9, (2,), np.int16),
]
SPACES = [*((space, Discrete(2)) for space in OBSERVATIONS), *((Box(-1, 1, (2,)), space) for space in ACTIONS)]


@pytest.mark.parametrize(
    ("observations", "actions"), [*SPACES, (Discrete(3), ACTIONS[1]), (Discrete(3), ACTIONS[3])], ids=str
)
@pytest.mark.parametrize("rank", ["episodes", "steps"])
def test_each_kind_of_space_is_learned_with_the_default_settings(observations, actions, rank):
    is_far = (
        rank == "steps" and isinstance(actions, Box) and not actions.is_bounded()
    )  # and steps move in small strides
    make = Echo.maker(observations, actions)
    policy, env = (
        load_policy(folder := train(make, rank=rank, max_iterations=150 if is_far else 25, threads=1).run_dir),
        make(),
    )
    singly = [policy.act(observation) for observation in env.shown]
    assert all(map(actions.contains, singly))
    assert max(env.miss(case, action) for case, action in enumerate(singly)) < 0.25
    batch = concatenate(observations, env.shown, create_empty_array(observations, 2))
    np.testing.assert_allclose(policy.act(batch), singly, atol=1e-4)
    assert fastcem.evaluate(folder, env=make).mean_return > -0.5


@pytest.mark.parametrize(("observations", "actions"), SPACES[6:7] + SPACES[10:14], ids=str)
def test_a_vector_environment_and_the_gradient_kernel_take_each_kind_of_head(observations, actions):
    plan = plan_for(
        gymnasium.vector.SyncVectorEnv([Echo.maker(observations, actions)] * 7), hidden=[9, 40], episodes=50
    )
    assert_right_gradient(plan, *play(plan))


@pytest.mark.parametrize("hidden", [[20], [9, 40]])
def test_the_gradient_kernel_takes_choices_and_reals_together(hidden):
    actions = Dict(aim=Box(0, 5, (2,)), keys=MultiDiscrete([3, 2]))
    plan = plan_for(Echo.maker(Box(-1, 1, (2,)), actions), hidden=hidden, episodes=150, rank="episodes", threads=1)
    weights, buffer = play(plan)
    given = 1.5 * weights, buffer, torch.arange(150)[None] % 3 > 0
    expected = AutogradCrossEntropy(plan.agent, 1, weights.device)(*given)
    for ours, theirs in zip(plan.backend.cross_entropy(*given), expected, strict=True):
        torch.testing.assert_close(ours.float(), theirs.float(), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("observations", "actions", "mend"),
    [
        (Sequence(Discrete(2)), Discrete(2), "TransformObservation"),
        (Graph(Discrete(2), None), Discrete(2), "TransformObservation"),
        (Discrete(2), Dict(a=Text(2)), "TransformAction"),
    ],
)
def test_an_unsupported_space_names_the_mend(observations, actions, mend):
    odd = type("Odd", (Endless,), {"observation_space": observations, "action_space": actions})
    with pytest.raises(InputError, match=mend):
        plan_for(odd)


def test_normalisation_is_torchs_on_scaled_inputs():
    trainer = Trainer(Config(env_id="MountainCarContinuous-v0", hidden=[7], episodes=16, max_episode_steps=50))
    trainer.step()
    before, iteration = trainer.state, trainer.step()
    observations, actions = iteration.episodes.pairs(iteration.elite)
    inputs, weights = (
        (observations - before.normalization.mean) * before.normalization.scale,
        before.adam.weights[0].clone().requires_grad_(),
    )
    assert inputs.std(0).min() > 0.3 and inputs.abs().max() < 20
    (
        trainer.plan.agent.head.summed_loss(trainer.plan.agent.model.function(weights)(inputs), actions) / len(inputs)
    ).backward()
    torch.testing.assert_close(trainer.state.adam.mean[0], 0.1 * weights.grad, rtol=1e-3, atol=1e-5)


def test_an_endless_environment_is_cut_off_and_one_that_cannot_replay_is_ranked_whole(capsys):
    summary = train(partial(Endless, "old generator"), max_iterations=2, episodes=8, threads=1, rank="episodes")
    assert summary.env_steps == 2 * 8 * 1000 and summary.solved is None
    assert "ranked together" in (output := capsys.readouterr().out) and "1,000 steps" in output
    with pytest.raises(InputError, match="np_random"):
        plan_for(partial(Endless, "old generator"), group_size=4)
    with pytest.raises(InputError, match="vector environment"):
        plan_for(gymnasium.make_vec("CartPole-v1", 4), group_size=4)


def test_a_wrapped_environment_keeps_its_limit_but_not_the_stock_target():
    assert (
        plan_for(lambda: gymnasium.make("CartPole-v1")).target
        == plan_for(gymnasium.make_vec("CartPole-v1", 2)).target
        == 475
    )
    plan = plan_for(
        lambda: gymnasium.wrappers.ClipReward(gymnasium.make("CartPole-v1", max_episode_steps=1500), 0, 0.5)
    )
    assert (plan.task.time_limit, plan.target) == (1500, None)
    assert plan_for(gymnasium.make_vec("CartPole-v1", 2, max_episode_steps=30)).target is None
    assert (
        plan_for(
            gymnasium.vector.SyncVectorEnv([lambda: gymnasium.wrappers.TimeLimit(Endless(), 1500)])
        ).task.time_limit
        == 1500
    )
    with pytest.raises(InputError, match="lambda"):
        plan_for(gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize("backend", ["gymnasium", pytest.param("envpool", marks=needs_envpool)])
def test_cartpole_is_solved(backend):
    summary = train(backend=backend)
    assert (summary.solved, summary.backend) == (True, backend)
    assert fastcem.evaluate(summary.run_dir).mean_return >= 475


@needs_envpool
def test_auto_takes_envpool_only_for_what_gymnasium_cannot_make():
    assert plan_for(env_id="Blackjack-v1").backend.name == "gymnasium"
    assert plan_for(env_id="LunarLander-v3").backend.name == ("gymnasium" if find_spec("Box2D") else "envpool")
    for settings, cause in [
        ({"env_id": "Nothing-v0"}, "EnvPool has no"),
        ({"env_kwargs": {"wind": 1}}, "wind"),
        ({"env_kwargs": {"seed": 1}}, "--seed"),
        ({"group_size": 8}, "takes no seed"),
    ]:
        with pytest.raises(InputError, match=cause):
            plan_for(backend="envpool", **settings)


def test_workers_play_the_same_run_and_may_print(capfd):
    before = psutil.Process().children()
    settings = {"max_iterations": 3, "max_episode_steps": 4, "quiet": True}
    alone, shared = (train(partial(Endless, "prints", 0, os.getpid()), threads=count, **settings) for count in (1, 2))
    assert torch.equal(weights_in(alone.run_dir), weights_in(shared.run_dir))
    assert "a step" in capfd.readouterr().err
    assert psutil.Process().children() == before


@pytest.mark.parametrize(
    ("fault", "threads", "cause"),
    [
        ("raises", 1, "KeyError: 'the motor is gone'"),
        ("exits", 1, "SystemExit"),
        ("shrinks", 1, "does not fit"),
        ("raises", 2, "the motor is gone"),
        ("dies", 2, "died: exit status 7"),
    ],
)
def test_a_fault_ends_the_run_with_its_cause_and_the_last_good_policy(fault, threads, cause, tmp_path):
    before, settings = (
        psutil.Process().children(),
        {"episodes": 16, "max_episode_steps": 10, "eval_every": 100, "group_size": 0},
    )
    with pytest.raises(TrainingError, match=cause):
        train(
            partial(Endless, fault, 55, os.getpid() if threads > 1 else None),
            threads=threads,
            run_dir="run",
            **settings,
        )
    assert psutil.Process().children() == before
    assert json.loads(Path("run/summary.json").read_bytes())["stop_reason"] == "failed"
    assert torch.equal(weights_in("run"), weights_in(train(Endless, max_iterations=5, threads=1, **settings).run_dir))


def test_an_environment_that_cannot_be_pickled_is_played_here():
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="cannot be pickled"):
        assert train(lambda: lock and Endless(), threads=2, max_iterations=1, max_episode_steps=2).iterations == 1


def test_workers_see_what_a_script_has_changed_or_stay_out(monkeypatch):
    monkeypatch.setattr(Endless, "pay", 100)
    trainer = Trainer(Config(env_id="Endless-v0", threads=2, max_episode_steps=1))
    with closing(trainer):
        assert trainer.step().returns.unique().tolist() == [0, 100] and len(psutil.Process().children()) > 0

    monkeypatch.setattr(AcrobotEnv, "dt", 0.1)
    settings = {"env_id": "Acrobot-v1", "backend": "gymnasium", "max_episode_steps": 3, "max_iterations": 1}
    with pytest.warns(UserWarning, match="another episode"):
        shared = train(threads=2, **settings)
    assert torch.equal(weights_in(shared.run_dir), weights_in(train(threads=1, **settings).run_dir))


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (lambda one=Endless(): one, {}, "a new environment at each call"),  # noqa: B008
        (lambda: gymnasium.make_vec("CartPole-v1"), {}, "Pass a VectorEnv itself"),
        (lambda: gymnasium.make("MountainCar-v0"), {"max_episode_steps": 400}, "after 200 steps"),
        (Echo.maker(Dict({1.5: Discrete(2)}), Discrete(2)), {}, "keys of a Dict"),
    ],
)
def test_a_misleading_factory_is_refused(env, settings, cause):
    with pytest.raises(InputError, match=cause):
        plan_for(env, **settings)


def test_workers_take_an_environment_from_a_notebook_cell():
    source = """
import os, fastcem, gymnasium
class Whose(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return 0, {}
    def step(self, action): open(f"{os.getpid()}.pid", "w").close(); return 0, 0, True, False, {}
gymnasium.register("Whose-v0", Whose)
trainer = fastcem.Trainer(fastcem.Config(threads=2, quiet=True), env=lambda: gymnasium.make("Whose-v0"))
trainer.step()
sum(name.endswith(".pid") for name in os.listdir())
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    assert nbclient.NotebookClient(notebook, timeout=120).execute().cells[0].outputs[-1].data["text/plain"] == "2"


def test_a_module_in_the_working_folder_is_imported_only_when_named():
    Path("mine.py").write_text(
        "import gymnasium, pathlib\npathlib.Path('imported').touch()\n"
        "gymnasium.register('Mine-v0', 'tests.probes.plain:Endless', max_episode_steps=3)"
    )
    flags = ["--env-id", "mine:Mine", "--env-kwargs", '{"after": 5}']
    assert command("train", *flags, "--max-iterations=2", "--run-dir=run").returncode == 0
    Path("imported").unlink()
    for attempt in (partial(fastcem.evaluate, "run"), partial(fastcem.video, "run"), partial(train, resume="run")):
        with pytest.raises(InputError, match="--env-id=mine:Mine-v0"):
            attempt()
    assert not Path("imported").exists()
    assert python("-c", "import fastcem; print(fastcem.load_policy('run').act([0, 0]))").stdout in ("0\n", "1\n")
    assert "Mean return" in command("eval", "run", "--env-id=mine:Mine-v0").stdout


def own_module(inputs=4, outputs=2):
    torch.manual_seed(0)
    layers = torch.nn.Linear(inputs, 32), torch.nn.BatchNorm1d(32), torch.nn.Dropout(), torch.nn.Tanh()
    return torch.nn.Sequential(*layers, torch.nn.Linear(32, outputs))


@pytest.mark.parametrize(
    ("observations", "actions", "sizes"), [(OBSERVATIONS[0], ACTIONS[3], (3, 2)), (Discrete(4), ACTIONS[0], (4, 3))]
)
def test_a_users_module_is_trained_saved_and_left_unchanged(observations, actions, sizes):
    make, module = Echo.maker(observations, actions), own_module(*sizes)
    module[1].running_var += 0.5
    folder = train(make, module, max_iterations=40, episodes=32, threads=1).run_dir
    policy, env = load_policy(folder, module=own_module(*sizes)), make()
    assert max(env.miss(case, policy.act(observation)) for case, observation in enumerate(env.shown)) < 0.25
    assert module.training and torch.equal(module[0].weight, own_module(*sizes)[0].weight)
    assert fastcem.evaluate(folder, env=make, module=module).mean_return > -0.5
    for wrong, cause in [(None, "Pass one of the same class"), (torch.nn.Linear(*sizes), "not like")]:
        with pytest.raises(InputError, match=cause):
            load_policy(folder, module=wrong)


def test_a_module_plays_built_in_dynamics_through_torch_and_must_fit():
    summary = train(module=own_module(), target_return=60, stop_on="batch")
    assert (summary.solved, summary.backend) == (True, "torch")
    with pytest.raises(InputError, match=r"into \[batch, 2\] outputs"):
        train(module=own_module(outputs=3))
