"""Action masks: a 1 for each choice that is legal, with the parts of an action end to end."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

KEY = "action_mask"  # in an `info` or a Dict observation


def mask_in(holder: Any) -> Any:
    return holder.get(KEY) if isinstance(holder, Mapping) else None


def as_masks(given: Any, choices: tuple[int, ...], count: int) -> NDArray[np.bool_]:
    """[row, choice], from `count` masks or a batch of them. A mask may also be a tuple with an array for each part."""
    size = sum(choices)
    try:
        masks = np.asarray(given)
    except ValueError:  # parts of unlike sizes
        masks = np.array(_flat(given))
    if masks.dtype == object:  # as a vector environment gathers lists
        masks = np.array(_flat(masks))
    if masks.size != count * size or masks.dtype.kind not in "biuf":
        raise ValueError(f"an action mask must be {size} booleans, one for each choice, not {given!r:.200}")
    if masks.dtype.kind != "b" and ((masks != 0) & (masks != 1)).any():
        raise ValueError(f"an action mask must hold only 0 and 1, not {given!r:.200}")
    legal = masks.astype(bool, copy=False).reshape(count, size)
    if not np.logical_or.reduceat(legal, np.cumsum((0, *choices[:-1])), 1).all():
        raise ValueError("an action mask leaves no legal action. End the episode there, or allow a way to pass")
    return legal


def _flat(nested: Any) -> list[Any]:
    return (
        [leaf for item in nested for leaf in _flat(item)]
        if np.iterable(nested) and not isinstance(nested, str)
        else [nested]
    )
