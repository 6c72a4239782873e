"""The policy's ReLU network, as functions of one flat vector of weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fastcem.system.small_ops import through_numpy_on_cpu
from fastcem.tracing.streams import Serial, draw, open_stream

_CHUNK = 4096  # rows whose activations still fit in cache


@dataclass(frozen=True)
class Network:
    """The shape of a network: (features, *hidden widths, outputs).

    Its flat weights hold one [inputs + 1, outputs] matrix a layer, with the biases as the last row.
    """

    sizes: tuple[int, ...]
    head_scale: float = 1.0  # of the last layer's first weights

    def __str__(self) -> str:
        return "-".join(map(str, self.sizes))

    @cached_property
    def weight_count(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    def untrained_state(self) -> None:
        return None

    @cached_property
    def _pieces(self) -> list[int]:
        return [count for inputs, outputs in pairwise(self.sizes) for count in (inputs * outputs, outputs)]

    def matrices(self, weights: Tensor) -> list[Tensor]:
        """Views of [..., weight] weights: an [..., inputs + 1, outputs] matrix a layer."""
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(self.sizes)]
        parts = weights.split([rows * columns for rows, columns in shapes], -1)
        return [part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)]

    def layers(self, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Views of one run's weights: an [inputs, outputs] matrix and an [outputs] bias a layer."""
        pieces, shapes = weights.split_with_sizes(self._pieces), pairwise(self.sizes)
        return [(pieces[2 * index].view(shape), pieces[2 * index + 1]) for index, shape in enumerate(shapes)]

    def function(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        return partial(outputs_of, self.layers(weights))

    def array_function(self, weights: Tensor) -> Callable[[NDArray[Any]], NDArray[Any]]:
        *hidden, (head, head_bias) = [(matrix.numpy(), bias.numpy()) for matrix, bias in self.layers(weights)]
        layers = [(matrix, bias, np.zeros_like(bias)) for matrix, bias in hidden]

        def outputs(rows: NDArray[Any]) -> NDArray[Any]:
            if len(rows) > _CHUNK and rows.ndim > 1:
                return np.concatenate([outputs(rows[first : first + _CHUNK]) for first in range(0, len(rows), _CHUNK)])
            for matrix, bias, zeros in layers:
                rows = rows.dot(matrix)
                rows += bias
                np.maximum(rows, zeros, out=rows)
            result: NDArray[Any] = rows.dot(head)
            result += head_bias
            return result

        return outputs

    def as_layers(self, weights: Tensor) -> list[nn.Module]:
        return [each for matrix, bias in self.layers(weights) for each in (_linear(matrix, bias), nn.ReLU())][:-1]

    def one_hot_outputs(self, weights: Tensor) -> Tensor:
        """One run's [input, output], for every one-hot input."""
        (matrix, bias), *rest = self.layers(weights)
        return outputs_of(rest, (matrix + bias).relu_()) if rest else matrix + bias

    def fold(self, weights: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        return _folded(weights, shift, scale, units=self.sizes[1])[0]

    def unfold(self, folded: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        return self.fold(folded, -shift * scale, 1 / scale)

    def unfold_gradient(self, gradient: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        return _unfolded_gradient(gradient, shift, scale, units=self.sizes[1])[0]

    def initial_weights(self, seeds: Tensor) -> Tensor:
        """[run, weight], distributed as in `torch.nn.Linear`: uniform within 1 / sqrt(inputs)."""
        with torch.device(seeds.device):
            shapes = pairwise(self.sizes)
            bounds = torch.cat([torch.full(((inputs + 1) * outputs,), inputs**-0.5) for inputs, outputs in shapes])
            bounds[-(self.sizes[-2] + 1) * self.sizes[-1] :] *= self.head_scale
            stream = open_stream(seeds[:, None], torch.tensor(Serial.WEIGHTS.value))
            chances: Tensor = draw(stream, torch.arange(len(bounds)))
        return ((2 * chances - 1) * bounds).float()


class Table(Network):
    """A network on a Discrete observation. It is given the index, and runs once for each state."""

    def function(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        table = self.one_hot_outputs(weights)
        return lambda indices: table[indices[:, 0].nan_to_num().long()]

    def passes(self, weights: Tensor, indices: Tensor | None = None) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The outputs at these [row, 1] indices, or at every state, and a function from their slopes to the gradient.

        It is written out, since autograd takes longer to start than a small grid takes to play.
        """
        (table, bias), *layers = self.layers(weights)
        states = None if indices is None else indices[:, 0].nan_to_num().long()
        outputs, all_inputs = (table if states is None else table.index_select(0, states)) + bias, []
        for matrix, bias in layers:
            all_inputs.append(outputs.relu_())
            outputs = torch.addmm(bias, outputs, matrix)

        def gradient_of(slopes: Tensor) -> Tensor:
            (of_table, of_bias), *rest = self.layers(gradient := torch.zeros_like(weights))
            for inputs, (matrix, _), own in zip(all_inputs[::-1], layers[::-1], rest[::-1], strict=True):
                torch.mm(inputs.T, slopes, out=own[0])
                torch.sum(slopes, 0, out=own[1])
                slopes = slopes.mm(matrix.T).mul_(inputs.sign())
            torch.sum(slopes, 0, out=of_bias)
            if states is None:
                of_table.copy_(slopes)
            else:
                of_table.index_put_((states,), slopes, accumulate=True)  # in order, on every device
            return gradient

        return outputs, gradient_of

    def array_function(self, weights: Tensor) -> Callable[[NDArray[Any]], NDArray[Any]]:
        table = self.one_hot_outputs(weights).numpy()
        return lambda indices: table.take(indices[..., 0].astype(np.intp), 0)

    def as_layers(self, weights: Tensor) -> list[nn.Module]:
        (matrix, bias), (_, *rest) = self.layers(weights)[0], super().as_layers(weights)
        return [lookup(matrix + bias), *rest]


@through_numpy_on_cpu
def _folded(weights: Any, shift: Any, scale: Any, *, units: int) -> tuple[Tensor]:
    matrix, bias = _first_layer(folded := weights * 1, scale.shape[1], units)
    matrix *= scale[..., None]
    bias -= (matrix * shift[..., None]).cumsum(1)[:, -1:]  # in order, however many runs there are
    return (folded,)


@through_numpy_on_cpu
def _unfolded_gradient(gradient: Any, shift: Any, scale: Any, *, units: int) -> tuple[Tensor]:
    matrix, bias = _first_layer(unfolded := gradient * 1, scale.shape[1], units)
    matrix -= shift[..., None] * bias
    matrix *= scale[..., None]
    return (unfolded,)


def _first_layer(weights: Any, inputs: int, units: int) -> tuple[Any, Any]:
    """Views of [run, weight] weights: [run, inputs, units] and [run, 1, units]."""
    first = weights[:, : (inputs + 1) * units].reshape(len(weights), inputs + 1, units)
    return first[:, :-1], first[:, -1:]


def lookup(rows: Tensor) -> nn.Module:
    module: nn.Module = nn.Embedding.from_pretrained(rows, freeze=False)
    return module


def elementwise(scale: Tensor, offset: Tensor) -> nn.Module:
    """`x * scale + offset` on the last axis. A Linear would hold the square of their size."""
    convolution = nn.Conv1d(len(scale), len(scale), 1, groups=len(scale))
    convolution.weight, convolution.bias = nn.Parameter(scale.view(-1, 1, 1).clone()), nn.Parameter(offset.clone())
    return nn.Sequential(nn.Unflatten(-1, (-1, 1)), convolution, nn.Flatten(-2))


def _linear(matrix: Tensor, bias: Tensor) -> nn.Module:
    linear = nn.Linear(len(matrix), len(bias))
    linear.weight, linear.bias = (
        nn.Parameter(matrix.T.clone(memory_format=torch.contiguous_format)),
        nn.Parameter(bias.clone()),
    )
    return linear


def outputs_of(layers: list[tuple[Tensor, Tensor]], observations: Tensor) -> Tensor:
    """[sample, feature] to [sample, output]."""
    activations = observations
    for matrix, bias in layers[:-1]:
        activations = torch.addmm(bias, activations, matrix).relu_()
    matrix, bias = layers[-1]
    return torch.addmm(bias, activations, matrix)
