"""A vectorized, high-throughput trainer for the cross-entropy method in reinforcement learning."""

from importlib import import_module
from typing import TYPE_CHECKING

from fastcem.commands import bench, evaluate, export, list_envs, plot, search, sweep, video
from fastcem.config import Config
from fastcem.errors import InputError, TrainingError

if TYPE_CHECKING:
    from fastcem.envs.custom import register
    from fastcem.policy.policy import Policy
    from fastcem.runs.callback import Report
    from fastcem.runs.checkpoint import load_policy
    from fastcem.runs.summary import Summary
    from fastcem.searches.spaces import Graphs
    from fastcem.tracing.streams import integer, normal, uniform
    from fastcem.trainer import Trainer

__version__ = "0.2.0"
__all__ = [
    "Config",
    "Graphs",
    "InputError",
    "Policy",
    "Report",
    "Summary",
    "Trainer",
    "TrainingError",
    "bench",
    "evaluate",
    "export",
    "integer",
    "list_envs",
    "load_policy",
    "normal",
    "plot",
    "register",
    "search",
    "sweep",
    "uniform",
    "video",
]

# These need torch, which takes a second to import, so they load on first use.
_LAZY = {
    "Graphs": "fastcem.searches.spaces",
    "Policy": "fastcem.policy.policy",
    "Report": "fastcem.runs.callback",
    "Summary": "fastcem.runs.summary",
    "Trainer": "fastcem.trainer",
    "integer": "fastcem.tracing.streams",
    "load_policy": "fastcem.runs.checkpoint",
    "normal": "fastcem.tracing.streams",
    "register": "fastcem.envs.custom",
    "uniform": "fastcem.tracing.streams",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'fastcem' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
