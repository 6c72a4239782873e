import torch

from fastcem.adam import Adam


def test_each_run_matches_torch_adam_and_its_own_bits_alone():
    torch.manual_seed(0)
    weights, rates = torch.randn(3, 37), torch.tensor([[0.01], [0.1], [0.003]])
    gradients = torch.randn(200, 3, 37) * torch.logspace(-9, 2, 37)
    activity = torch.rand(200, 3, 1) < 0.7
    activity[:3, 0] = False

    stacked = Adam.start(weights)
    for gradient, active in zip(gradients, activity, strict=True):
        stacked = stacked.step(4 * gradient * active, 4 * active, rates)

    for run in range(3):
        reference = weights[run].clone()
        optimizer = torch.optim.Adam([reference], lr=float(rates[run]))
        alone = Adam.start(weights[[run]])
        for gradient in gradients[activity[:, run, 0], run]:
            reference.grad = gradient
            optimizer.step()
            alone = alone.step(gradient[None], torch.tensor([[1]]), rates[[run]])
        torch.testing.assert_close(stacked.weights[run], reference)
        assert torch.equal(stacked.weights[run], alone.weights[0])
