"""How a search ended: what `fastcem.search` returns and, but for the objects, what `summary.json` holds."""

from dataclasses import dataclass, field
from pathlib import Path

from fastcem.backends.cpu.layers import Array
from fastcem.searches.settings import json_safe
from fastcem.system.files import as_json


@dataclass(frozen=True, eq=False)
class SearchResult:
    best: Array | None  # None if no object was allowed
    score: float  # of the best, when it was scored again
    reached: bool
    stop_reason: str  # target, exhausted, max_scored, max_seconds, noisy, interrupted or failed
    top: Array = field(repr=False)  # up to ten distinct objects, the best first
    top_scores: list[float] = field(repr=False)
    scored: int
    iterations: int
    seconds: float  # with logging and saving as it goes, without imports and compilation
    run_dir: Path

    def as_json(self) -> bytes:
        plain = {name: json_safe(value) for name, value in vars(self).items() if name not in ("best", "top", "run_dir")}
        return as_json(plain | {"top_scores": list(map(json_safe, self.top_scores))})
