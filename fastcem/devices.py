"""Finds the device that was asked for, and asks it questions."""

import os
from importlib.util import find_spec
from typing import Any

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcem.errors import InputError

_OLDEST_CARD = (7, 5)  # the compute capability of a T4


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:  # under torchrun, a card for each process
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        if not torch.backends.cuda.is_built():
            cause = f"torch {torch.__version__} was built without CUDA. Install a CUDA build"
        elif count == 0:
            cause = "torch finds no CUDA GPU. Check the driver with nvidia-smi"
        else:
            cause = f"the last GPU is cuda:{count - 1}. Name one that exists"
        raise InputError(f"--device {name} cannot run: {cause}, or use --device cpu.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps cannot run: torch finds no Apple GPU. Use --device cpu.")
    return device


def why_no_kernels(device: torch.device) -> str | None:
    """What keeps the fused kernels from running on a device, if anything."""
    if device.type == "cpu":
        return None
    if device.type != "cuda" or torch.version.hip:
        return "its GPU kernels are for NVIDIA's cards"
    if not find_spec("triton"):
        return "Triton is not installed"
    from triton.runtime import driver

    try:
        driver.active.get_current_target()  # builds Triton's launcher, which takes a C compiler and Python's headers
    except Exception as error:
        return f"Triton, which needs a C compiler and Python's headers, fails to start ({error})"
    if (capability := torch.cuda.get_device_capability(device)) < _OLDEST_CARD:
        return "the card has compute capability {}.{}, below {}.{}".format(*capability, *_OLDEST_CARD)
    return None


def fetch(*figures: Tensor) -> NDArray[np.float64]:
    """[figure, run] on the host, from [run] tensors. On CUDA, the host waits for all of them at once."""
    if figures[0].is_cpu:
        return np.array([figure.numpy() for figure in figures], np.float64)
    if figures[0].is_mps:  # it has no float64, and float32 would round the counts
        return fetch(*(figure.cpu() for figure in figures))
    return torch.stack([figure.double() for figure in figures]).cpu().numpy()


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """CUDA has staged the array by the time that this returns, so only there need the host not wait."""
    return torch.from_numpy(array).to(device, non_blocking=device.type != "mps")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return psutil.virtual_memory().available
