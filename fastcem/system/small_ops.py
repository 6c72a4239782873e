"""On a CPU, torch takes five times as long as NumPy to start an operation, and a small iteration is little else.

So such steps are written to suit arrays and tensors alike, and on a CPU they are given arrays. Nothing is copied.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., tuple[Any, ...]])


def array_on_cpu(values: Any) -> Any:
    return values.numpy() if isinstance(values, Tensor) and values.is_cpu else values


def as_tensor(values: Any) -> Tensor:
    tensor: Tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    return tensor


def library_of(values: Any) -> Any:
    return np if isinstance(values, np.ndarray) else torch


def through_numpy_on_cpu(function: Function) -> Function:
    """For a function from tensors to a tuple of them."""
    quiet = np.errstate(all="ignore")(function)  # as torch is: the trainer checks for values that are not finite

    @wraps(function)
    def either(*tensors: Tensor, **options: Any) -> tuple[Tensor, ...]:
        if not tensors[0].is_cpu:
            return function(*tensors, **options)
        return tuple(map(torch.from_numpy, quiet(*map(array_on_cpu, tensors), **options)))

    return cast(Function, either)
