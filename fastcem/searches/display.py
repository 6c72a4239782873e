"""What a search prints."""

import math
import sys

from fastcem.config import flag
from fastcem.runs.display import StatusLine, as_speed, count
from fastcem.runs.folder import BEST
from fastcem.searches.finds import Finds
from fastcem.searches.result import SearchResult
from fastcem.searches.settings import SearchSettings
from fastcem.system.console import as_command, say


class SearchDisplay:
    def __init__(self, settings: SearchSettings, name: str) -> None:
        self._settings, self._name = settings, name
        self._status: StatusLine | None = None

    def introduce(self, finds: Finds, threads: int, ranks: int, scored: int) -> None:
        settings = self._settings
        in_ranks = f" in each of {ranks} ranks" * (ranks > 1)
        space = " ".join(str(finds.space).split())
        self.print(f"Searching {space} for a high {self._name}, on up to {count(threads, 'core')}{in_ranks}.")
        ends = [f"at a score of {settings.target:g}"] * (settings.target < math.inf)
        ends += [f"after {settings.most_scored:,} objects"] * (settings.most_scored < math.inf)
        ends += [f"after {settings.max_seconds:g} s"] if settings.max_seconds else []
        self.print(
            f"{count(settings.populations, 'population')}, seed {settings.seed}. "
            f"It stops {', '.join(ends)} or at Ctrl-C, and saves its finds as it goes."
        )
        if scored:
            self.print(f"Going on after {count(scored, 'object')}.")
        self._status = None if settings.quiet else StatusLine()

    def announce_compilation(self) -> None:
        self.print("Compiling kernels for this CPU. It takes a few seconds, and later searches skip it.")

    def show(self, finds: Finds, scored: int, seconds: float) -> None:
        if self._status and scored and self._status.is_due(seconds):
            best = _shortened(finds.best_as_text(), 40) if len(finds.scores) else "none is allowed"
            speed = as_speed(scored / seconds)
            self._status.show(
                f"{seconds:6.1f} s {scored:>11,} scored {speed:>6}/s  best {finds.best_score:.6g}  {best}", seconds
            )

    def close(self) -> None:
        if self._status:
            self._status.close()

    def conclude(self, result: SearchResult, finds: Finds) -> None:
        settings, reason, folder = self._settings, result.stop_reason, result.run_dir.as_posix()
        work = f"{count(result.scored, 'object')} and {result.seconds:.3f} s"
        outcome = "Not reached" if settings.target < math.inf else "Finished"
        go_on: list[str] | None = [] if reason in ("interrupted", "failed") else None
        if reason == "target":
            self.print(f"Reached the target after {work}.")
        elif reason == "exhausted":
            self.print(f"{outcome}: the whole space was scored, in {work}.")
        elif reason == "noisy":
            say(
                f"Nothing is claimed: the best object scored {finds.best_score!r}, and then {result.score!r}. "
                "The score must depend on the object alone. If it is not safe in several threads, use --threads 1.",
                sys.stderr,
            )
        elif go_on is not None:
            self.print(f"{reason.capitalize()} after {work}.")
        else:
            self.print(f"{outcome}: {flag(reason)} was spent after {work}.")
            go_on = [f"{flag(reason)}={math.ceil(2 * (result.scored if reason == 'max_scored' else result.seconds))}"]
        if result.best is not None:
            checked = ", and did so again when checked" * (reason not in ("interrupted", "failed", "noisy"))
            self.print(f"The best scores {result.score:.10g}{checked}.")
            self.print(f"{'As graph6:' if finds.has_graph6 else 'It is:':<12}{_shortened(finds.best_as_text(), 1000)}")
            self.print(f"Load it:    numpy.load({f'{folder}/{BEST}'!r})")
        elif result.scored:
            self.print("No object was allowed. A penalty that says how far off an object is would guide the search.")
        if go_on is not None:
            command = as_command([sys.executable, "-m", "fastcem", "search", self._name, f"--resume={folder}", *go_on])
            is_importable = "<" not in self._name and not self._name.startswith("__main__:")
            self.print(f"Search on:  {command if is_importable else f'fastcem.search(score, resume={folder!r}, ...)'}")

    def print(self, line: str) -> None:
        if not self._settings.quiet:
            say(line)


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."
