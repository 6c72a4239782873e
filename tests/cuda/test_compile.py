"""The compiler catches faults that the interpreter passes."""

import re

import pytest

from tests.support import ROOT, python


@pytest.mark.parametrize(
    ("capability", "env_id", "shapes"),
    [
        (90, "CartPole-v1", ["128", "64x64"]),
        (90, "Spinner-v0", ["100"]),
        (80, "CartPole-v1", ["128", "256x256"]),
        (75, "CartPole-v1", ["128", "64x64"]),
    ],
)
def test_each_kernel_compiles_once_and_spills_no_register(capability, env_id, shapes):
    process = python(
        "-m", "tests.cuda.compile", capability, env_id, *shapes, TRITON_INTERPRET="0", PYTHONPATH=str(ROOT)
    )
    assert process.returncode == 0, process.stderr
    assert re.findall(r"(\w+): \d+ bytes of shared", process.stdout) == ["play", "sum_gradients"] * len(shapes)
    assert set(re.findall(r"(\d+) bytes spill", process.stdout)) == {"0"}
