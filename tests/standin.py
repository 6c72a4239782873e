"""A stand-in for a GPU: tensors with real values that claim to be on `cuda` or `mps`, and keep that device's rules.

    with StandIn("cuda") as gpu:
        train(device="cuda")
    gpu.waits, gpu.host_indices

It refuses to mix devices, to give NumPy a device's tensor, and on `mps` to hold float64. New memory holds NaN or -1.
Triton's kernels run in its interpreter. It tells nothing of speed or of races.
"""

import time
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fastcem.backends import choice as backends

# These give the host a value, or a tensor whose size depends on values.
WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "equal"}
WAITING |= {"nonzero", "bincount", "repeat_interleave", "unique", "masked_select"}
# These take tensors of any devices.
MIXING = {"copy_", "view_as", "expand_as", "_has_compatible_shallow_copy_type"}


class OnDevice(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


def on_device(value):
    return isinstance(value, OnDevice)


def on_host(value):
    """Beside a device's tensors, torch takes a host's tensor with no axes for a plain number."""
    return isinstance(value, Tensor | np.ndarray) and not on_device(value) and value.ndim > 0


class Event:
    def __init__(self, enable_timing):
        self.time = None

    def record(self, stream):
        self.time = time.perf_counter()

    def synchronize(self):
        assert self.time is not None

    def elapsed_time(self, later):
        return 1000 * (later.time - self.time)


class StandIn(TorchFunctionMode):
    def __init__(self, name):
        super().__init__()
        self.name, self.multiprocessors = name, 40
        self.fault = None  # an error that every use of the device raises
        self.waits = 0  # of the host for the device
        self.host_indices = 0  # into the device's tensors, each of which costs a copy and a wait
        self.launches = 0  # of Triton's kernels

    def __enter__(self):
        with ExitStack() as patches:  # which are undone if the test is skipped
            patch = patches.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(torch.backends.mps, "is_available", lambda: self.name == "mps")
            patch.setattr(torch.cuda, "device_count", lambda: int(self.name == "cuda"))
            if self.name == "cuda":
                self._run_kernels_in_interpreter(patch)
                self._answer_for_cuda(patch)
            self._patches = patches.pop_all()
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._patches.close()

    def _answer_for_cuda(self, patch):
        answers = {
            "mem_get_info": (15 * 10**9, 16 * 10**9),
            "memory_allocated": 0,
            "memory_reserved": 0,
            "max_memory_allocated": 0,
            "reset_peak_memory_stats": None,
            "current_stream": None,
            "device_of": nullcontext(),
        }
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda device, answer=answer: answer)
        patch.setattr(torch.cuda, "Event", Event)
        patch.setattr(torch.cuda, "synchronize", lambda device: self._wait())
        patch.setattr(
            torch.cuda, "get_device_properties", lambda _: SimpleNamespace(multi_processor_count=self.multiprocessors)
        )
        profile = torch.profiler.profile
        patch.setattr(torch.profiler, "profile", lambda activities: profile(activities=activities[:1]))

    def _run_kernels_in_interpreter(self, patch):
        interpreter = pytest.importorskip("triton.runtime.interpreter")
        if torch.cuda.is_available():
            pytest.skip("Triton's interpreter is off beside a real card")
        run = interpreter.GridExecutor.__call__

        def launch(executor, *arguments, **options):
            for tensor in filter(torch.is_tensor, tree_leaves((arguments, options))):
                assert on_device(tensor) and tensor.is_contiguous(), "a kernel got a tensor that it cannot address"
            self.launches += 1
            with torch._C.DisableTorchFunction():
                run(executor, *arguments, **options)

        patch.setattr(interpreter.GridExecutor, "__call__", launch)
        patch.setattr(backends, "why_no_kernels", lambda device: None)

    def _wait(self):
        self.waits += 1

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), function.__name__
        mine = bool(arguments) and on_device(arguments[0])
        if name == "__get__":
            name = function.__self__.__name__
        if name == "device" and (mine or not torch.is_tensor(arguments[0])):
            return torch.device(self.name, 0) if mine else function(*arguments, **options)
        if mine and name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{self.name}"
        if mine and name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {self.name}:0 device type tensor to numpy")
        if name in ("to", "cpu"):
            return self._move(*arguments, **options) if name == "to" else self._move(arguments[0], "cpu")

        if name in ("__getitem__", "__setitem__"):
            self._check_indices(*arguments)
            lands = mine
        elif name in MIXING:
            self.waits += name == "copy_" and mine != on_device(arguments[1])
            lands = mine
        else:
            inputs = tree_leaves((arguments, options))
            lands = any(map(on_device, inputs))
            if lands and any(map(on_host, inputs)):
                raise RuntimeError(f"{name}: expected all tensors to be on the same device")
            self.waits += lands and name in WAITING
        if options.get("device") is not None:
            lands, options["device"] = torch.device(options["device"]).type == self.name, "cpu"
            self.waits += lands and name in ("tensor", "as_tensor")

        result = function(*arguments, **options)
        if lands and name in ("empty", "new_empty", "empty_like"):
            result.untyped_storage().fill_(255)
        for tensor in filter(torch.is_tensor, result if isinstance(result, tuple | list) else [result]):
            if lands:
                self._place(tensor)
        return result

    def _move(self, tensor, *arguments, copy=False, **options):
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments, **options)
        lands = on_device(tensor) if device is None else device.type == self.name
        if arguments and torch.is_tensor(arguments[0]):
            lands = on_device(arguments[0])
        crosses = lands != on_device(tensor)
        self.waits += crosses and not (lands and non_blocking)
        result = tensor.to(dtype or tensor.dtype, copy=copy or crosses)
        return self._place(result) if lands else result

    def _check_indices(self, tensor, key, value=None):
        indices = tree_leaves(key)
        if not on_device(tensor):
            if any(on_device(index) and index.ndim for index in indices):
                raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
            self.waits += on_device(value)
            return
        lists = [part for part in (key if isinstance(key, tuple) else [key]) if isinstance(part, list)]
        self.host_indices += sum(map(on_host, indices)) + len(lists)
        self.waits += on_host(value) + any(on_device(index) and index.dtype == torch.bool for index in indices)
        if on_host(value) and any(map(on_device, indices)):
            raise RuntimeError("index_put: expected all tensors to be on the same device")

    def _place(self, tensor):
        if self.fault:
            raise self.fault
        if self.name == "mps" and tensor.dtype == torch.float64:
            raise TypeError("the MPS framework doesn't support float64")
        if type(tensor) is Tensor:
            tensor.__class__ = OnDevice
        return tensor
