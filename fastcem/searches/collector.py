"""Makes a batch of objects that were never scored."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.jit import kernel
from fastcem.backends.cpu.layers import Array
from fastcem.searches.moves import NO_MOVE, below, chances_of_moves, make_move, scramble, subkey, uniform
from fastcem.searches.spaces import Encoding
from fastcem.searches.state import ELITES, EPISODES, SearchState
from fastcem.tracing import streams

REMEMBERED = 2**22  # objects, at 16 bytes each. After more, the memory is emptied.
_TRIES = 4  # moves that a duplicate may take to become new


class Candidates(NamedTuple):
    """A place is a kept elite or, after those, an episode."""

    symbols: Array  # [population, place, slot]
    returns: Array  # [population, place]: NaN until it is scored, and for a duplicate
    moves: Array  # [population, episode]: the last one made
    is_new: Array  # [population, episode]
    objects: Array  # the new ones
    enumerated: int


class _Spelling(NamedTuple):
    sizes: Array  # [slot]
    values: int  # the largest of those
    vertices: int
    members: int  # of a space so small that all are remembered, or 0
    cell_keys: Array  # [cell]: an object's hash is the sum of these, each times its symbol
    slot_keys: Array  # room for their sums by slot


class _Memory(NamedTuple):
    """Hashes are only appended, so those of an earlier state are the first so many."""

    hashes: Array
    table: Array  # by open addressing: 1 + an index into the hashes, or 0
    counts: Array  # of the hashes, and of the members enumerated


class SearchCollector:
    def __init__(self, encoding: Encoding, populations: int, hashes: Array) -> None:
        """It goes on from the hashes of the objects that have been scored."""
        self._encoding, sizes, cells = encoding, encoding.sizes, len(encoding.slots)
        self.members = encoding.members(REMEMBERED)
        keys = streams.scramble(np.arange(1, cells + 1)), np.zeros(len(sizes) + 1, np.int64)
        self._spelling = _Spelling(sizes, int(sizes.max()), encoding.vertices, self.members, *keys)
        self._cells: Array = np.zeros((populations * EPISODES, cells), encoding.symbol_type)
        self.hashes = np.zeros(REMEMBERED + len(self._cells), np.int64)
        self.hashes[: len(hashes)] = hashes
        self._memory = _Memory(self.hashes, np.zeros(0, np.int32), np.zeros(2, np.int64))

    def collect(self, state: SearchState, sampled: Array, key: int) -> Candidates:
        """`sampled` holds the [network, episode, slot] symbols of the populations that have a network."""
        own, memory, count = state.populations, self._memory_for(state.remembered), len(state.populations.length)
        symbols = np.zeros((count, ELITES + EPISODES, own.kept.shape[2]), own.kept.dtype)
        symbols[:, :ELITES], symbols[: len(sampled), ELITES:, :-1] = own.kept, sampled
        moves, is_new = np.empty((count, EPISODES), np.int64), np.empty((count, EPISODES), bool)
        kept, chances = (own.kept_scores > -np.inf).sum(1), chances_of_moves(self._encoding, own.tried, own.paid)
        memory.counts[1] = state.enumerated
        populations = own.slots, own.length, kept, chances, len(sampled)
        new = _fill(key, self._spelling, memory, state.remembered, *populations, symbols, moves, is_new, self._cells)
        returns, objects = np.full(symbols.shape[:2], np.nan), self._encoding.decode(self._cells[:new])
        return Candidates(symbols, returns, moves, is_new, objects, int(memory.counts[1]))

    def _memory_for(self, remembered: int) -> _Memory:
        """The table begins small, to stay in the cache. The kernel enters the hashes that a new one lacks."""
        size = 2 ** int(1.5 * (remembered + len(self._cells))).bit_length()
        if len(self._memory.table) != size or self._memory.counts[0] != remembered:
            self._memory = _Memory(self.hashes, np.zeros(size, np.int32), np.zeros(2, np.int64))
        return self._memory


@helper
def _remember(memory: _Memory, code: int) -> bool:
    """Whether the hash is new."""
    mask = len(memory.table) - 1
    place = code & mask
    while memory.table[place]:
        if memory.hashes[memory.table[place] - 1] == code:
            return False
        place = (place + 1) & mask
    memory.hashes[memory.counts[0]] = code
    memory.counts[0] += 1
    memory.table[place] = memory.counts[0]
    return True


@helper
def _hash_of(symbols: Array, length: int, slot_keys: Array) -> int:
    total = 0
    for slot in range(length):
        total += slot_keys[slot] * symbols[slot]
    return int(scramble(total))


@helper
def _scatter(key: int, symbols: Array, length: int, spelling: _Spelling) -> None:
    """Random symbols at a random density, on a ground of one value: often only sparse objects are allowed."""
    density, ground = uniform(key, -1), below(key, -2, spelling.values)
    for slot in range(length):
        size, is_random = spelling.sizes[slot], uniform(key, 2 * slot) < density
        symbols[slot] = below(key, 2 * slot + 1, size) if is_random else min(ground, size - 1)


@helper
def _spell(number: int, symbols: Array, sizes: Array) -> None:
    for slot in range(len(sizes)):
        number, symbols[slot] = number // sizes[slot], number % sizes[slot]


def fill(
    key: int,
    spelling: _Spelling,
    memory: _Memory,
    remembered: int,
    all_slots: Array,
    lengths: Array,
    kept_counts: Array,
    chances: Array,
    networks: int,
    symbols: Array,
    moves: Array,
    is_new: Array,
    cells: Array,
) -> int:
    """Finish each episode's symbols, put the new objects first in `cells`, and return how many there are."""
    for index in range(memory.counts[0], remembered):
        _remember(memory, memory.hashes[index])
    count, slot_keys = 0, spelling.slot_keys
    for population in range(len(symbols)):
        slots, length, kept = all_slots[population], lengths[population], kept_counts[population]
        for slot in range(length):
            slot_keys[slot] = 0
        for cell in range(len(slots)):  # so an object has one hash under every symmetry
            slot_keys[slots[cell]] += spelling.cell_keys[cell]
        for episode in range(EPISODES):
            row, own_key = symbols[population, ELITES + episode], subkey(key, population * EPISODES + episode)
            move, tries = NO_MOVE, 0
            if not kept:
                _scatter(subkey(own_key, -1), row, length, spelling)
            elif population >= networks:  # the better an elite, the more often it is moved
                parent = symbols[population, ELITES - 1 - int(uniform(own_key, -1) ** 2 * kept)]
                for slot in range(length):
                    row[slot] = parent[slot]
            while True:
                new = _remember(memory, _hash_of(row, length, slot_keys))
                if new:
                    break
                if tries < _TRIES:
                    move_key, tries = subkey(own_key, tries), tries + 1
                    move = make_move(
                        move_key, chances[population], row, length, spelling.sizes, slots, spelling.vertices
                    )
                elif population < networks and memory.counts[1] < spelling.members:  # chance is slow to find the last
                    _spell(memory.counts[1], row, spelling.sizes)
                    memory.counts[1] += 1
                else:
                    break
            moves[population, episode], is_new[population, episode] = move, new
            if new:
                for cell in range(len(slots)):
                    cells[count, cell] = row[slots[cell]]
                count += 1
    return count


_SOURCES = [
    *(Path(__file__).with_name(f"{name}.py") for name in ("collector", "moves", "state")),
    Path(streams.__file__),
]
_fill = kernel(fill, [path.read_bytes() for path in _SOURCES])
