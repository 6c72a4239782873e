"""Finds the device that was asked for, and asks it questions."""

import os
import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcem.errors import InputError
from fastcem.system.small_ops import array_on_cpu

_OLDEST_CARD = (7, 5)  # the compute capability of a T4


def find_device(name: str) -> tuple[torch.device, str | None]:
    """The device, and why `auto` passed over a card, if it did."""
    if name == "auto":
        if not torch.cuda.device_count():
            return torch.device("mps" if torch.backends.mps.is_available() else "cpu"), None
        if cause := _why_no_cuda(device := _own("cuda")):
            return torch.device("cpu"), f"--device auto takes the CPU, since {cause}."
        return device, None
    device = _own(name)
    if device.type == "cuda" and (cause := _why_no_cuda(device)):
        raise InputError(f"--device {device} cannot run: {cause}, or use --device cpu.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps cannot run: torch finds no Apple GPU. Use --device cpu.")
    return device, None


def _own(name: str) -> torch.device:
    """Under torchrun, `cuda` is a card for each process."""
    rank = os.environ.get("LOCAL_RANK")
    return torch.device(f"cuda:{rank}" if name == "cuda" and rank else name)


def _why_no_cuda(device: torch.device) -> str | None:
    """What keeps torch from computing on a card, and the mend."""
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        if not torch.backends.cuda.is_built():
            return f"torch {torch.__version__} was built without CUDA. Install a CUDA build"
        if count == 0:
            return "torch finds no CUDA GPU. Check the driver with nvidia-smi"
        return f"the last GPU is cuda:{count - 1}. Name one that exists"
    # The count does not start CUDA. Only a launch shows that the driver and the card suit this build of torch.
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            torch.ones(1, device=device).item()
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            reason = str(error).partition("\n")[0].rstrip(".")  # the rest is advice on debugging
            if "no kernel image" in reason:  # torch has warned of it, and named the builds that would do
                advice = "".join(f"\n{str(warning.message).strip()}" for warning in warned[:1])
                return f"torch has no code for this card ({reason}).{advice}\nInstall a build of torch that has"
            if "driver" in reason:
                return f"CUDA fails to start ({reason}). Update the driver or install a torch built for an older CUDA"
            return f"CUDA fails to start ({reason}). Check the card with nvidia-smi"
    return None


def multiprocessors(device: torch.device) -> int:
    """Of a GPU. torch does not count an Apple GPU's cores, so that is taken for a small card."""
    return int(torch.cuda.get_device_properties(device).multi_processor_count) if device.type == "cuda" else 32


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


def fetch(*figures: Any) -> NDArray[np.float64]:
    """[figure, run] on the host, from [run] tensors or, on a CPU, arrays. On CUDA, the host waits only once."""
    if isinstance(figures[0], np.ndarray) or figures[0].is_cpu:
        return np.array(list(map(array_on_cpu, figures)), np.float64)
    if figures[0].is_mps:  # it has no float64, and float32 would round the counts
        return fetch(*(figure.cpu() for figure in figures))
    return torch.stack([figure.double() for figure in figures]).cpu().numpy()


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """CUDA has staged the array by the time that this returns, so only there need the host not wait."""
    tensor, kind = torch.from_numpy(array), device.type
    return tensor if kind == "cpu" else tensor.to(device, non_blocking=kind != "mps")
