"""The CPU kernels against torch."""

import platform

import numba
import numpy as np
import pytest
import torch

from fastcem import Config, Trainer
from fastcem.backends.cpu import maths
from fastcem.backends.cpu.access import load, store
from fastcem.backends.cpu.lowering import traced_helper
from fastcem.backends.cpu.vector import LANES
from fastcem.tracing.streams import STICKY
from fastcem.tracing.symbols import trace
from fastcem.tracing.xp import cos, exp, floor, log, sin, sqrt
from tests.support import ROOT, all_pairs, assert_right_gradient, plan_for, play, python


def odd_shapes():
    rng = np.random.default_rng(0)
    yield pytest.param("MountainCar-v0", [70], 9, id="the shallow gradient with two outputs")
    yield pytest.param("Acrobot-v1", [33], 9, id="the shallow gradient with more totals than registers")
    for env_id in ("CartPole-v1", "Spinner-v0", "Coin-v0", "Bandit-v0", "Drone-v0", "Ladder-v0"):
        drawn = [rng.integers(1, 80, rng.integers(1, 5)).tolist() for _ in range(4)]
        for hidden in [[0], [1], [100], [128], [64, 64], [3, 130, 2], *drawn]:
            yield pytest.param(env_id, hidden, int(rng.integers(1, 150)), id=f"{env_id}-{hidden}")


@pytest.mark.parametrize(("env_id", "hidden", "episodes"), list(odd_shapes()))
def test_kernels_match_torch(env_id, hidden, episodes):
    fused, plain = (
        plan_for(env_id=env_id, hidden=hidden, episodes=episodes, backend=each, max_episode_steps=40)
        for each in ("fused", "torch")
    )
    weights = 2 * fused.agent.model.initial_weights(torch.tensor([episodes]))
    for options in ({"greedy": True}, {"group_size": 3, "gamma": 0.9, "sticky": STICKY}, {}):
        ours, theirs = (play(plan, weights, (9,), 10**12, **options)[1] for plan in (fused, plain))
        assert torch.equal(ours.lengths, theirs.lengths)
        tolerance = 1e-10 if fused.agent.head.choices else 1e-3  # continuous actions are float32
        torch.testing.assert_close(all_pairs(ours), all_pairs(theirs), rtol=1e-6, atol=max(tolerance, 1e-5))
        torch.testing.assert_close(
            (ours.returns, ours.scores), (theirs.returns, theirs.scores), rtol=tolerance / 10, atol=tolerance
        )
    assert_right_gradient(fused, weights, ours)
    assert_right_gradient(plain, weights, theirs)


@pytest.mark.parametrize("pivot", [0, 1e-41, 1e-12, -1e-12, 30])
def test_a_first_weight_of_any_size_can_be_the_pivot(pivot):
    fused, plain = (plan_for(episodes=64, backend=each, max_episode_steps=40) for each in ("fused", "torch"))
    weights = 2 * fused.agent.model.initial_weights(torch.tensor([3]))
    weights[0, :128:2] = pivot
    ours, theirs = (play(plan, weights)[1] for plan in (fused, plain))
    assert torch.equal(ours.lengths, theirs.lengths)
    assert_right_gradient(fused, weights, ours)


@pytest.mark.parametrize(("env_id", "hidden"), [("CartPole-v1", [128]), ("Spinner-v0", [70, 33])])
def test_equal_bits_at_any_threads_and_num_envs(env_id, hidden):
    def after_training(threads, num_envs):
        trainer = Trainer(
            Config(env_id=env_id, hidden=hidden, episodes=1501, group_size=19, threads=threads, num_envs=num_envs)
        )
        for _ in range(6):
            iteration = trainer.step()
        return trainer.state.progress, [
            *trainer.state.adam,
            trainer.state.policy,
            iteration.returns,
            *iteration.episodes.pairs(iteration.elite),
        ]

    expected_progress, expected_tensors = after_training(1, None)
    for threads, num_envs in [(1, 1), (2, None), (2, 45), (3, 100), (8, 10_000)]:
        progress, tensors = after_training(threads, num_envs)
        np.testing.assert_equal(progress, expected_progress)
        assert all(map(torch.equal, tensors, expected_tensors))


@pytest.mark.parametrize("episodes", [1, 31, 33, 1000, 2049])
@pytest.mark.parametrize("limit", [5, 14, 25])
def test_threads_pack_episodes_inside_the_buffer_without_overlap(episodes, limit):
    _, buffer = play(plan_for(episodes=episodes, max_episode_steps=limit, threads=5, hidden=[2000]))
    starts, order = buffer.starts[0].sort()
    ends = starts + buffer.lengths[0, order]
    assert starts[0] == 0 and (starts[1:] >= ends[:-1]).all() and ends[-1] <= buffer.actions.shape[1]


@pytest.mark.parametrize(
    ("function", "reference", "inputs", "tolerances"),
    [
        (sin, np.sin, np.linspace(-100, 100, 6400), {"atol": 3e-14}),
        (cos, np.cos, np.linspace(-100, 100, 6400), {"atol": 3e-14}),
        (exp, np.exp, np.linspace(-600, 700, 6400), {"rtol": 2e-13}),
        (log, np.log, np.geomspace(1e-300, 1e300, 6400), {"rtol": 1e-14}),
        (sqrt, np.sqrt, np.linspace(0, 100, 6400), {}),
        (floor, np.floor, np.linspace(-100, 100, 6400), {}),
        (maths.exp, np.exp, np.linspace(-20, 0, 6400, dtype=np.float32), {"rtol": 2e-6}),
        (maths.log, np.log, np.geomspace(1e-28, 1, 6400, dtype=np.float32), {"rtol": 3e-7, "atol": 3e-7}),
    ],
)
def test_elementary_functions_match_numpy(function, reference, inputs, tolerances):
    if inputs.dtype == np.float64:  # those of `xp`, which kernels meet in traces
        function = traced_helper(trace(function, "real"))

    @numba.njit
    def apply(matrix):
        for row in range(len(matrix)):
            store(matrix, row, 0, function(load(matrix, row, 0)))

    inputs[7] = np.nan
    outputs = inputs.reshape(-1, LANES).copy()
    apply(outputs)
    np.testing.assert_allclose(outputs.ravel(), reference(inputs.astype(np.float64)), **{"rtol": 0} | tolerances)


@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx2,+fma"), ("generic", "")])
def test_kernels_compiled_without_avx512(cpu, features):
    if cpu == "haswell" and platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("needs an x86 CPU")
    chosen = "(match_torch and CartPole) or elementary"
    variables = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    assert python("-c", "from fastcem.backends.cpu.vector import LANES; print(LANES)", **variables).stdout == "16\n"
    tests = ROOT / "tests" / "test_kernels.py"
    process = python("-m", "pytest", "-q", tests, "-k", chosen, **variables)
    assert process.returncode == 0, process.stdout
    assert "18 passed" in process.stdout


@pytest.mark.parametrize("flags", ["--updates 2", "--rank steps"])
def test_a_variants_kernels_are_compiled_once(flags):
    command = "-m", "fastcem.train", "--max-iterations", 2, *flags.split()
    python(*command)
    output = python(*command).stdout
    assert "steps/s" in output and "Compiling" not in output
