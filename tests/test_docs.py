import json
import re
import shlex
from itertools import count
from pathlib import Path

import pytest

from tests.support import ROOT, python


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


OWN_EXAMPLES, OWN_DYNAMICS = blocks("docs/environments.md", "python"), blocks("docs/dynamics.md", "python")[0]


@pytest.mark.parametrize(
    "example", [*blocks("README.md", "python"), *blocks("docs/usage.md", "python"), *OWN_EXAMPLES], ids=count()
)
def test_the_python_example_solves_its_task(example):
    namespace = {}
    exec(example, namespace)
    assert namespace["summary"].solved


def test_the_example_dynamics_are_solved_and_hold_in_gymnasium():
    Path("lander.py").write_text(OWN_DYNAMICS)
    flag = "--env-id=lander:Lander-v0"
    # -P keeps the working folder off the path, as it is for the console script.
    output = python("-P", "-m", "fastcem", "train", flag, "--run-dir=run").stdout
    assert "fused back end" in output and "Solved!" in output
    assert json.loads(python("-m", "fastcem", "eval", "run", flag, "--json").stdout)["ci_high"] >= 80


@pytest.mark.parametrize("command", (blocks("docs/usage.md", "sh")[0] + blocks("docs/sweeps.md", "sh")[0]).splitlines())
def test_the_example_commands_run(command):
    process = python("-m", *shlex.split(command, comments=True))
    assert (process.returncode, process.stderr) == (0, "")
