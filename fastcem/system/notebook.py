"""Shows pictures in a notebook."""

import base64
import sys
from pathlib import Path
from typing import Any


def is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def show(bundle: dict[str, Any], place: Any = None) -> Any:
    """Show a bundle of MIME types, over an earlier one if its place is given. Returns the place."""
    if place:
        place.update(bundle, raw=True)
    return place or sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)


def shown(path: Path) -> Path:
    """Show a picture or a film, if this is a notebook."""
    if is_in_notebook() and (kind := _KINDS.get(path.suffix.lower())):
        source = f'src="data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"'
        show(
            {"text/html": f"<video controls loop {source}></video>" if kind.startswith("video") else f"<img {source}>"}
        )
    return path


_KINDS = {".gif": "image/gif", ".png": "image/png", ".svg": "image/svg+xml", ".mp4": "video/mp4"}
