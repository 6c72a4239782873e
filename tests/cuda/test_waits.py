"""torch's `meta` device holds no data, so it raises where devices mix or the host would wait for a GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fastcem import Config, Trainer
from fastcem.buffer import EpisodeBuffer
from fastcem.collect.accumulator import EpisodeAccumulator
from fastcem.streams import open_stream
from tests.support import plan_for


class Watcher(TorchDispatchMode):
    """Counts copies to the host, which it answers with ones, and refuses the CPU indices that `meta` lets pass."""

    waits = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if torch.is_tensor(leaf) and leaf.ndim]
        assert {tensor.device.type for tensor in tensors} <= {"meta"}, function
        if function is torch.ops.aten._to_copy.default and options.get("device") == torch.device("cpu"):
            self.waits += 1
            return torch.ones(arguments[0].shape, dtype=arguments[0].dtype)
        return function(*arguments, **options)


@pytest.mark.parametrize("hidden", [[128], [64, 64]])
def test_a_fused_iteration_waits_once(place_kernels, monkeypatch, hidden):
    from triton.runtime import KernelInterface

    launches = []
    monkeypatch.setattr(KernelInterface, "__getitem__", lambda *_: lambda *arguments, **_: launches.append(arguments))
    place_kernels("meta")
    trainer = Trainer(Config(device="cuda", hidden=hidden, episodes=1000, quiet=True))
    with Watcher() as watcher:
        for _ in range(3):
            trainer.step()
    assert (watcher.waits, len(launches)) == (3, 2 + 3 * 2)  # the first two load the kernels
    assert all(leaf.is_meta for leaf in tree_leaves(launches))


def test_the_torch_back_end_takes_its_steps_without_waiting():
    plan = plan_for(backend="torch")
    buffer = EpisodeBuffer.empty(
        plan.task, 1, 100, torch.device("meta"), plan.backend.collector.layout, keep_steps=True
    )
    layers = plan.network.layers(buffer.observations.new_empty(plan.network.weight_count))
    copies = torch.arange(100, device="meta")
    stream, accumulator = open_stream(copies[0], copies), EpisodeAccumulator(buffer, 0, 100, 500)
    with Watcher() as watcher:
        _, ended = plan.backend.collector._advance(
            layers, plan.task.dynamics.reset(stream), stream, accumulator, copies
        )
    assert watcher.waits == 0 and ended.is_meta
