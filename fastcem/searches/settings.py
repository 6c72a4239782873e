"""The settings of a search. `command.py` says what each means."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from fastcem import checks
from fastcem.config import checked, flag
from fastcem.errors import InputError

_DEFAULT_MAX_SCORED = 10**7
# The others are checked as `train` checks them.
_CHECKS = {
    "target": checks.real(lambda x: x > -math.inf, "a number, or inf to never stop"),
    "max_scored": checks.whole(1, 2**63 - 1),
    "batched": checks.truth,
    "populations": checks.whole(1, 4096),
}


class SearchSettings(NamedTuple):
    seed: int = 0
    populations: int = 8
    batched: bool = True
    target: float = math.inf
    max_seconds: float | None = None
    max_scored: int | None = None
    # The rest are not saved.
    device: str = "cpu"
    threads: int | None = None
    run_dir: Path | None = None
    resume: Path | None = None
    quiet: bool = False

    @staticmethod
    def checked(given: dict[str, Any]) -> dict[str, Any]:
        """Without those that are None."""
        return {name: checked(name, value, _CHECKS.get(name)) for name, value in given.items() if value is not None}

    @property
    def saved(self) -> dict[str, Any]:
        names = self._fields[: self._fields.index("device")]
        return {name: json_safe(getattr(self, name)) for name in names}

    @property
    def most_scored(self) -> float:
        return self.max_scored or (math.inf if self.max_seconds else _DEFAULT_MAX_SCORED)

    def resumed(self, given: dict[str, Any]) -> "SearchSettings":
        """Any budget that is given replaces both saved ones."""
        for name in ("seed", "populations"):
            if given.get(name, saved := getattr(self, name)) != saved:
                raise InputError(f"{flag(name)} cannot change when a search resumes: it was {saved}. Leave it out.")
        has_budget = "max_seconds" in given or "max_scored" in given
        return (self._replace(max_seconds=None, max_scored=None) if has_budget else self)._replace(**given)


def json_safe(value: Any) -> Any:
    """JSON has no infinity."""
    return str(value) if isinstance(value, float) and math.isinf(value) else value
