"""torch's `meta` device holds no data, so it raises where devices mix or the host would wait for a GPU."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fastcem import Config, Trainer
from fastcem.episodes.accumulator import EpisodeAccumulator
from fastcem.episodes.interfaces import Request
from fastcem.method.state import Hyperparameters
from tests.standin import StandIn
from tests.support import plan_for


class Watcher(TorchDispatchMode):
    """Counts copies to the host, which it answers with ones, and refuses the CPU indices that `meta` lets pass."""

    waits = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if torch.is_tensor(leaf) and leaf.ndim]
        is_upload = options.get("non_blocking") or function is torch.ops.aten.lift_fresh.default
        on_host = {tensor.device.type for tensor in tensors} == {"cpu"} and "detach" in str(function)
        assert is_upload or on_host or {tensor.device.type for tensor in tensors} <= {"meta"}, function
        if function is torch.ops.aten._to_copy.default and options.get("device") == torch.device("cpu"):
            self.waits += 1
            return torch.ones(arguments[0].shape, dtype=arguments[0].dtype)
        return function(*arguments, **options)


@pytest.mark.parametrize(("env_id", "kernels"), [("CartPole-v1", 2), ("Pendulum-v1", 2), ("Taxi-v4", 1)])
def test_a_fused_iteration_waits_once(place_kernels, monkeypatch, env_id, kernels):
    from triton.runtime import KernelInterface

    launches = []
    monkeypatch.setattr(KernelInterface, "__getitem__", lambda *_: lambda *arguments, **_: launches.append(arguments))
    place_kernels("meta")
    trainer = Trainer(Config(device="cuda", env_id=env_id, episodes=1024, quiet=True))
    with Watcher() as watcher:
        for _ in range(3):
            trainer.step()
    assert (watcher.waits, len(launches)) == (3, (1 + 3) * kernels)  # each is launched once to load it
    assert all(leaf.is_meta for leaf in tree_leaves(launches))


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Taxi-v4"])
def test_the_torch_back_end_takes_its_steps_without_waiting(place_kernels, env_id):
    place_kernels("meta")
    plan = plan_for(env_id=env_id, backend="torch", device="cuda")
    collector, stack, copies = plan.backend.collector, plan.start(), torch.arange(100, device="meta")
    accumulator = EpisodeAccumulator(collector.layout, 100, copies.device, keep_steps=True)
    state, outputs_of = (copies.double(),) * 4, plan.agent.model.function(stack.policy[0])
    with Watcher() as watcher:
        request = Request(stack.policy, stack.constants.seeds, stack.constants.seeds, 0, 8)
        _, ended = collector.advance(request, 0, outputs_of, state, accumulator, copies)
    assert watcher.waits == 0 and ended.is_meta


@pytest.mark.parametrize("env_id", ["Drone-v0", "Ladder-v0"])
def test_with_real_values_too_a_fused_iteration_waits_once(env_id):
    with StandIn("cuda") as gpu:
        trainer = Trainer(Config(device="cuda", env_id=env_id, hidden=[4], episodes=8, max_episode_steps=2, quiet=True))
        before = gpu.waits
        trainer.step(), trainer.step()
    assert (gpu.waits - before, gpu.host_indices) == (2, 0)


def test_taking_runs_from_a_stack_uploads_their_indices_once(gpu):
    stack = plan_for(device=gpu.name, episodes=8).start({run: Hyperparameters(5 + run, 0.01, 70) for run in range(3)})
    before = gpu.waits
    taken = stack.take(np.array([True, False, True]))
    assert (gpu.waits - before, gpu.host_indices) == (gpu.name == "mps", 0)
    assert taken.constants.seeds.tolist() == [5, 7] and taken.constants.numbers.tolist() == [0, 2]
