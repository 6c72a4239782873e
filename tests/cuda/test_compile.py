"""The compiler catches faults that the interpreter passes."""

import re

import pytest

from tests.support import ROOT, python


@pytest.mark.parametrize(
    ("capability", "cases"),
    [
        (90, "CartPole-v1=128 Acrobot-v1=128 Pendulum-v1=32x32 Taxi-v4=128"),
        (80, "CartPole-v1=128 Drone-v0=256x256 Taxi-v4=128"),
        (75, "CartPole-v1=128 CartPole-v1=64x64"),
    ],
)
def test_each_kernel_compiles_once_and_spills_no_register(capability, cases):
    process = python("-m", "tests.cuda.compile", capability, *cases.split(), TRITON_INTERPRET="0", PYTHONPATH=str(ROOT))
    assert process.returncode == 0, process.stderr
    expected = [name for case in cases.split() for name in ["play", "sum_gradients"][: 1 if "Taxi" in case else 2]]
    assert re.findall(r"(\w+): \d+ bytes of shared", process.stdout) == expected
    assert set(re.findall(r"(\d+) bytes spill", process.stdout)) == {"0"}
