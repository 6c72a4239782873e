"""The compiler catches faults that the interpreter passes."""

import re

import pytest

from tests.support import ROOT, python


def compiled(capability, cases):
    process = python("-m", "tests.cuda.compile", capability, *cases.split(), TRITON_INTERPRET="0", PYTHONPATH=str(ROOT))
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize(
    ("capability", "cases"),
    [
        (90, "CartPole-v1=128 Acrobot-v1=128 Pendulum-v1=32x32 Taxi-v4=128"),
        (80, "CartPole-v1=128 Drone-v0=256x256 Taxi-v4=128"),
        (75, "CartPole-v1=128 CartPole-v1=64x64"),
    ],
)
def test_each_kernel_compiles_once_and_spills_no_register(capability, cases):
    report = compiled(capability, cases)
    expected = [name for case in cases.split() for name in ["play", "sum_gradients"][: 1 if "Taxi" in case else 2]]
    assert re.findall(r"(\w+): \d+ bytes of shared", report) == expected
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


def test_large_shapes_compile_quickly_and_dynamics_divide_exactly():
    deep = "x".join(map(str, [4096, *range(16, 56)]))
    report = compiled(75, f"Bandit-v0={deep} HugeTable-v0=128 HugeBox-v0=128 Drone-v0=128")
    seconds = [float(each) for each in re.findall(r"compiled in (\S+) s", report)]
    assert len(seconds) == 4 and max(seconds) < 15
    # Drone has every operator. The interpreter is always exact, so only the instructions can tell.
    instructions = report.splitlines()[-1].partition(":")[2].split()
    assert {tuple(each.split(".")[:2]) for each in instructions} == {("div", "rn"), ("sqrt", "rn")}
