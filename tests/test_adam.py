from contextlib import nullcontext

import pytest
import torch

from fastcem.method.adam import Adam
from tests.standin import StandIn


def stepped(device, weights, gradients, samples, rates):
    """A CPU takes the steps in a kernel or in NumPy, and any other device in torch."""
    with_numba, device = device == "kernel", device.replace("kernel", "cpu")
    with nullcontext() if device == "cpu" else StandIn(device):
        adam = Adam.start(weights.to(device))
        for gradient, count in zip(gradients.to(device), samples.to(device), strict=True):
            adam = adam.step(gradient, count, rates.to(device), with_numba=with_numba)
        return adam.weights.cpu()


@pytest.mark.parametrize("device", ["cpu", "kernel", "mps"])
def test_each_run_matches_torch_adam_and_its_own_bits_alone(device):
    torch.manual_seed(0)
    weights, rates = torch.randn(3, 37), torch.tensor([[0.01], [0.1], [0.003]])
    gradients = torch.randn(200, 3, 37) * torch.logspace(-9, 2, 37)
    activity = torch.rand(200, 3, 1) < 0.7
    activity[:3, 0] = False

    stacked = stepped(device, weights, 4 * gradients * activity, 4 * activity, rates)
    for run in range(3):
        reference, own = weights[run].clone(), gradients[activity[:, run, 0], run]
        optimizer = torch.optim.Adam([reference], lr=float(rates[run]))
        for gradient in own:
            reference.grad = gradient
            optimizer.step()
        torch.testing.assert_close(stacked[run], reference)
        alone = stepped(device, weights[[run]], own[:, None], torch.ones(len(own), 1, 1), rates[[run]])
        assert torch.equal(stacked[run], alone[0])
