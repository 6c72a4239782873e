"""Creates a run's folder, and never takes one that already holds a run."""

import itertools
import json
import math
import re
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastcem.errors import InputError
from fastcem.plan import Plan

CONFIG = "config.json"
METRICS = "metrics.csv"
SUMMARY = "summary.json"
CHECKPOINT = "checkpoint.pt"
EVENTS_PREFIX = "events.out.tfevents"


def create_run_folder(plan: Plan) -> Path:
    given = plan.config.run_dir
    for folder in [Path(given)] if given else _default_folders(plan):
        try:
            folder = folder.expanduser()
            if _claim(folder, _settings(plan)):
                return folder
        except (OSError, RuntimeError) as error:  # expanduser raises the second for an unknown user
            cause = getattr(error, "strerror", error)
            raise InputError(
                f"Cannot write the run folder {str(folder)!r}: {cause}. Choose another --run-dir."
            ) from error
    raise InputError(f"{str(given)!r} already holds a run, or files named like one's. Choose another --run-dir.")


def write_whole(path: Path, contents: bytes) -> None:
    """Replace a file in one move, so that a failure leaves the old one as it was."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.write_bytes(contents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def as_json(data: dict[str, Any]) -> bytes:
    return (json.dumps(data, indent=2, allow_nan=False) + "\n").encode()


def _default_folders(plan: Plan) -> Iterator[Path]:
    env_name = re.sub(r"[^A-Za-z0-9.-]", "-", plan.task.env_id)
    name = f"{env_name}_{time.strftime('%Y%m%d-%H%M%S')}_seed{plan.config.seed}"
    yield Path("runs", name)
    yield from (Path("runs", f"{name}_{number}") for number in itertools.count(2))


def _claim(folder: Path, settings: dict[str, Any]) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in folder.iterdir()]
    if any(name in (METRICS, SUMMARY, CHECKPOINT) or name.startswith(EVENTS_PREFIX) for name in names):
        return False
    try:
        # Exclusive creation decides between processes that want the same folder.
        with (folder / CONFIG).open("xb") as file:
            file.write(as_json(settings))
    except FileExistsError:
        return False
    return True


def _settings(plan: Plan) -> dict[str, Any]:
    """The settings with their defaults filled in, so that they hold if a later release has others."""
    settings = asdict(plan.config)
    settings |= {name: value for name, value in asdict(plan.method).items() if name in settings}
    del settings["run_dir"], settings["quiet"]
    return settings | {
        "target_return": str(math.inf) if plan.target is None else plan.target,  # JSON has no infinity
        "max_iterations": plan.config.iteration_budget,
        "max_episode_steps": plan.task.time_limit,
    }
