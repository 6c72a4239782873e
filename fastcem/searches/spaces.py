"""The spaces that can be searched, and how their members are spelled as rows of symbols."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import MultiBinary, MultiDiscrete, Space

from fastcem import checks
from fastcem.backends.cpu.layers import Array
from fastcem.config import checked
from fastcem.errors import InputError
from fastcem.searches.symmetry import orbits_of


class Graphs(Space[Array]):
    """Graphs on `n` vertices, as [n, n] uint8 adjacency matrices with entries below `colors` and a diagonal of 0."""

    def __init__(self, n: int, colors: int = 2, directed: bool = False) -> None:
        self.n: int = checked("graph", n, checks.whole(2, 4096))
        self.colors: int = checked("colors", colors, checks.whole(2, 256))
        self.directed: bool = checked("directed", directed, checks.truth)
        super().__init__((self.n, self.n), np.uint8)

    def sample(self, mask: None = None, probability: None = None) -> Array:
        above, below = np.triu(self.np_random.integers(self.colors, size=(2, self.n, self.n), dtype=np.uint8), 1)
        return np.asarray(above + (below if self.directed else above).T)

    def contains(self, x: Any) -> bool:
        x = np.asarray(x)
        if x.shape != self.shape or not np.isin(x, range(self.colors)).all() or x.diagonal().any():
            return False
        return self.directed or np.array_equal(x, x.T)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graphs) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return f"Graphs({self.n}{f', colors={self.colors}' * (self.colors > 2)}{', directed=True' * self.directed})"


def given_space(
    space: Any,
    graph: int | None,
    colors: int | None,
    directed: bool,
    binary: Sequence[int] | None,
    discrete: Sequence[int] | None,
) -> Any:
    """The one that is given, if any."""
    if sum(each is not None for each in (space, graph, binary, discrete)) > 1:
        raise InputError("Give only one space: --graph, --binary or --discrete, or `space` from Python.")
    if graph is not None:
        return Graphs(graph, 2 if colors is None else colors, directed)
    if colors is not None or directed:
        raise InputError("--colors and --directed go with --graph.")
    if binary is not None:
        return MultiBinary(checked("binary", binary, checks.widths))
    if discrete is not None:
        return MultiDiscrete(checked("discrete", discrete, checks.widths))
    if not isinstance(space, Graphs | MultiBinary | MultiDiscrete | None):
        raise InputError(f"The space must be a fastcem.Graphs, a MultiBinary or a MultiDiscrete, not {space!r}.")
    return space


def as_data(space: Any) -> dict[str, Any]:
    if isinstance(space, Graphs):
        return {"n": space.n, "colors": space.colors, "directed": space.directed}
    if isinstance(space, MultiBinary):
        return {"shape": [int(length) for length in space.shape]}
    return {"nvec": space.nvec.tolist(), "start": space.start.tolist(), "dtype": str(space.dtype)}


def from_data(data: dict[str, Any]) -> Any:
    return Graphs(**data) if "n" in data else MultiBinary(data["shape"]) if "shape" in data else MultiDiscrete(**data)


@dataclass(frozen=True)
class Encoding:
    """An object is a flat row of cells. An episode chooses a symbol for each slot, and a cell shows that of its slot.

    An undirected edge is two cells of one slot. Cells that never change share a spare last slot, which stays 0.
    """

    space: Any
    sizes: Array  # [slot]: how many values each takes
    slots: Array  # [cell]
    vertices: int = 0  # none if it is not a graph

    @classmethod
    def of(cls, space: Any) -> "Encoding":
        if isinstance(space, Graphs):
            slots, length = orbits_of(np.arange(space.n), space.directed)
            return cls(space, np.full(length, space.colors), slots, space.n)
        sizes = np.broadcast_to(getattr(space, "nvec", 2), space.shape).ravel().astype(np.int64)
        if not (free := sizes > 1).any():
            raise InputError(f"{space} has only one member, so there is nothing to search.")
        return cls(space, sizes[free], np.where(free, free.cumsum() - 1, free.sum()))

    @property
    def symbol_type(self) -> type:
        return np.uint8 if self.sizes.max() <= 256 else np.int32

    def members(self, most: int) -> int:
        """How many objects there are, or 0 if more than `most`."""
        count = math.prod(self.sizes[:64].tolist())
        return count if count <= most else 0

    def decode(self, cells: Array) -> Array:
        """[object, cell] as members of the space."""
        objects = cells.reshape(-1, *self.space.shape).astype(self.space.dtype)
        return objects + self.space.start if isinstance(self.space, MultiDiscrete) else objects
