"""The stand-in refuses and counts what the devices do. Otherwise the tests that run on it would prove nothing."""

import numpy as np
import pytest
import torch


def test_it_refuses_what_a_gpu_does(gpu):
    here, there = torch.ones(3), torch.ones(3, device=gpu.name)
    assert (there * here[0] + 1).device.type == gpu.name and there.cpu().is_cpu and here.is_cpu
    assert there.new_empty(3).isnan().all()
    for mixing in (lambda: here + there, lambda: torch.cat([there, here]), lambda: here[there.long()]):
        with pytest.raises(RuntimeError, match="same device"):
            mixing()
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(there)
    if gpu.name == "mps":
        with pytest.raises(TypeError, match="float64"):
            there.double()


def test_it_counts_waits_and_host_indices(gpu):
    there = torch.ones(3, device=gpu.name)
    there[there.long()], there[1:] * 2, torch.ones(3).to(gpu.name, non_blocking=True)
    assert (gpu.waits, gpu.host_indices) == (0, 0)
    float(there[0]), there.cpu(), there.nonzero(), there[there > 0], torch.ones(3).to(gpu.name)
    there[np.array([0])], there[torch.tensor([0])], there[[0]]
    assert (gpu.waits, gpu.host_indices) == (5, 3)
