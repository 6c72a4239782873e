"""The command, in real processes, terminals and notebooks."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import nbclient
import nbformat
import pytest

from fastcem import evaluate, load_policy
from fastcem.runs.display import as_return
from tests.support import python, read_metrics, train

posix_only = pytest.mark.skipif(os.name != "posix", reason="the test needs POSIX signals or terminals")


def start(flags, **variables):
    return subprocess.Popen(
        [sys.executable, "-m", "fastcem.train", *flags.split()],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | variables,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit "ignore"
    )


def test_the_default_command_solves_and_says_what_to_do_next():
    process = python("-m", "fastcem.train")
    (folder,) = Path("runs").iterdir()
    assert (process.returncode, process.stderr) == (0, "")
    assert "fused back end on cpu" in process.stdout and "Solved!" in process.stdout
    assert f"fastcem.load_policy('runs/{folder.name}')" in process.stdout
    assert process.stdout.isascii() and "\x1b" not in process.stdout


def test_flags_reach_the_run_and_a_spent_budget_is_no_failure():
    flags = "--preset tutorial --episodes 1_0 --hidden 12 7 --total-timesteps 1e3 --device auto --backend fused"
    process = python("-m", "fastcem", "train", *flags.split(), "--run-dir", "run", "--quiet")
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")
    settings, summary = (json.loads(Path("run", name).read_bytes()) for name in ("config.json", "summary.json"))
    assert (settings["episodes"], settings["hidden"], settings["stop_on"]) == (10, [12, 7], "batch")
    assert (summary["solved"], summary["stop_reason"]) == (False, "total_timesteps")


def test_help_imports_nothing_heavy():
    process = python("-X", "importtime", "-m", "fastcem.train", "--help")
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0 and "--percentile" in process.stdout
    assert "tyro" in imported and not imported & {"torch", "numba", "numpy", "gymnasium"}


@pytest.mark.parametrize(
    ("command", "needless"),
    [
        ("envs", "torch numba matplotlib"),
        ("plot run", "torch numba gymnasium tensorboard"),
        ("eval run", "matplotlib tensorboard rich scipy.linalg"),
    ],
)
def test_a_command_imports_only_what_it_needs(command, needless):
    evaluate(train(max_iterations=2, run_dir="run").run_dir)  # which fills the kernel cache
    process = python("-X", "importtime", "-m", "fastcem", *command.split())
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0 and "tyro" in imported and not imported & set(needless.split())


def test_output_survives_a_cp1252_console():
    assert python("-m", "fastcem.train", "--help", PYTHONIOENCODING="cp1252").returncode == 0
    process = python("-m", "fastcem.train", "--run-dir", "実験 é", PYTHONIOENCODING="cp1252")
    assert (process.returncode, process.stderr) == (0, "")
    assert load_policy("実験 é").agent.model.sizes == (4, 128, 2)


@posix_only
def test_a_folder_name_stays_text_in_the_output():
    name = "it's $HOME; [bold]"
    command = python("-m", "fastcem.train", "--run-dir", name).stdout.split("See the curves:")[1]
    assert shlex.split(command)[-1] == f"--logdir={name}"
    assert "\x1b" not in python("-m", "fastcem.train", "--run-dir", "a\x1b[2Jb").stdout


@posix_only
def test_a_terminal_gets_a_live_line():
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "fastcem.train", "--target-return", "inf", "--max-seconds", "0.5"]
    with subprocess.Popen(command, stdout=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "80"}) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux ends a terminal's output
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    assert b"\x1b[2K" in shown and b"steps/s" in shown and b" left" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")  # the cursor is shown again


@posix_only
@pytest.mark.parametrize(("episodes", "name"), [(64, "SIGINT"), (32768, "SIGINT"), (64, "SIGTERM")])
def test_ctrl_c_even_twice_saves_the_run_and_exits_130(episodes, name):
    with start(f"--target-return inf --max-seconds 60 --run-dir run --episodes {episodes}") as process:
        next(line for line in process.stdout if "steps/s" in line)
        time.sleep(0.5)
        for _ in range(2):
            process.send_signal(signal.Signals[name])
            time.sleep(0.001)
        assert "Interrupted" in process.stdout.read()
    summary = json.loads(Path("run/summary.json").read_bytes())
    assert (process.returncode, summary["stop_reason"]) == (130, "interrupted")
    assert summary["iterations"] - len(read_metrics(Path("run"))) in (0, 1)
    assert load_policy("run").agent.model.sizes == (4, 128, 2)


@posix_only
def test_ctrl_c_while_compiling_leaves_the_folder_free(tmp_path):
    with start("--run-dir run", NUMBA_CACHE_DIR=str(tmp_path / "cold")) as process:
        next(line for line in process.stdout if "Compiling" in line)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert python("-m", "fastcem.train", "--run-dir", "run").returncode == 0


@posix_only
def test_a_closed_pipe_does_not_stop_the_run():
    with start("--preset tutorial --run-dir run") as process:
        process.stdout.close()
    assert process.returncode == 0
    assert json.loads(Path("run/summary.json").read_bytes())["solved"]


@posix_only
def test_a_trainer_goes_on_in_a_forked_process():
    script = """
import os, signal, fastcem
trainer = fastcem.Trainer(fastcem.Config(episodes=4096, threads=2, quiet=True))
trainer.step()
if os.fork() == 0:
    signal.alarm(30)
    print(len(trainer.step().episodes), flush=True)
    os._exit(0)
os.wait()
"""
    assert python("-c", script).stdout == "4096\n"


def test_training_from_a_jupyter_kernel():
    source = "import fastcem\nsummary = fastcem.Trainer(fastcem.Config()).run()\nsummary.solved"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    *printed, result = nbclient.NotebookClient(notebook, timeout=120).execute().cells[0].outputs
    assert "Solved!" in "".join(output.get("text", "") for output in printed)
    assert result.data["text/plain"] == "True"


def test_a_tiny_return_is_not_shown_as_zero():
    assert [as_return(each) for each in (-0.000123, 0.0, 0.5, 475.04)] == ["-0.00012", "0.000", "0.500", "475.0"]
