import numpy as np
import torch

from fastcem.policy.network import Network
from fastcem.tracing.streams import Serial, draw, open_stream, scramble


def test_scramble_is_splitmix64():
    def in_unsigned_integers(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    numbers = np.random.default_rng(0).integers(2**64, size=1000, dtype=np.uint64)
    scrambled = scramble(torch.from_numpy(numbers.view(np.int64))).numpy().view(np.uint64)
    assert scrambled.tolist() == [in_unsigned_integers(number) for number in numbers.tolist()]


def test_neighbouring_seeds_episodes_and_purposes_share_no_stream():
    seeds = torch.tensor([0, 1, 2, 2**32, 2**32 + 1, 2**63 - 1])[:, None, None]
    firsts = [*Serial, 2**32, 10**12]
    serials = torch.tensor([first + episode for first in firsts for episode in range(10)])[:, None]
    draws = draw(open_stream(seeds, serials), torch.arange(4000)).flatten(0, 1).numpy()

    assert draws.min() > 0 and np.float32(draws.max()) < 1
    assert abs(draws.mean() - 0.5) < 0.001
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 5.5 / 4000**0.5
    # Nor is one stream another shifted: no two draws in a row occur twice.
    pairs = draws[:, :200] + 1j * draws[:, 1:201]
    assert len(np.unique(pairs)) == pairs.size


def test_initial_weights_are_distributed_as_in_torch():
    network = Network((50, 400, 30))
    torch.manual_seed(0)
    for matrix, bias in network.layers(network.initial_weights(torch.tensor([3]))[0]):
        reference = torch.nn.Linear(*matrix.shape).weight.detach()
        levels = torch.linspace(0, 1, 11)
        bound = float(reference.abs().max())
        torch.testing.assert_close(matrix.quantile(levels), reference.quantile(levels), rtol=0, atol=0.04 * bound)
        assert 0.8 * bound < bias.abs().max() < 1.001 * bound
