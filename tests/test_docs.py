import re
import shlex

import pytest

from tests.support import ROOT, python


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md"])
def test_the_python_example_solves_cartpole(page):
    (example,) = blocks(page, "python")
    namespace = {}
    exec(example, namespace)
    assert namespace["summary"].solved


@pytest.mark.parametrize("command", blocks("docs/usage.md", "sh")[0].splitlines())
def test_the_example_commands_run(command):
    process = python("-m", *shlex.split(command, comments=True))
    assert (process.returncode, process.stderr) == (0, "")
