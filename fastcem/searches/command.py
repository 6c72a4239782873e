"""`fastcem.search`. Its signature is the command's flags, and it imports torch when called."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import FlagConversionOff, Positional, Suppress, arg

from fastcem.config import Folder, IfGiven

if TYPE_CHECKING:
    from fastcem.searches.result import SearchResult

Sizes = Annotated[Sequence[int] | None, arg(metavar="INT [INT ...]", help_behavior_hint="")]


def search(
    score: Annotated[Positional[Any], arg(constructor=str, metavar="MODULE:FUNCTION")],
    space: Suppress[Any] = None,
    *,
    graph: IfGiven[int] = None,
    colors: IfGiven[int] = None,
    directed: bool = False,
    binary: Sizes = None,
    discrete: Sizes = None,
    target: IfGiven[float] = None,
    seed: IfGiven[int] = None,
    max_seconds: IfGiven[float] = None,
    max_scored: IfGiven[int] = None,
    batched: FlagConversionOff[IfGiven[bool]] = None,
    populations: IfGiven[int] = None,
    device: IfGiven[str] = None,
    threads: IfGiven[int] = None,
    run_dir: Folder = None,
    resume: Folder = None,
    quiet: bool = False,
) -> "SearchResult":
    """Search for the graph or the array with the highest score.

    Args:
        score: A function from a NumPy batch of objects to a number for each. Minus infinity means not allowed.
        space: A `fastcem.Graphs`, or Gymnasium's `MultiBinary` or `MultiDiscrete`, in place of the next five.
        graph: Search the graphs on this many vertices.
        colors: Values of an entry of the adjacency matrix. (default: 2, for no edge and an edge)
        directed: Let the matrix differ from its transpose.
        binary: Search the arrays of 0 and 1 with this shape.
        discrete: Search the vectors whose entries have this many values each, counting from 0.
        target: Stop at this score or above. (default: none)
        seed: Equal seeds give equal searches. (default: 0)
        max_seconds: Budget in seconds of searching.
        max_scored: Budget in objects. The batch that passes it is finished. (default: 1e7 if no budget is given)
        batched: If false, the score takes one object, and runs in a process on each core. (default: true)
        populations: How many search side by side, with 64 objects each in a batch. (default: 8)
        device: Where the networks run: cpu, cuda, cuda:N, mps or auto. (default: cpu)
        threads: Most threads or processes that call the score; a setting of speed. (default: one for each core)
        run_dir: Folder for the finds and the logs. (default: a new one under runs/)
        resume: Go on with the search in this folder, with its saved space and settings.
        quiet: Print nothing but errors and warnings.
    """
    from fastcem.searches.run import run_search
    from fastcem.searches.settings import SearchSettings
    from fastcem.searches.spaces import given_space

    given: dict[str, Any] = dict(target=target, seed=seed, max_seconds=max_seconds, max_scored=max_scored)
    given |= dict(batched=batched, populations=populations, device=device, threads=threads)
    given |= dict(run_dir=run_dir, resume=resume, quiet=quiet)
    space = given_space(space, graph, colors, directed, binary, discrete)
    return run_search(score, space, SearchSettings.checked(given))
