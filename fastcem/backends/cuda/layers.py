"""The weights as the kernels take them, and products of row-major matrices, a tile at a time."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastcem.backends.packing import Packing
from fastcem.policy.network import Network

GROUP = tl.constexpr(4)  # hidden units that the shallow forward pass takes at once
TILE = tl.constexpr(32)  # rows of a product that are in registers at once
_UNITS = tl.constexpr(16)  # likewise in a forward pass, which has a rollout's state beside it
_TERMS = tl.constexpr(16)  # the fewest that tl.dot takes; more only cost registers and shared memory


class KernelNetwork:
    """A network whose hidden layers are padded with zeros to whole groups, and which gives the free outputs."""

    def __init__(self, packing: Packing, device: torch.device) -> None:
        self._network, self._skips_first = (network := packing.network), packing.skipped
        features, *hidden, outputs = network.sizes
        self.sizes = (features, *map(_whole_groups, hidden), packing.free_outputs)  # SIZES in the kernels
        # Whether no activation need go to memory. Such kernels unroll their loops, so larger ones compile slowly.
        self.is_shallow = len(hidden) == 1 and features + outputs <= 32 and outputs <= 8
        padded = Network(self.sizes)
        # A skipped output's weights go to a spare place at the end. Whole groups keep each run aligned.
        self.weight_count = _whole_groups(padded.weight_count + 1)
        places = torch.full((network.weight_count,), padded.weight_count, device="cpu")
        numbered = padded.matrices(torch.arange(padded.weight_count, device="cpu"))
        *hidden_places, head_places = network.matrices(places)
        for own, theirs in zip([*hidden_places, head_places[:, packing.skipped :]], numbered, strict=True):
            rows, columns = own.shape
            own[:-1], own[-1] = theirs[: rows - 1, :columns], theirs[-1, :columns]
        self._places = places.to(device)

    def pack(self, weights: Tensor) -> Tensor:
        """From the network's [run, weight] to the kernels'."""
        relative = weights.clone()
        if self._skips_first:
            self._network.matrices(relative)[-1].sub_(self._network.matrices(weights)[-1][..., :1])
        return weights.new_zeros(len(weights), self.weight_count).index_copy_(1, self._places, relative)

    def unpack_gradient(self, packed: Tensor) -> Tensor:
        gradient = packed.index_select(1, self._places)
        if self._skips_first:
            head = self._network.matrices(gradient)[-1]
            head[..., 0] = -head[..., 1:].sum(-1)
        return gradient


def _whole_groups(count: int) -> int:
    return int(math.ceil(count / GROUP.value) * GROUP.value)


@triton.jit
def size_of(layer: tl.tensor, SIZES: tl.constexpr) -> tl.tensor:
    """`SIZES[layer]` at run time, so that one copy of a layer's code serves a network of any depth."""
    size = tl.zeros((), tl.int32)
    for index in tl.static_range(len(SIZES)):
        size = tl.where(layer == index, SIZES[index], size)
    return size


@triton.jit
def tile_of(
    matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Pointers to these rows and columns of a [height, width] matrix, and a mask of those inside it."""
    return matrix + rows[:, None] * width + columns[None, :], (rows[:, None] < height) & (columns[None, :] < width)


@triton.jit
def _operand(
    matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, height: tl.tensor, width: tl.tensor, FLIP: tl.constexpr
) -> tl.tensor:
    if FLIP:
        pointers, inside = tile_of(matrix, columns, rows, width, height)
        values = tl.trans(tl.load(pointers, inside, 0.0))
    else:
        pointers, inside = tile_of(matrix, rows, columns, height, width)
        values = tl.load(pointers, inside, 0.0)
    return values


@triton.jit
def product(
    left: tl.tensor,
    right: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    height: tl.tensor,
    term_count: tl.tensor,
    width: tl.tensor,
    FLIP_LEFT: tl.constexpr = False,
    FLIP_RIGHT: tl.constexpr = False,
) -> tl.tensor:
    """A tile of [height, term] @ [term, width]. An operand to FLIP lies transposed in memory."""
    total, first = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32), 0
    while first < term_count:  # Triton 3.6's interpreter has no `range` of a tensor
        terms = tl.arange(0, _TERMS) + first
        left_tile = _operand(left, rows, terms, height, term_count, FLIP_LEFT)
        right_tile = _operand(right, terms, columns, term_count, width, FLIP_RIGHT)
        # Three passes through the tensor cores keep float32's precision. The default, one, keeps 10 bits.
        total = tl.dot(left_tile, right_tile, total, input_precision="tf32x3")
        first += _TERMS
    return total


@triton.jit
def apply_layers(
    weights: tl.tensor, activations: tl.tensor, COUNT: tl.constexpr, SIZES: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The first COUNT layers. Each one's [unit, sample] activations follow its inputs in memory.

    Returns the offset of the next layer's weights, and a pointer to its inputs.
    """
    samples, offset = tl.arange(0, BLOCK), 0
    for layer in range(COUNT):
        inputs, width, first = size_of(layer, SIZES), size_of(layer + 1, SIZES), 0
        tl.debug_barrier()  # other threads of this program wrote the inputs
        while first < width:
            units = tl.arange(0, _UNITS) + first
            values = product(weights + offset, activations, units, samples, width, inputs, BLOCK, FLIP_LEFT=True)
            values += tl.load(weights + offset + inputs * width + units, units < width, 0.0)[:, None]
            pointers, inside = tile_of(activations + inputs * BLOCK, units, samples, width, BLOCK)
            tl.store(pointers, tl.where(layer < len(SIZES) - 2, tl.maximum(values, 0.0), values), inside)
            first += _UNITS
        offset += (inputs + 1) * width
        activations += inputs * BLOCK
    tl.debug_barrier()
    return offset, activations
