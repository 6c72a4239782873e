"""A vectorized, high-throughput trainer for the cross-entropy method in reinforcement learning."""

from importlib import import_module
from typing import TYPE_CHECKING

from fastcem.config import Config
from fastcem.errors import InputError, TrainingError

if TYPE_CHECKING:
    from fastcem.policy import Policy
    from fastcem.runs.checkpoint import load_policy
    from fastcem.runs.summary import Summary
    from fastcem.trainer import Trainer

__all__ = ["Config", "InputError", "Policy", "Summary", "Trainer", "TrainingError", "load_policy"]

# These need torch, which takes a second to import, so they load on first use.
_LAZY = {
    "Policy": "fastcem.policy",
    "Summary": "fastcem.runs.summary",
    "Trainer": "fastcem.trainer",
    "load_policy": "fastcem.runs.checkpoint",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'fastcem' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
