"""The numbers in episodes' last `info`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from fastcem.policy.masks import KEY

Figures: TypeAlias = dict[str, list[float]]  # by name, a number from each episode that gave one

MOST_NAMES = 64
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def note_figures(info: Any, figures: Figures, prefix: str = "") -> None:
    for name, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, _NUMBERS) or (
            isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf"
        ):
            if name != KEY and math.isfinite(number := float(value.item() if type(value) is np.ndarray else value)):
                figures.setdefault(f"{prefix}{name}", []).append(number)
        else:
            note_figures(value, figures, f"{prefix}{name}/")


def info_of(infos: Mapping[str, Any], copy: int) -> dict[str, Any]:
    """One copy's, from a vector environment's. That marks with `_name` the copies that gave `name`."""

    def entries() -> Iterator[tuple[str, Any]]:
        for name, values in infos.items():
            if not str(name).startswith("_") and (f"_{name}" not in infos or infos[f"_{name}"][copy]):
                if isinstance(values, Mapping):
                    yield name, info_of(values, copy)
                elif np.ndim(values):
                    yield name, values[copy]

    return dict(entries())


def means_of(all_figures: Iterable[Figures]) -> dict[str, float]:
    """Exactly rounded, so that it does not matter who played which episode."""
    merged: Figures = {}
    for figures in all_figures:
        for name, numbers in figures.items():
            merged.setdefault(name, []).extend(numbers)
    return {name: math.fsum(merged[name]) / len(merged[name]) for name in sorted(merged)[:MOST_NAMES]}
