"""What the commands that write one file share."""

from importlib.util import find_spec
from pathlib import Path

from fastcem.errors import InputError


def output_path(given: Path | str | None, default: Path, *suffixes: str) -> Path:
    """The suffix keeps a slip of the hand from replacing a checkpoint or a log."""
    path = Path(given).expanduser() if given else default
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"--output must name a {' or '.join(suffixes)} file, not {str(path)!r}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror}. Choose another --output.") from error
    return path


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f"{purpose} needs the {extra} extra. Add it with: pip install {' '.join(modules)}")
