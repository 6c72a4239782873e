"""The policy of `network.py` in plain tensor code, for a GPU."""

import numpy as np
import torch
from torch import Tensor

from fastcem.backends.cpu.layers import Array
from fastcem.searches.network import HIDDEN, first_rows
from fastcem.system.devices import upload


class TensorNetworks:
    """Its methods are those of `KernelNetworks`."""

    def __init__(self, sizes: Array, device: torch.device) -> None:
        self._sizes, self._rows, self._device = sizes, first_rows(sizes)[:-1], device
        self._is_absent = upload(np.arange(sizes.max()) >= sizes[:, None], device)  # [slot, value]

    def sample(self, weights: Tensor, chances: Array) -> Array:
        matrices, on_device = weights.view(len(weights), -1, HIDDEN), upload(chances, self._device)
        sums, symbols = weights.new_zeros(len(weights), chances.shape[2], HIDDEN), []
        for slot, (row, size) in enumerate(zip(self._rows.tolist(), self._sizes.tolist(), strict=True)):
            totals = _logits(sums + matrices[:, row, None], matrices, size).softmax(2).cumsum(2)
            symbols.append((on_device[:, slot, :, None] >= totals[..., :-1]).sum(2))
            sums = sums + _added_by(symbols[-1], row, matrices)
        return torch.stack(symbols, 2).cpu().numpy()

    def cross_entropy(self, weights: Tensor, symbols: Array, elite: Array) -> tuple[float, Tensor]:
        chosen, rows = upload(symbols[..., :-1].astype(np.int64), self._device), upload(self._rows, self._device)
        with torch.enable_grad():
            weights = weights.detach().requires_grad_()
            matrices = weights.view(len(weights), -1, HIDDEN)
            added = _added_by(chosen, rows, matrices)  # [network, episode, slot, unit]
            inputs = (added.cumsum(2) - added + matrices[:, rows][:, None]).flatten(1, 2)
            logits = _logits(inputs, matrices, self._is_absent.shape[1]).view(*chosen.shape, -1)
            losses = -logits.masked_fill(self._is_absent, -torch.inf).log_softmax(3).gather(3, chosen[..., None])
            loss = (losses.sum((2, 3)) * upload(elite.astype(np.float32), self._device)).sum()
            (gradient,) = torch.autograd.grad(loss, weights)
        return loss.item(), gradient.to(self._device)


def _logits(inputs: Tensor, matrices: Tensor, size: int) -> Tensor:
    return torch.nn.functional.pad(inputs.relu() @ matrices[:, 1:size].transpose(1, 2), (1, 0))


def _added_by(symbols: Tensor, rows: Tensor | int, matrices: Tensor) -> Tensor:
    networks = torch.arange(len(matrices), device=matrices.device).view(-1, *[1] * (symbols.ndim - 1))
    return matrices[networks, rows + symbols] * (symbols > 0)[..., None]
