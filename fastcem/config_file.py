"""`--config`: settings from a TOML file, or from a run's `config.json`."""

import json
import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from fastcem.errors import InputError


def read_settings(path: Path, names: Collection[str], *, may_import: bool) -> dict[str, Any]:
    path = path.expanduser()
    path = path / "config.json" if path.is_dir() else path
    is_json = path.suffix.lower() == ".json"
    try:
        given = dict((json if is_json else tomllib).loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"--config {str(path)!r} cannot be read: {error.strerror}.") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"--config {str(path)!r} is not {'JSON' if is_json else 'TOML'} in UTF-8: {error}.") from error
    if "sweep" in given and "settings" in given:
        raise InputError(f"--config {str(path)!r} is a whole sweep's. Give the config.json of one of its runs.")
    settings = {}
    for key, value in given.items():
        if (name := key.strip().lstrip("-").replace("-", "_")) not in names:
            nearest = get_close_matches(name.lower(), names, 1, 0)[0]
            hint = "Put its settings at the top level" if isinstance(value, dict) else f"Did you mean {nearest}?"
            raise InputError(f"--config {str(path)!r} has {key!r}, which is no setting. {hint}")
        if name in settings:
            raise InputError(f"--config {str(path)!r} gives {name} twice.")
        settings[name] = value
    # A run's file may be a stranger's.
    if is_json and ":" in str(env_id := settings.get("env_id")) and not may_import:
        raise InputError(f"The file's environment imports code. If you trust it, name it yourself: --env-id={env_id}")
    return settings
