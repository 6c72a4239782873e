"""Files that are written whole or not at all."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastcem.errors import InputError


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
