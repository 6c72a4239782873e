"""The functions that dynamics may call, beside arithmetic, comparisons, `&`, `|`, `~` and `abs`.

A value holds one number for each copy of the environment. These are the torch forms;
`kernels.cpu.maths` gives Numba the same functions for SIMD vectors.
"""

from typing import Any, TypeAlias

import torch

Values: TypeAlias = Any
State: TypeAlias = tuple[Values, ...]


def real_dtype(device: torch.device) -> torch.dtype:
    """Physics is float64, as in Gymnasium, except on Apple's GPUs, which lack it."""
    return torch.float32 if device.type == "mps" else torch.float64


def real(x: Values) -> Values:
    """Integers or booleans as floating-point numbers."""
    return x.to(real_dtype(x.device))


def sin(x: Values) -> Values:
    return torch.sin(x)


def cos(x: Values) -> Values:
    return torch.cos(x)


def where(condition: Values, if_true: Values, if_false: Values) -> Values:
    # Left to itself, torch would round a pair of plain numbers to float32.
    if not torch.is_tensor(if_true):
        if_true = torch.full_like(condition, if_true, dtype=real_dtype(condition.device))
    return torch.where(condition, if_true, if_false)
