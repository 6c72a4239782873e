"""The time that a trainer has spent training."""

import time


class Stopwatch:
    """Adds up the time inside its `with` blocks."""

    def __init__(self) -> None:
        self._earlier = 0.0
        self._started: float | None = None

    def __enter__(self) -> None:
        self._started = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._earlier, self._started = self.seconds, None

    @property
    def seconds(self) -> float:
        return self._earlier + (0 if self._started is None else time.perf_counter() - self._started)
