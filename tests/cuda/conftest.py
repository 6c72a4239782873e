"""These tests run the Triton kernels on a GPU if there is one, and otherwise in Triton's interpreter."""

import os
from dataclasses import replace

import pytest
import torch

from fastcem.backends import choice as backends
from fastcem.runs import plan
from tests.standin import StandIn

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # read when Triton is imported


@pytest.fixture(autouse=True)
def _needs_triton():
    pytest.importorskip("triton")


@pytest.fixture
def place_kernels(monkeypatch):
    """Makes `device="cuda"` build the Triton back end on another device. All else is the product's own code."""

    def place(device):
        def build(choice, *arguments):
            placed = choice.device if choice.device.type == "cpu" else torch.device(device)
            return backends.build_backend(replace(choice, device=placed), *arguments)

        monkeypatch.setattr(backends, "find_device", lambda name: (torch.device(name), None))
        monkeypatch.setattr(plan, "multiprocessors", lambda device: 132)
        monkeypatch.setattr(backends, "why_no_kernels", lambda device: None)
        monkeypatch.setattr(plan, "build_backend", build)

    return place


@pytest.fixture
def cuda(place_kernels):
    if not torch.cuda.is_available():
        place_kernels("cpu")
    return {"device": "cuda", "backend": "fused"}


@pytest.fixture(params=["cuda", "mps"])
def gpu(request):
    """The test runs on each stand-in device. Give it `device=gpu.name`."""
    with StandIn(request.param) as device:
        yield device
