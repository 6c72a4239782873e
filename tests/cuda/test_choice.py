"""Which back end a GPU gets. The questions that only a card can answer are answered here."""

import warnings

import gymnasium
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from fastcem import Config, InputError, register, uniform
from fastcem.backends import choice as backends
from fastcem.backends.choice import choose_backend
from fastcem.cli import main
from fastcem.envs.lookup import find_task
from fastcem.system import devices
from tests.standin import StandIn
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


# As torch words them.
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver."
NO_CODE = "CUDA error: no kernel image is available for execution on the device\nFor debugging consider passing"


@pytest.mark.parametrize(
    ("fault", "reason", "mend"),
    [
        (RuntimeError(OLD_DRIVER), "too old (found version 11040)", "Update the driver"),
        (torch.AcceleratorError(NO_CODE), "no kernel image", "Install a build of torch"),
        (RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"), "busy", "nvidia-smi"),
    ],
)
@pytest.mark.parametrize("backend", ["auto", "torch", "gymnasium"])
def test_a_card_that_torch_cannot_use_is_refused_and_auto_takes_the_cpu(fault, reason, mend, backend, capsys):
    with StandIn("cuda") as gpu:
        gpu.fault = fault
        assert main(["train", "--device", "cuda", "--backend", backend]) == 2
        plan = plan_for(device="auto", backend=backend, threads=1)
    assert plan.backend.device.type == "cpu"
    for message in (capsys.readouterr().err, plan.notes[0]):
        assert reason in message and mend in message and "debugging" not in message


def test_the_builds_that_torch_names_for_a_card_are_passed_on(monkeypatch):
    def launch(*_, **__):
        warnings.warn("For CUDA 12.6 use pip install torch", stacklevel=1)
        raise torch.AcceleratorError(NO_CODE)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", launch)
    with pytest.raises(InputError, match=r"For CUDA 12\.6 use"):
        devices.find_device("cuda")


@pytest.mark.parametrize(("multiprocessors", "fused", "plain"), [(40, 16384, 2048), (132, 65536, 8192)])  # T4, H100
def test_the_default_batch_fills_the_card_that_is_there(multiprocessors, fused, plain):
    with StandIn("cuda") as gpu:
        gpu.multiprocessors = multiprocessors
        assert plan_for(device="auto").method.episodes == fused
        assert plan_for(device="cuda", backend="torch").method.episodes == plain
        assert plan_for(device="cuda", backend="torch", env_id="Taxi-v4").method.episodes == 8192  # as on a CPU
        assert plan_for(device="cuda", episodes=7).method.episodes == 7
        assert plan_for(device="cuda", preset="tutorial").method.episodes == 16


@pytest.mark.parametrize(
    ("columns", "reward", "cause"),
    [(300, lambda x: x, "too long to compile"), (1, lambda x: x * 16807 % (2**31 - 1), "2,147,483,647")],
)
def test_dynamics_that_do_not_suit_the_kernels_take_torch(columns, reward, cause):
    gymnasium.registry.pop("Unfit-v0", None)
    register(
        "Unfit-v0",
        reset=lambda stream: (uniform(stream, 0),),
        observe=lambda state: state * columns,
        step=lambda state, action, stream: (state, reward(state[0]), True),
        observation_space=Box(0, 1, (columns,)),
        action_space=Discrete(2),
        max_episode_steps=1,
    )
    with StandIn("cuda"):
        plan = plan_for(env_id="Unfit-v0", device="cuda")
        assert plan.backend.name == "torch" and cause in plan.notes[0]
        with pytest.raises(InputError, match=cause):
            plan_for(env_id="Unfit-v0", device="cuda", backend="fused")
