"""On a CPU, torch takes five times as long as NumPy to start an operation, and a small iteration is little else."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., tuple[Any, ...]])


def through_numpy_on_cpu(function: Function) -> Function:
    """For a function from tensors to a tuple of them, whose code suits arrays as well. Nothing is copied."""
    quiet = np.errstate(all="ignore")(function)  # as torch is: the trainer checks for values that are not finite

    @wraps(function)
    def either(*tensors: Tensor, **options: Any) -> tuple[Tensor, ...]:
        if not tensors[0].is_cpu:
            return function(*tensors, **options)
        return tuple(map(torch.from_numpy, quiet(*map(Tensor.numpy, tensors), **options)))

    return cast(Function, either)
