"""The `fastcem` command."""

import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from fastcem import commands
from fastcem.cli.parsing import parse
from fastcem.cli.process import INTERRUPTED, loading
from fastcem.config import Config
from fastcem.errors import InputError, TrainingError
from fastcem.system.console import say

# What each command needs. A function would import it too, but not under `loading`.
_MODULES = {
    "train": "trainer",
    "evaluate": "tools.evaluate",
    "video": "tools.video",
    "plot": "sweeps.plot",
    "export": "tools.export",
    "sweep": "sweeps.sweep",
    "search": "searches.run",
    "bench": "tools.bench",
    "list_envs": "tools.envs",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    try:
        _run(*parse(arguments))
    except (InputError, TrainingError, OSError, MemoryError) as error:
        say(f"fastcem: {error}", sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        _drop_unread_output()
    return 0


def _run(command: str, options: dict[str, Any]) -> None:
    as_json = options.pop("json", False)
    with loading():
        module = import_module(f"fastcem.{_MODULES[command]}")
        trainer = module.Trainer(Config(**options)) if command == "train" else None
    if trainer:
        trainer.run()
        return
    result = getattr(commands, command)(**options)
    if as_json:
        print(json.dumps(vars(result)))
    elif command not in ("sweep", "bench", "search"):  # which report as they go
        say(f"Wrote {result}" if isinstance(result, Path) else str(result))


def _drop_unread_output() -> None:
    """If the reader of a pipe has gone, Python's own flush at exit would fail and change the status."""
    try:
        print(end="", flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
