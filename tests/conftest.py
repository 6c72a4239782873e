import pytest
import torch

import tests.probes  # noqa: F401 (registers them)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="fail if there is no GPU, in place of using the interpreter")


def pytest_configure(config):
    if config.getoption("--gpu") and not torch.cuda.is_available():
        raise pytest.UsageError("--gpu was given, but torch finds no CUDA GPU.")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["fused", "torch"])
def backend(request):
    return request.param
