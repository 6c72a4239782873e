"""Graphs with a chosen automorphism. Extremal graphs tend to have one, and far fewer graphs do."""

import numpy as np

from fastcem.backends.cpu.layers import Array


def draw_permutation(vertices: int, random: np.random.Generator) -> Array:
    """Each vertex's image: cycles of one length, and on the rest, cycles whose lengths divide it."""
    order = int(2 * ((vertices + 1) / 2) ** random.random())  # 2 to all the vertices, and evenly in its logarithm
    cycles = vertices // order
    if random.random() < 0.5:  # leave few vertices over, as circulant graphs do
        order = vertices // cycles
    while cycles > 1 and random.random() < 0.6 / order:
        cycles -= 1
    lengths = [order] * cycles
    while left := vertices - sum(lengths):
        divisors = [length for length in range(1, min(order, left + 1)) if order % length == 0]
        lengths.append(divisors[int(random.random() * len(divisors))])
    images, ends = np.arange(1, vertices + 1), np.cumsum(lengths)
    images[ends - 1] -= lengths
    return images


def orbits_of(images: Array, directed: bool) -> tuple[Array, int]:
    """The slot of each cell, with one slot for each orbit of edges, and how many orbits there are.

    The permutation's order must be at most its length. The diagonal has the spare slot.
    """
    vertices = len(images)
    cells = np.arange(vertices**2).reshape(vertices, vertices)
    least = cells if directed else np.minimum(cells, cells.T)  # in each cell's orbit
    for _ in range(vertices.bit_length()):  # each round looks twice as far along it
        least, images = np.minimum(least, least[images][:, images]), images[images]
    is_first = least == cells
    np.fill_diagonal(is_first, False)
    slots = is_first.cumsum()[least] - 1
    np.fill_diagonal(slots, vertices * (vertices - 1) // (1 if directed else 2))
    return slots.ravel(), int(is_first.sum())
