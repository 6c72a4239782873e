"""Which runs a sweep has. They are numbered by combination, and then by seed."""

import itertools
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fastcem.checks import whole
from fastcem.config import SWEPT, Config, checked, flag
from fastcem.errors import InputError

DEFAULT_SEEDS = 16
_MOST_RUNS = 10**6


@dataclass(frozen=True)
class Design:
    config: Config
    seeds: int
    alternatives: dict[str, list[Any]]

    @classmethod
    def of(cls, config: Config, seeds: int | None, given: dict[str, Any]) -> "Design":
        alternatives = {}
        for name, values in given.items():
            if name not in SWEPT:
                raise InputError(f"A sweep cannot vary {name}. Give one value of a setting in its `Config`.")
            is_list = isinstance(values, Iterable) and not isinstance(values, str | dict)
            own = [checked(name, value) for value in (values if is_list else [values])]
            if not own:
                raise InputError(f"{flag(name)} needs a value.")
            alternatives[name] = [value for index, value in enumerate(own) if value not in own[:index]]
        config = replace(config, **{name: values[0] for name, values in alternatives.items() if len(values) == 1})
        varied = {name: values for name, values in alternatives.items() if len(values) > 1}
        design = cls(config, checked("seeds", DEFAULT_SEEDS if seeds is None else seeds, whole(1, _MOST_RUNS)), varied)
        if design.run_count > _MOST_RUNS:
            raise InputError(f"A sweep takes up to {_MOST_RUNS:,} runs, not {design.run_count:,}.")
        checked("seed", design.seed_of(design.seeds - 1))
        return design

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Design":
        try:
            return cls.of(Config(**data["settings"]), data["sweep"]["seeds"], data["sweep"]["alternatives"])
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError("The folder's config.json is not a sweep's.") from error

    def as_data(self) -> dict[str, Any]:
        data = {"sweep": {"seeds": self.seeds, "alternatives": self.alternatives}, "settings": self.config.saved}
        return dict(json.loads(json.dumps(data), parse_constant=lambda _: "inf"))  # JSON has no infinity

    @property
    def run_count(self) -> int:
        return self.seeds * math.prod(map(len, self.alternatives.values()))

    @cached_property
    def combinations(self) -> list[dict[str, Any]]:
        products = itertools.product(*self.alternatives.values())
        return [dict(zip(self.alternatives, values, strict=True)) for values in products]

    def config_of(self, combination: int) -> Config:
        return replace(self.config, **self.combinations[combination])

    def numbers_of(self, combination: int) -> range:
        return range(combination * self.seeds, (combination + 1) * self.seeds)

    def seed_of(self, number: int) -> int:
        return (self.config.seed or 0) + number % self.seeds

    def folder_of(self, sweep_folder: Path, number: int) -> Path:
        return sweep_folder / "runs" / f"{number:04d}"

    @staticmethod
    def label(combination: dict[str, Any]) -> str:
        return " ".join(f"{name}={as_text(value)}" for name, value in combination.items())


def as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "x".join(map(str, value))
    return json.dumps(value) if isinstance(value, dict) else "" if value is None else str(value)
