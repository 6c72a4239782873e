"""A search as its users start it: by its public name, from the docs, from a shell and under torchrun."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import fastcem
from examples.conjectures import no_squares
from fastcem.cli.parsing import parse
from tests.support import ROOT, command, without_seconds
from tests.test_docs import blocks
from tests.test_ranks import torchrun

# It has no `__main__` guard. Once a worker has a job, that never ends.
SCRIPT = """
import os, pathlib, time
import fastcem

parent = os.getpid()

def score(graph):
    if os.getpid() != parent:
        pathlib.Path("worker").write_text(str(os.getpid()))
        time.sleep(1000)
    time.sleep(0.002)
    with open("scores", "a") as file:
        print(graph[:3].sum(), file=file)
    return graph[:3].sum()

fastcem.search(score, fastcem.Graphs(30), batched=False, threads=2, run_dir="run")
"""


def test_the_first_example_of_the_docs_refutes_the_conjecture():
    namespace = {}
    exec(blocks("docs/search.md", "python")[0], namespace)
    assert namespace["result"].reached and namespace["result"].score == pytest.approx(0.0804, abs=1e-4)


def test_a_command_that_fails_to_reach_its_target_says_so_and_how_to_go_on():
    score = ROOT / "examples/conjectures.py:no_squares"
    process = command("search", score, *"--graph 9 --target 99 --max-scored 1e3 --run-dir run".split())
    assert (process.returncode, process.stderr) == (0, "")
    assert "Not reached: --max-scored was spent" in process.stdout and "--resume=run --max-scored=" in process.stdout
    assert json.loads(Path("run/summary.json").read_bytes())["score"] == no_squares(np.load("run/best.npy")[None])[0]


def test_the_flags_name_a_space_and_a_score_of_one_object():
    name, options = parse("search numpy:sum --discrete 3 4 5 --batched false --target 9".split())
    assert getattr(fastcem, name)(**options).best.tolist() == [2, 3, 4]


def test_a_searchs_folder_is_plotted_but_has_no_policy():
    folder = fastcem.search(no_squares, fastcem.Graphs(9), max_scored=2000).run_dir
    *_, last = fastcem.plot([folder]).with_suffix(".csv").read_text().splitlines()
    assert float(last.split(",")[3]) == no_squares(np.load(folder / "best.npy")[None])[0]
    for use in (fastcem.evaluate, fastcem.video, lambda folder: fastcem.Trainer(fastcem.Config(resume=folder))):
        with pytest.raises(fastcem.InputError, match="holds a search"):
            use(folder)


def test_ranks_make_the_search_of_one_process():
    output = torchrun(2, "fastcem search examples.conjectures:no_squares --graph 12 --max-scored 4000 --run-dir run")
    alone = fastcem.search(no_squares, fastcem.Graphs(12), max_scored=4000)
    assert output.count("Searching") == 1 and "2 ranks" in output
    assert without_seconds(Path("run")) == without_seconds(alone.run_dir)
    assert np.array_equal(np.load("run/top.npy"), alone.top)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGKILL")
def test_a_kill_leaves_no_worker_and_the_search_resumes_with_its_finds():
    Path("script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (Path("worker").exists() and Path("worker").read_text()):
            time.sleep(0.05)
        worker = psutil.Process(int(Path("worker").read_text()))
        process.send_signal(signal.SIGKILL)
    for _ in range(600):
        if not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE:
            break
        time.sleep(0.05)
    else:
        worker.kill()
        pytest.fail("The worker outlived the search.")
    saved = np.load("run/best.npy")[:3].sum()
    assert saved >= np.loadtxt("scores")[:20].max()
    assert fastcem.search(lambda graph: graph[:3].sum(), resume="run", max_scored=1).score >= saved
