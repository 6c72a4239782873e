"""Which back end a GPU gets. The questions that only a card can answer are answered here."""

import pytest
import torch

from fastcem import Config, InputError, backends, devices
from fastcem.backends import choose_backend
from fastcem.envs.lookup import find_task
from tests.support import plan_for


@pytest.fixture
def named_devices_exist(monkeypatch):
    monkeypatch.setattr(backends, "find_device", lambda name: (torch.device("mps" if name == "auto" else name), None))


@pytest.mark.usefixtures("named_devices_exist")
def test_without_kernels_auto_says_why_it_takes_torch_and_fused_is_refused():
    choice = choose_backend(Config(device="mps"), find_task(Config()))
    assert (choice.name, choice.device.type) == ("torch", "mps") and "NVIDIA" in choice.note
    assert choose_backend(Config(device="auto", backend="fused"), find_task(Config())).device.type == "cpu"
    with pytest.raises(InputError, match=r"cannot run on mps.*Use --backend torch"):
        choose_backend(Config(device="mps", backend="fused"), find_task(Config()))


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton starts here")
def test_a_triton_that_cannot_start_is_an_obstacle():
    assert "fails to start" in devices.why_no_kernels(torch.device("cuda"))


def test_a_gpu_gets_a_large_batch_unless_one_is_given(place_kernels):
    place_kernels("meta")
    assert plan_for(device="cuda").method.episodes == 65536
    assert plan_for(device="cuda", episodes=7).method.episodes == 7
    assert plan_for(device="cuda", preset="tutorial").method.episodes == 16
