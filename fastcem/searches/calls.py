"""Calls the user's score, and checks what it gives. Worker processes import this, so it needs no torch."""

import os
import reprlib
import sys
import threading
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcem.errors import InputError, TrainingError, describe

# Objects in a call of a batched score. Rounding can depend on a batch, so this never follows the number of cores.
_PART = 64


def find_score(score: Any) -> Callable[..., Any]:
    """The function itself, or the one named as module:function or file.py:function."""
    if callable(score):
        return score  # type: ignore[no-any-return]
    module, _, name = score.rpartition(":") if isinstance(score, str) else ("", "", "")
    if not module or not name:
        raise InputError(f"The score must be a function, or name one as module:function, not {score!r}.")
    path = Path(module).expanduser().absolute()
    folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path.cwd(), module)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        function = getattr(import_module(module), name, None)
    except Exception as error:
        raise InputError(f"Importing {module!r} for the score raised {describe(error)}") from error
    if not callable(function):
        raise InputError(f"{sys.modules[module]} has no function {name!r}.")
    return find_score(function)


class ScoreFunction(NamedTuple):
    function: Callable[..., Any]
    batched: bool

    @property
    def part(self) -> int:
        return _PART if self.batched else 1

    def fill(self, objects: NDArray[Any], scores: NDArray[np.float64]) -> None:
        """In place, so that an error or an interrupt leaves the scores so far."""
        for first in range(0, len(objects), self.part):
            scores[first : first + self.part] = self._call(objects[first : first + self.part])

    def _call(self, objects: NDArray[Any]) -> NDArray[Any]:
        given = objects.copy() if self.batched else objects[0].copy()  # the score may alter it
        try:
            answer = self.function(given)
        except Exception as error:
            raise TrainingError(f"The score raised {describe(error)}\n{self._describe(given)}") from error
        try:
            scores = np.asarray(answer.tolist() if hasattr(answer, "detach") else answer)  # a tensor may be on a GPU
            if scores.dtype.kind not in "biufO" or (scores.dtype.kind == "O" and None in scores):
                raise TypeError
            scores = scores.astype(np.float64)
        except (TypeError, ValueError, OverflowError):
            raise TrainingError(f"The score must return real numbers, not {reprlib.repr(answer)}.") from None
        if scores.shape != (len(objects),) and not (scores.shape == () and len(objects) == 1):
            wanted = f"shape ({len(objects)},)" if self.batched else "one number"
            raise TrainingError(f"The score must return {wanted}, not shape {scores.shape}. {self._describe(given)}")
        return scores

    def _describe(self, given: NDArray[Any]) -> str:
        kind, other = ("a batch", "one object") if self.batched else ("one object", "a batch")
        return (
            f"It was given {kind} of shape {given.shape} and type {given.dtype}. "
            f"If it takes {other}, use batched={not self.batched}, or --batched {str(not self.batched).lower()}."
        )


class WorkerScore:
    """What a `Worker` runs. Its jobs are arrays of objects."""

    def __init__(self, score: ScoreFunction) -> None:
        self._score = score
        threading.Thread(target=_leave_with, args=[os.getppid()], daemon=True).start()

    def play(self, job: NDArray[Any], check: Callable[[], None]) -> list[float]:
        self._score.fill(job, scores := np.empty(len(job)))
        return list(scores.tolist())

    def load_kernels(self) -> None:
        pass

    def close(self) -> None:
        pass


def _leave_with(parent: int) -> None:
    """If the search is killed, one call of the score could keep its worker for hours."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)
