"""How observations become rows of float32: laid out as by Gymnasium's `flatten`, or for a Discrete one, its index.

`flatten` itself casts to the space's type and checks no range, so it would cut fractions and wrap a -1.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, reduce
from itertools import pairwise
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from fastcem.errors import InputError

_MOST_STATES = 2**24  # that float32 can number
_WORD_COLUMNS = 64


class Words(Space[str]):
    """Stands for MiniGrid's space of missions, which holds code and so cannot be saved."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Words)

    def __repr__(self) -> str:
        return "Words()"

    @staticmethod
    def describes(space: Space[Any]) -> bool:
        return isinstance(space, Words) or hasattr(space, "mission_func")


class Part(NamedTuple):
    """A space that is no Dict or Tuple, within an observation."""

    keys: tuple[Any, ...]  # that lead to it
    space: Space[Any]
    columns: slice
    encode: Callable[[Any], Any]

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.keys)


@dataclass(frozen=True)
class Features:
    space: Space[Any]

    def __post_init__(self) -> None:
        try:
            usable = self.inputs > 0 and (not self.indexed or self.inputs <= _MOST_STATES)
        except (ValueError, NotImplementedError):
            usable = False
        if not usable:
            raise InputError(
                f"The observation space {self.space} cannot be flattened to a network's inputs. Wrap the "
                "environment in gymnasium.wrappers.TransformObservation to give it a Box one."
            )

    @cached_property
    def indexed(self) -> bool:
        return isinstance(self.space, spaces.Discrete)

    @cached_property
    def inputs(self) -> int:
        """Of the network. An index stands for a one-hot row."""
        return sum(_width(space) for _, space in leaves(self.space))

    @cached_property
    def columns(self) -> int:
        return 1 if self.indexed else self.inputs

    @cached_property
    def parts(self) -> list[Part]:
        if self.indexed:
            return [Part((), self.space, slice(0, 1), partial(_index, self.space))]
        parts, first = [], 0
        for keys, space in leaves(self.space):
            parts.append(Part(keys, space, slice(first, first := first + _width(space)), _encoder(space)))
        return parts

    def write(self, observation: Any, row: NDArray[np.float32]) -> None:
        """Raises a ValueError that names any part which does not fit its space."""
        for part in self.parts:
            value = observation
            try:
                for key in part.keys:
                    value = value[key]
                row[part.columns] = part.encode(value)
            except (ValueError, TypeError, LookupError) as error:
                raise ValueError(f"{part.name} does not fit {part.space}: it is {value!r:.200}") from error

    def of_one(self, observation: Any) -> NDArray[np.float32]:
        self.write(observation, row := np.empty(self.columns, np.float32))
        return row

    def of_batch(self, observations: Any, count: int, wanted: Iterable[int] | None = None) -> NDArray[Any]:
        """From a vector environment's form of `count` observations to [row, column]. Only wanted rows are sound."""
        if isinstance(self.space, spaces.Box | spaces.MultiBinary):
            return np.reshape(observations, (count, self.columns))
        if isinstance(self.space, spaces.Discrete):  # a state outside the space counts as not finite
            indices = np.reshape(observations, (count, 1)) - self.space.start
            return np.where((indices >= 0) & (indices < self.inputs) & (indices % 1 == 0), indices, np.nan)
        rows = np.zeros((count, self.columns), np.float32)
        with suppress(ValueError, TypeError, LookupError):  # the rows' own checks then say which part does not fit
            for part in self.parts:
                rows[:, part.columns] = _all_at_once(part.space, reduce(getitem, part.keys, observations), count)
            return rows
        for index in range(count) if wanted is None else wanted:
            self.write(item_of(self.space, observations, index), rows[index])
        return rows


def leaves(space: Space[Any], keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Space[Any]]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield keys, space
        return
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from leaves(part, (*keys, key))


def item_of(space: Space[Any], batch: Any, index: int) -> Any:
    """One member of a batch in a vector environment's form."""
    if isinstance(space, spaces.Dict):
        return {key: item_of(part, batch[key], index) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(item_of(part, own, index) for part, own in zip(space, batch, strict=True))
    return batch[index, ...] if isinstance(space, spaces.Box) and isinstance(batch, np.ndarray) else batch[index]


def _all_at_once(space: Space[Any], batch: Any, count: int) -> NDArray[Any]:
    """[row, column], of the usual kinds of part."""
    if (values := np.asarray(batch)).dtype.kind not in "biuf" or values.shape[:1] != (count,):
        raise ValueError
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return values.reshape(count, _width(space))
    if not isinstance(space, spaces.Discrete):
        raise TypeError
    one_hots: NDArray[Any] = values.reshape(count, 1) == int(space.start) + np.arange(_width(space))
    if np.count_nonzero(one_hots) != count:
        raise ValueError
    return one_hots


def _width(space: Space[Any]) -> int:
    return _WORD_COLUMNS if Words.describes(space) else int(spaces.flatdim(space))


def _encoder(space: Space[Any]) -> Callable[[Any], Any]:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return partial(_numbers, _width(space))
    if isinstance(space, spaces.Discrete):
        return partial(_one_hot, space)
    if isinstance(space, spaces.MultiDiscrete):
        counts = space.nvec.ravel().astype(np.int64)
        return partial(_one_hots, space.start.ravel().astype(np.int64), counts, counts.cumsum())
    return _word_counts if Words.describes(space) else partial(_flattened, space)


def _numbers(count: int, value: Any) -> NDArray[Any]:
    if (numbers := np.asarray(value).ravel()).size != count:  # NumPy would spread one number over the row
        raise ValueError
    return numbers


def _index(space: Any, value: Any) -> int:
    number = value if type(value) is int else np.asarray(value).item()
    if number % 1 or not 0 <= (index := int(number) - int(space.start)) < space.n:
        raise ValueError
    return index


def _one_hot(space: Any, value: Any) -> NDArray[Any]:
    row = np.zeros(space.n, np.float32)
    row[_index(space, value)] = 1
    return row


def _one_hots(starts: NDArray[Any], counts: NDArray[Any], ends: NDArray[Any], value: Any) -> NDArray[Any]:
    indices, row = _numbers(len(counts), value) - starts, np.zeros(ends[-1], np.float32)
    if not ((indices >= 0) & (indices < counts) & (indices % 1 == 0)).all():
        raise ValueError
    row[ends - counts + indices.astype(np.int64)] = 1
    return row


@lru_cache(4096)
def _word_counts(text: str) -> NDArray[Any]:
    """Words and pairs of neighbours, hashed to columns, since the vocabulary is not known."""
    words = str.split(text)
    hashes = [zlib.crc32(term.encode()) for term in [*words, *map(" ".join, pairwise(words))]]
    return np.bincount(np.array(hashes, np.int64) % _WORD_COLUMNS, minlength=_WORD_COLUMNS)


def _flattened(space: Space[Any], value: Any) -> Any:
    if isinstance(space, spaces.OneOf):  # whose `flatten` checks nothing
        Features(space.spaces[_index(spaces.Discrete(len(space)), value[0])]).of_one(value[1])
    return spaces.flatten(space, value)
