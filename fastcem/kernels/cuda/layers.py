"""The weights as the kernels take them, and products of row-major matrices, a tile at a time."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastcem.network import Network

GROUP = tl.constexpr(4)  # hidden units that the shallow forward pass takes at once
TILE = tl.constexpr(32)  # rows of a product that are in registers at once
_TERMS = tl.constexpr(16)  # the fewest that tl.dot takes; more only cost registers and shared memory


class KernelNetwork:
    """A network whose hidden layers are padded with zeros to whole groups, and which gives the free outputs."""

    def __init__(self, network: Network, device: torch.device) -> None:
        features, *hidden, outputs = network.sizes
        self._network = network
        self.sizes = (features, *map(_whole_groups, hidden), network.free_outputs)  # SIZES in the kernels
        # Whether a unit's weights fit in a thread's registers, so that no activation need go to memory.
        self.is_shallow = len(hidden) == 1 and features + outputs <= 48
        padded = Network(self.sizes)
        # A skipped output's weights go to a spare place at the end. Whole groups keep each run aligned.
        self.weight_count = _whole_groups(padded.weight_count + 1)
        places = torch.full((network.weight_count,), padded.weight_count, device="cpu")
        numbered = padded.matrices(torch.arange(padded.weight_count, device="cpu"))
        *hidden_places, head_places = network.matrices(places)
        for own, theirs in zip(
            [*hidden_places, head_places[:, outputs - network.free_outputs :]], numbered, strict=True
        ):
            rows, columns = own.shape
            own[:-1], own[-1] = theirs[: rows - 1, :columns], theirs[-1, :columns]
        self._places = places.to(device)

    def pack(self, weights: Tensor) -> Tensor:
        """From the network's [run, weight] to the kernels'."""
        relative = weights.clone()
        if self._network.is_one_softmax:
            self._network.matrices(relative)[-1].sub_(self._network.matrices(weights)[-1][..., :1])
        return weights.new_zeros(len(weights), self.weight_count).index_copy_(1, self._places, relative)

    def unpack_gradient(self, packed: Tensor) -> Tensor:
        gradient = packed.index_select(1, self._places)
        if self._network.is_one_softmax:
            head = self._network.matrices(gradient)[-1]
            head[..., 0] = -head[..., 1:].sum(-1)
        return gradient


def _whole_groups(count: int) -> int:
    return int(math.ceil(count / GROUP.value) * GROUP.value)


@triton.jit
def tile_of(
    matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Pointers to these rows and columns of a [ROWS, COLUMNS] matrix, and a mask of those inside it."""
    return matrix + rows[:, None] * COLUMNS + columns[None, :], (rows[:, None] < ROWS) & (columns[None, :] < COLUMNS)


@triton.jit
def _operand(
    matrix: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    FLIP: tl.constexpr,
) -> tl.tensor:
    if FLIP:
        pointers, inside = tile_of(matrix, columns, rows, COLUMNS, ROWS)
        values = tl.trans(tl.load(pointers, inside, 0.0))
    else:
        pointers, inside = tile_of(matrix, rows, columns, ROWS, COLUMNS)
        values = tl.load(pointers, inside, 0.0)
    return values


@triton.jit
def product(
    left: tl.tensor,
    right: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    ROWS: tl.constexpr,
    TERMS: tl.constexpr,
    COLUMNS: tl.constexpr,
    FLIP_LEFT: tl.constexpr = False,
    FLIP_RIGHT: tl.constexpr = False,
) -> tl.tensor:
    """A tile of [ROWS, TERMS] @ [TERMS, COLUMNS]. An operand to FLIP lies transposed in memory."""
    total = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    for first in range(0, TERMS, _TERMS):
        terms = first + tl.arange(0, _TERMS)
        left_tile = _operand(left, rows, terms, ROWS, TERMS, FLIP_LEFT)
        right_tile = _operand(right, terms, columns, TERMS, COLUMNS, FLIP_RIGHT)
        # Three passes through the tensor cores keep float32's precision. The default, one, keeps 10 bits.
        total = tl.dot(left_tile, right_tile, total, input_precision="tf32x3")
    return total


@triton.jit
def apply_layer(
    matrix: tl.tensor,
    inputs: tl.tensor,
    INPUTS: tl.constexpr,
    UNITS: tl.constexpr,
    BLOCK: tl.constexpr,
    RELU: tl.constexpr,
) -> None:
    """From [input, sample] activations to the [unit, sample] ones that follow them in memory."""
    samples = tl.arange(0, BLOCK)
    tl.debug_barrier()  # other threads of this program wrote the inputs
    for first in range(0, UNITS, TILE):
        units = first + tl.arange(0, TILE)
        values = product(matrix, inputs, units, samples, UNITS, INPUTS, BLOCK, FLIP_LEFT=True)
        values += tl.load(matrix + INPUTS * UNITS + units, units < UNITS, 0.0)[:, None]
        pointers, inside = tile_of(inputs + INPUTS * BLOCK, units, samples, UNITS, BLOCK)
        tl.store(pointers, tl.maximum(values, 0.0) if RELU else values, inside)
