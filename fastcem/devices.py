"""Finds the device that was asked for, and how much memory it has free."""

import psutil
import torch

from fastcem.errors import InputError


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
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


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return psutil.virtual_memory().available
