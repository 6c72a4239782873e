"""A checkpoint's bytes, for a run and a search alike: tensors and plain data only, so that loading runs no code."""

import io
import zipfile
from typing import Any

import torch


def packed(contents: dict[str, Any]) -> bytes:
    torch.save(contents, file := io.BytesIO())
    return file.getvalue()


def unpacked(saved: bytes) -> Any:
    """What it raises depends on where any damage is."""
    if zipfile.ZipFile(io.BytesIO(saved)).testzip():  # torch does not check the sums, and would load a damaged weight
        raise ValueError("a checksum is wrong")
    return torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
