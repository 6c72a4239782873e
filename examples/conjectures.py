"""Five problems about graphs, as scores. Each takes a [graph, vertex, vertex] batch of adjacency matrices.

fastcem search examples.conjectures:wagner --graph 19 --target 1e-4
fastcem search examples.conjectures:laplacian3 --graph 16 --target 1e-4
fastcem search examples.conjectures:laplacian29 --graph 16 --target 1e-4
fastcem search examples.conjectures:books36 --graph 16 --target 0
fastcem search examples.conjectures:no_squares --graph 20 --target 46
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def wagner(graphs: Array) -> Array:
    """Above 0, a connected graph refutes Conjecture 2.1 of Wagner (2021).

    That is: the largest eigenvalue plus the matching number is at least sqrt(n - 1) + 1.
    """
    order = graphs.shape[1]
    total = np.linalg.eigvalsh(graphs.astype(np.float64))[:, -1] + matching_numbers(graphs)
    return np.where(are_connected(graphs), (order - 1) ** 0.5 + 1 - total, -np.inf)


def laplacian3(graphs: Array) -> Array:
    """Above 0, a connected graph refutes bound 3 of Brankov, Hansen and Stevanovic (2006)."""
    return _above_bound(graphs, lambda degree, mean: mean**2 / degree + mean)


def laplacian29(graphs: Array) -> Array:
    """The same for their bound 29."""
    return _above_bound(graphs, lambda degree, mean: mean * np.sqrt(1 + 3 * mean / degree))


def books36(graphs: Array) -> Array:
    """At 0, no edge lies in 3 triangles and no edge of the complement in 6, so R(B3, B6) exceeds the order."""
    red = graphs.astype(np.float32)
    blue = ~np.eye(graphs.shape[1], dtype=bool) - red
    surplus = red * (red @ red - 2).clip(0) + blue * (blue @ blue - 5).clip(0)
    return np.asarray(0 - surplus.sum((1, 2)) / 2)


def no_squares(graphs: Array) -> Array:
    """The edges, less two for each cycle of four, so that a best graph has no such cycle."""
    matrices = graphs.astype(np.float32)
    paths = matrices @ matrices
    degrees = paths.diagonal(axis1=1, axis2=2)
    # A closed walk of four steps goes round a square, in one of eight ways, or retraces its steps.
    squares = (np.einsum("gij,gij->g", paths, paths) - (2 * degrees**2 - degrees).sum(1)) / 8
    return np.asarray(degrees.sum(1) / 2 - 2 * squares)


def _above_bound(graphs: Array, bound: Callable[[Array, Array], Array]) -> Array:
    """By how much the largest Laplacian eigenvalue exceeds every vertex's bound(degree, neighbours' mean degree)."""
    matrices = graphs.astype(np.float64)
    degrees = matrices.sum(2).clip(1)  # a graph with a lone vertex is not allowed anyway
    means = np.einsum("gij,gj->gi", matrices, degrees) / degrees
    largest = np.linalg.eigvalsh(degrees[:, None] * np.eye(graphs.shape[1]) - matrices)[:, -1]
    return np.where(are_connected(graphs), largest - bound(degrees, means).max(1), -np.inf)


def are_connected(graphs: Array) -> Array:
    reaches = graphs + np.eye(graphs.shape[1], dtype=np.float32)
    for _ in range((graphs.shape[1] - 2).bit_length()):  # each round doubles the length of the walks
        reaches = np.minimum(reaches @ reaches, 1)
    return np.asarray(reaches[:, 0].all(1))


def _matching_numbers(graphs: Array) -> Array:
    """Half the rank of a skew-symmetric matrix with a random weight for each edge (Lovasz, 1979).

    The arithmetic is modulo a prime. The result is never too high, and is too low about once in 10^8 graphs.
    """
    prime, order = 2**31 - 1, graphs.shape[1]
    weights, seed = np.zeros((order, order), np.int64), 1
    for tail in range(order):
        for head in range(tail):
            seed = (seed * seed + 48271) % prime
            weights[tail, head], weights[head, tail] = seed, prime - seed
    ranks = np.zeros(len(graphs), np.int64)
    for index, graph in enumerate(graphs):
        rows = weights * graph
        for own in range(order):  # a row that is not yet 0 clears its first column from the later rows
            first = (rows[own] != 0).argmax()
            pivot = rows[own, first]
            if pivot:
                ranks[index] += 1
                for later in range(own + 1, order):
                    factor = prime - rows[later, first]
                    for column in range(order if factor < prime else 0):
                        rows[later, column] = (pivot * rows[later, column] + factor * rows[own, column]) % prime
    return ranks // 2


matching_numbers = numba.njit(_matching_numbers, nogil=True)  # without the GIL, threads can share the work
