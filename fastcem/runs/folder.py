"""A run's folder. One that already holds a run is never taken for another, and only one process writes in it."""

import itertools
import json
import math
import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

import fastcem
from fastcem.errors import InputError
from fastcem.network import Network
from fastcem.plan import Plan

CONFIG = "config.json"
PROVENANCE = "provenance.jsonl"
METRICS = "metrics.csv"
SUMMARY = "summary.json"
CHECKPOINT = "checkpoint.pt"
RESULTS = "results.csv"
LOCK = ".lock"
EVENTS_PREFIX = "events.out.tfevents"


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


def write_whole(path: Path, contents: bytes, *, durable: bool = False, patience: float = 5) -> None:
    """Replace a file in one move, so that a failure leaves the old one as it was. `durable` outlasts a power cut.

    Windows refuses while another program has the file open, so that is waited out for `patience` seconds.
    """
    partial = path.with_name(f"{path.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as file:
            file.write(contents)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            with suppress(PermissionError):
                partial.replace(path)
                return
            time.sleep(0.05)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def as_json(data: dict[str, Any]) -> bytes:
    return (json.dumps(data, indent=2, allow_nan=False) + "\n").encode()


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{str(path)!r} is missing or damaged. Give the folder of a run or a sweep.") from error


def record_provenance(folder: Path) -> None:
    """A line for each time that the run was started or resumed."""
    libraries = [sys.modules.get(name) for name in ("torch", "numpy", "numba", "triton", "gymnasium", "envpool")]
    versions = {library.__name__: str(library.__version__) for library in [fastcem, *libraries] if library}
    line = {"command": sys.orig_argv, "python": platform.python_version(), "platform": sys.platform, **versions}
    earlier = path.read_bytes() if (path := folder / PROVENANCE).exists() else b""
    write_whole(path, earlier + json.dumps(line).encode() + b"\n")


def settings_of(plan: Plan) -> dict[str, Any]:
    """The settings with their defaults filled in, so that they hold if a later release has others."""
    config, settings = plan.config, dict(vars(plan.config))
    settings |= {name: value for name, value in asdict(plan.method).items() if name in settings}
    for name in ("run_dir", "resume", "quiet", "profile"):
        del settings[name]
    return settings | {
        "env_id": None if plan.has_own_env else plan.task.name,
        "env_kwargs": config.options,
        "device": config.device or "cpu",
        "backend": config.backend or "auto",
        "preset": config.preset or "default",
        "seed": plan.seed,
        "hidden": list(plan.method.hidden) if isinstance(plan.agent.network, Network) else None,
        "target_return": str(math.inf) if plan.target is None else plan.target,  # JSON has no infinity
        "max_iterations": config.iteration_budget,
        "max_episode_steps": plan.task.stated_limit,
    }


def _default_folders(name: str, seed: int) -> Iterator[Path]:
    name = f"{re.sub(r'[^A-Za-z0-9.-]', '-', name)}_{time.strftime('%Y%m%d-%H%M%S')}_seed{seed}"
    yield Path("runs", name)
    yield from (Path("runs", f"{name}_{number}") for number in itertools.count(2))


def _claim(folder: Path, settings: dict[str, Any]) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in folder.iterdir()]
    if any(
        name in (METRICS, SUMMARY, CHECKPOINT, RESULTS, PROVENANCE) or name.startswith(EVENTS_PREFIX) for name in names
    ) or any(path.name.isdecimal() for path in folder.glob("runs/*")):  # a sweep's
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
