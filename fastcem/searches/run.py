"""Opens a search, new or saved, so that bad input fails before any work."""

import math
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import MultiDiscrete

from fastcem.errors import InputError, TrainingError
from fastcem.runs.folder import create_folder, holds_search, lock
from fastcem.searches.calls import ScoreFunction, find_score
from fastcem.searches.checkpoint import SearchCheckpoint
from fastcem.searches.display import SearchDisplay
from fastcem.searches.finds import Finds
from fastcem.searches.loop import Search
from fastcem.searches.result import SearchResult
from fastcem.searches.scorer import BatchScorer
from fastcem.searches.settings import SearchSettings
from fastcem.searches.spaces import Encoding, as_data
from fastcem.searches.state import SearchState
from fastcem.system.devices import find_device
from fastcem.system.free_memory import free_bytes
from fastcem.system.ranks import Ranks

# For each population, with the temporary arrays of an iteration.
_BYTES_A_VALUE, _BYTES_A_CELL = 500, 1000


def run_search(score: Any, space: Any, given: dict[str, Any]) -> SearchResult:
    """`given` holds the settings that are given."""
    function, ranks = find_score(score), Ranks.join()
    if ranks.rank:
        return _serve(function, given.get("threads"), ranks)
    try:
        result = _lead(function, score if isinstance(score, str) else _name_of(score), space, given, ranks)
    except (InputError, TrainingError) as error:
        with suppress(TrainingError):
            ranks.from_first(error)
        raise
    return ranks.from_first(result)


def _serve(function: Callable[..., Any], threads: int | None, ranks: Ranks) -> SearchResult:
    """The first rank sends the settings, the batches and the result, or at any point an error."""
    message: Any = ranks.from_first(None)
    if isinstance(message, SearchSettings):
        with closing(BatchScorer(ScoreFunction(function, message.batched), threads, ranks)) as scorer:
            message = scorer.serve()
    if not isinstance(message, SearchResult):
        raise message
    return message


def _lead(function: Callable[..., Any], name: str, space: Any, given: dict[str, Any], ranks: Ranks) -> SearchResult:
    device, note = find_device(given.get("device", "cpu"))
    with ExitStack() as cleanup:
        start = _saved(space, given, device, cleanup) if "resume" in given else _new(space, given, device)
        settings = ranks.from_first(start.settings)
        config = {"search": name, "space": as_data(start.finds.space), **settings.saved}
        if not (folder := settings.resume):
            folder = create_folder(settings.run_dir, name.rpartition(":")[2][:60], settings.seed, config)
            cleanup.callback(lock(folder).release)
        scorer = BatchScorer(ScoreFunction(function, settings.batched), settings.threads, ranks)
        display = SearchDisplay(settings, name)
        search = Search(start, folder, config, cleanup.enter_context(closing(scorer)), display)
        if note or device.type != "cpu":
            display.print(note or f"The networks run on {device}.")
        display.introduce(start.finds, scorer.threads, ranks.size, start.state.scored)
        return search.run()


def _new(space: Any, given: dict[str, Any], device: torch.device) -> SearchCheckpoint:
    if space is None:
        raise InputError("Say what to search: --graph, --binary or --discrete, or `space` from Python.")
    settings, cells = SearchSettings(**given), math.prod(map(float, space.shape))
    values = space.nvec.sum(dtype=float) if isinstance(space, MultiDiscrete) else cells * getattr(space, "colors", 2)
    each = _BYTES_A_VALUE * values + _BYTES_A_CELL * cells
    if (needed := settings.populations * each) > (free := free_bytes(torch.device("cpu"))):
        raise InputError(
            f"This search needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. "
            "Take a smaller space or fewer --populations."
        )
    state = SearchState.start(Encoding.of(space), settings.populations, settings.seed, device)
    return SearchCheckpoint(settings, state, np.zeros(0, np.int64), Finds.none(space), 0.0)


def _saved(space: Any, given: dict[str, Any], device: torch.device, cleanup: ExitStack) -> SearchCheckpoint:
    if given.get("run_dir", given["resume"]) != given["resume"]:
        raise InputError("--resume goes on in the search's own folder. Leave out --run-dir, or copy the folder first.")
    if holds_search(folder := Path(given["resume"]).expanduser()):
        cleanup.callback(lock(folder).release)
    start = SearchCheckpoint.load(folder, device)
    if space is not None and as_data(space) != as_data(start.finds.space):
        raise InputError(f"The space cannot change when a search resumes: it was {start.finds.space}. Leave it out.")
    return start._replace(settings=start.settings.resumed(given | {"resume": folder}))


def _name_of(function: Any) -> str:
    return f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', f'<{type(function).__name__}>')}"
