"""The best distinct objects ever scored, which are a search's answer."""

import io
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastcem.backends.cpu.layers import Array
from fastcem.errors import InputError
from fastcem.runs.folder import BEST, PICTURE, TOP, TOP_GRAPH6
from fastcem.searches.drawing import as_graph6, as_png
from fastcem.searches.spaces import Graphs
from fastcem.system.files import write_whole

_COUNT = 10
_PAGE = 4096  # bytes


class Finds(NamedTuple):
    space: Any
    objects: Array  # the best first, and of equals the earliest
    scores: Array

    @classmethod
    def none(cls, space: Any) -> "Finds":
        return cls(space, np.zeros((0, *space.shape), space.dtype), np.zeros(0))

    @property
    def best_score(self) -> float:
        return float(self.scores[0]) if len(self.scores) else -math.inf

    def including(self, objects: Array, scores: Array) -> "Finds":
        """The very same finds, if none of these belongs among them."""
        better = np.flatnonzero(scores > (self.scores[-1] if len(self.scores) == _COUNT else -math.inf))
        if not len(better):
            return self
        better = better[(-scores[better]).argsort(stable=True)[: 2 * _COUNT]]
        better = better[self.lacks(objects[better])]
        joined = np.concatenate([self.scores, scores[better]])
        order = (-joined).argsort(stable=True)[:_COUNT]
        return Finds(self.space, np.concatenate([self.objects, objects[better]])[order], joined[order])

    def lacks(self, objects: Array) -> Array:
        own = {each.tobytes() for each in self.objects}
        return np.array([each.tobytes() not in own for each in objects], bool)

    @property
    def has_graph6(self) -> bool:
        return isinstance(self.space, Graphs) and self.space.colors == 2

    def best_as_text(self) -> str:
        if self.has_graph6:
            return as_graph6(self.objects[:1], self.space.directed)
        return str(self.objects[0].tolist()).replace(" ", "")

    def write(self, folder: Path) -> None:
        for name, array in (TOP, self.objects), (BEST, self.objects[0]):
            np.save(file := io.BytesIO(), array)
            _update(folder / name, file.getvalue())
        if self.has_graph6:
            _update(folder / TOP_GRAPH6, f"{as_graph6(self.objects, self.space.directed)}\n".encode())

    def draw(self, folder: Path) -> None:
        if isinstance(self.space, Graphs):
            write_whole(folder / PICTURE, as_png(self.objects[0], self.space))

    def unsaved_in(self, folder: Path) -> Array:
        """Objects that a killed search found after the checkpoint that held these finds."""
        try:
            objects = np.load(folder / TOP) if (folder / TOP).exists() else self.objects
            if objects.dtype != self.objects.dtype or not all(map(self.space.contains, objects)):
                raise ValueError("they are not of this space")
        except (OSError, ValueError, TypeError, EOFError) as error:
            raise InputError(f"{str(folder / TOP)!r} is damaged. Move it away to resume without it.") from error
        return objects[self.lacks(objects)]


def _update(path: Path, contents: bytes) -> None:
    """Replacing a file can wait for the disk as long as a batch takes. Within a page, one write is as safe."""
    if len(contents) <= _PAGE and path.is_file() and path.lstat().st_size == len(contents):
        with path.open("r+b", buffering=0) as file:
            file.write(contents)
    else:
        write_whole(path, contents)
