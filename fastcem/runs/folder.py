"""A run's folder. One that already holds a run is never taken for another, and only one process writes in it."""

import itertools
import json
import platform
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

import fastcem
from fastcem.errors import InputError
from fastcem.system.files import as_json, read_json, write_whole

CONFIG = "config.json"
PROVENANCE = "provenance.jsonl"
METRICS = "metrics.csv"
SUMMARY = "summary.json"
CHECKPOINT = "checkpoint.pt"
RESULTS = "results.csv"
BEST = "best.npy"
TOP = "top.npy"
TOP_GRAPH6 = "top.g6"
PICTURE = "best.png"
LOCK = ".lock"
EVENTS_PREFIX = "events.out.tfevents"
_OF_A_RUN = (METRICS, SUMMARY, CHECKPOINT, RESULTS, PROVENANCE, BEST, TOP, TOP_GRAPH6, PICTURE)


def create_folder(given: Path | str | None, name: str, seed: int, settings: dict[str, Any]) -> Path:
    for folder in [Path(given)] if given else _default_folders(name, seed):
        try:
            folder = folder.expanduser()
            if _claim(folder, settings):
                return folder
        except (OSError, RuntimeError) as error:  # expanduser raises the second for an unknown user
            cause = getattr(error, "strerror", error)
            raise InputError(
                f"Cannot write the run folder {str(folder)!r}: {cause}. Choose another --run-dir."
            ) from error
    raise InputError(
        f"{str(given)!r} already holds a run, or files named like one's. Choose another --run-dir, or use --resume."
    )


def lock(folder: Path) -> BaseFileLock:
    """The system releases it if the process dies."""
    held = FileLock(folder / LOCK, thread_local=False)
    try:
        held.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is writing {str(folder)!r}. Wait for it, or stop it.") from None
    except OSError as error:
        raise InputError(f"Cannot write the run folder {str(folder)!r}: {error.strerror}.") from error
    return held


def holds_search(folder: Path) -> bool:
    with suppress(InputError):
        return "search" in read_json(folder / CONFIG)
    return False


def refuse_search(folder: Path) -> None:
    """For what needs a policy."""
    if holds_search(folder):
        raise InputError(
            f"{str(folder)!r} holds a search, which has no policy. Its answer is {BEST}, "
            "and `fastcem search MODULE:FUNCTION --resume` goes on with it."
        )


def record_provenance(folder: Path) -> None:
    """A line for each time that the run was started or resumed."""
    libraries = [sys.modules.get(name) for name in ("torch", "numpy", "numba", "triton", "gymnasium", "envpool")]
    versions = {library.__name__: str(library.__version__) for library in [fastcem, *libraries] if library}
    line = {"command": sys.orig_argv, "python": platform.python_version(), "platform": sys.platform, **versions}
    earlier = path.read_bytes() if (path := folder / PROVENANCE).exists() else b""
    write_whole(path, earlier + json.dumps(line).encode() + b"\n")


def _default_folders(name: str, seed: int) -> Iterator[Path]:
    name = f"{re.sub(r'[^A-Za-z0-9.-]', '-', name)}_{time.strftime('%Y%m%d-%H%M%S')}_seed{seed}"
    yield Path("runs", name)
    yield from (Path("runs", f"{name}_{number}") for number in itertools.count(2))


def _claim(folder: Path, settings: dict[str, Any]) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in folder.iterdir()]
    if any(name in _OF_A_RUN or name.startswith(EVENTS_PREFIX) for name in names):
        return False
    if any(path.name.isdecimal() for path in folder.glob("runs/*")):  # a sweep's
        return False
    if LOCK in names:  # a run began here, and unless it still runs, it ended before it had trained
        with suppress(InputError), ExitStack() as held:
            held.callback(lock(folder).release)
            (folder / CONFIG).unlink(missing_ok=True)
    try:
        # Exclusive creation decides between processes that want the same folder.
        with (folder / CONFIG).open("xb") as file:
            file.write(as_json(settings))
    except FileExistsError:
        return False
    return True
