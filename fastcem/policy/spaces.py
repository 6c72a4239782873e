"""Gymnasium's spaces as tensors and plain data, for a checkpoint."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from fastcem.errors import InputError
from fastcem.policy.features import Words


def space_to_data(space: Space[Any]) -> list[Any]:
    match space:
        case spaces.Box():
            bounds = torch.from_numpy(np.array([space.low, space.high], np.float64))
            return ["Box", bounds, str(space.dtype)]
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start)]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist(), str(space.dtype)]
        case spaces.MultiBinary():
            return ["MultiBinary", list(map(int, space.shape))]
        case spaces.Text():
            return ["Text", int(space.max_length), int(space.min_length), "".join(space.character_list)]
        case spaces.Dict():
            return ["Dict", [[_plain(key), space_to_data(part)] for key, part in space.spaces.items()]]
        case spaces.Tuple() | spaces.OneOf():
            return ["Tuple" if isinstance(space, spaces.Tuple) else "OneOf", list(map(space_to_data, space.spaces))]
    if Words.describes(space):
        return ["Words"]
    return ["Flattened", space_to_data(spaces.flatten_space(space))]  # a class of the user's own


def _plain(key: Any) -> str | int:
    """Of the built-in type itself, since a checkpoint can hold no subclass. It still finds the same entry."""
    if isinstance(key, str):
        return "".join(key)
    if isinstance(key, Integral):
        return int(key)
    raise InputError(f"The keys of a Dict space must be strings or integers to be saved, not {key!r}.")


def space_from_data(data: list[Any]) -> Space[Any]:
    match data:
        case ["Box", bounds, dtype]:
            low, high = bounds.numpy()
            if np.issubdtype(dtype, np.integer):  # float64 rounds the largest int64 up, past it
                high = np.minimum(high, np.nextafter(2.0**63, 0))
            return spaces.Box(np.asarray(low, dtype), np.asarray(high, dtype), dtype=np.dtype(dtype).type)
        case ["Discrete", count, start]:
            return spaces.Discrete(count, start=start)
        case ["MultiDiscrete", counts, starts, dtype]:
            return spaces.MultiDiscrete(counts, dtype, start=starts)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
        case ["Text", longest, shortest, characters]:
            return spaces.Text(longest, min_length=shortest, charset=characters)
        case ["Dict", parts]:
            return spaces.Dict([(key, space_from_data(part)) for key, part in parts])
        case ["Tuple", parts]:
            return spaces.Tuple(map(space_from_data, parts))
        case ["OneOf", parts]:
            return spaces.OneOf(map(space_from_data, parts))
        case ["Words"]:
            return Words()
        case ["Flattened", box]:
            return space_from_data(box)
    raise ValueError(f"{data[0]!r} is no kind of space")
