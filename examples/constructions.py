"""Three more scores, in other spaces. The search's settings were not tuned on them.

fastcem search examples.constructions:three_colors --graph 16 --colors 3 --target 0
fastcem search examples.constructions:short_routes --graph 12 --directed --target 0
fastcem search examples.constructions:cap_set --binary 3 3 3 3 --target 20
"""

from functools import cache
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def three_colors(graphs: Array) -> Array:
    """Minus the triangles of one colour. 0 on 16 vertices shows that R(3, 3, 3) is at least 17, which it is."""
    is_edge = ~np.eye(graphs.shape[1], dtype=bool)
    layers = ((graphs[:, None] == np.arange(3)[:, None, None]) & is_edge).astype(np.float32)
    return np.asarray(0 - (layers @ layers * layers).sum((1, 2, 3)) / 6)


def short_routes(graphs: Array) -> Array:
    """At 0, a digraph has out-degree 2 and diameter 3 at most. Kautz's, on 12 vertices, is the largest."""
    steps = graphs + np.eye(graphs.shape[1], dtype=np.float32)
    too_far, extra_arcs = (steps @ steps @ steps == 0).sum((1, 2)), (steps.sum(2) - 3).clip(0).sum(1)
    return np.asarray(-too_far - 10 * extra_arcs)


def cap_set(grids: Array) -> Array:
    """The points chosen from a 3 x 3 x ... grid, less the lines modulo 3 that they fill. In 4 dimensions, 20."""
    chosen = np.ascontiguousarray(grids.reshape(len(grids), -1).T)
    first, second, third = chosen[_lines(grids.ndim - 1)]
    return np.asarray(chosen.sum(0) - (first & second & third).sum(0))


@cache
def _lines(dimensions: int) -> Array:
    """[3, line]: the triples of points that add up to 0."""
    points = np.array(list(np.ndindex(*[3] * dimensions)))
    triples = np.array(list(combinations(range(len(points)), 3)))
    return np.asarray(triples[(points[triples].sum(1) % 3 == 0).all(1)].T)
