"""Files that others have touched, and processes that must not be left behind."""

import csv
import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastcem
from fastcem import Config, InputError, Trainer, TrainingError
from fastcem.method.stopping import Verdict
from fastcem.runs.metrics import read_metrics
from fastcem.runs.writer import RunWriter
from fastcem.system.free_memory import left_in_containers
from fastcem.system.stopwatch import Stopwatch
from tests.probes.cue import Cue
from tests.support import ROOT, python, train, without_seconds


def test_rows_that_are_slow_to_write_do_not_make_saves_ever_rarer():
    trainer, saved_at = Trainer(Config(quiet=True)), [0]
    trainer.step()

    def write(files):
        time.sleep(0.02 * (seconds - saved_at[-1]))
        saved_at.append(seconds)

    writer, seconds = RunWriter(trainer.plan, trainer.state, Stopwatch(), write, gap=1), 0
    while len(saved_at) < 5:
        writer.on_iteration(trainer.state, Verdict(0), seconds := seconds + 1)
    gaps = [later - earlier for earlier, later in itertools.pairwise(saved_at[1:])]
    assert gaps == sorted(gaps, reverse=True)


def test_a_new_sweep_does_not_take_old_runs_for_its_own():
    fastcem.sweep(Config(run_dir="s", max_iterations=1), seeds=2)
    for path in filter(Path.is_file, Path("s").iterdir()):
        path.unlink()
    with pytest.raises(InputError, match="already holds a run"):
        fastcem.sweep(Config(run_dir="s"), seeds=2)


def saved_again(change):
    train(max_iterations=3, run_dir="run")
    path = Path("run/metrics.csv")
    path.write_text(change(list(csv.reader(path.read_text().splitlines()))), encoding="utf-8", newline="")
    return path


def joined(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: joined([[str(index - 1) * bool(index), *row] for index, row in enumerate(rows)]),
        lambda rows: "\ufeff" + joined(rows, ";", "\r\n").replace(".", ","),
        lambda rows: joined([row[::-1] for row in rows], "\t"),
        lambda rows: joined(rows).rstrip(),
        lambda rows: joined([rows[0], *([f"{row[0]}.0", *row[1:]] for row in rows[:0:-1])]) + ",,,\n",
    ],
)
def test_metrics_that_were_saved_again_read_the_same(change):
    saved_again(change)
    clean = train(max_iterations=3).run_dir
    assert [row["reward_mean"] for row in read_metrics(Path("run"), ["reward_mean"])] == [
        row["reward_mean"] for row in without_seconds(clean)
    ]
    assert without_seconds(train(resume="run", max_iterations=5).run_dir) == without_seconds(
        train(resume=clean, max_iterations=5).run_dir
    )


def test_an_added_column_is_kept_and_a_missing_one_is_named():
    path = saved_again(lambda rows: joined([["note", *row] for row in rows]))
    train(resume="run", max_iterations=4)
    assert [row["note"] for row in without_seconds(Path("run"))] == ["note"] * 3 + [None]
    path.write_text(text := path.read_text().replace("loss", "lost"))
    with pytest.raises(InputError, match="column named loss"):
        train(resume="run", max_iterations=5)
    assert path.read_text() == text and Path("run/summary.json").exists() and fastcem.plot("run").exists()


def test_an_open_tensorboard_follows_a_resumed_run():
    events = EventAccumulator(str(train(max_iterations=2, run_dir="run").run_dir)).Reload()
    train(resume="run", max_iterations=4)
    assert [event.step for event in events.Reload().Scalars("loss")] == [1, 2, 3, 4]


def test_a_reader_of_the_checkpoint_does_not_end_the_run(monkeypatch):
    replace, until = Path.replace, time.monotonic() + 2.5

    def as_on_windows(source, target):
        if target.name == "checkpoint.pt" and target.exists() and time.monotonic() < until:
            raise PermissionError
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    summary = train(max_seconds=1.5, target_return=float("inf"))
    assert Trainer(Config(resume=summary.run_dir, max_seconds=9)).state.iterations == summary.iterations


class Slow(Cue):
    """Has a file for as long as it is open, and takes a while to close."""

    def __init__(self):
        self.file = Path(f"{os.getpid()}-{id(self)}.open")
        self.file.touch()

    def close(self):
        time.sleep(0.3 * (Path("parent").read_text() != str(os.getpid())))
        self.file.unlink()


class Interrupted(Slow):
    def step(self, action):
        if Path("parent").read_text() == str(os.getpid()) and len(list(Path().glob("*.open"))) > 6:
            raise KeyboardInterrupt
        return super().step(action)


@pytest.mark.parametrize("make", [Slow, Interrupted])
def test_every_environment_is_closed(make):
    Path("parent").write_text(str(os.getpid()))
    trainer = Trainer(Config(threads=2, episodes=16), env=make)
    try:
        trainer.step()
    except KeyboardInterrupt:
        assert make is Interrupted
    trainer.close()
    assert not list(Path().glob("*.open"))


class DiesBesideChild(Cue):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 100 and Path("parent").read_text() != str(os.getpid()):
            multiprocessing.get_context("fork").Process(target=time.sleep, args=[600]).start()
            os._exit(3)
        return super().step(action)


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_dead_worker_is_noticed_while_its_child_lives():
    Path("parent").write_text(str(os.getpid()))
    with pytest.raises(TrainingError, match="died: exit status 3"):
        train(DiesBesideChild, threads=2, num_envs=2)


def test_a_library_on_the_path_that_cannot_be_pickled_costs_no_worker():
    Path("libraries").mkdir()
    Path("libraries/simulator.py").write_text(
        "import threading\nLOCK = threading.Lock()\ndef pay():\n    with LOCK:\n        return 1\n"
    )
    Path("mine.py").write_text(
        "import os, simulator\nfrom tests.probes.cue import Cue\nscale = 1\nclass Mine(Cue):\n"
        "    def pay(self, action):\n        open(f'{os.getpid()}.pid', 'w').close()\n"
        "        return scale * simulator.pay()\n"
    )
    script = """
import fastcem, mine
mine.scale = 2
print(fastcem.Trainer(fastcem.Config(threads=2, quiet=True), env=mine.Mine).step().returns.unique().tolist())
"""
    process = python("-c", script, PYTHONPATH=os.pathsep.join([str(ROOT), str(Path("libraries").resolve())]))
    assert (process.stdout, process.stderr) == ("[10.0]\n", "") and len(list(Path().glob("*.pid"))) == 2


def test_a_killed_first_run_and_a_damaged_cache_cost_only_a_compilation():
    cache, flags = {"NUMBA_CACHE_DIR": str(Path("cache").resolve())}, ["-m", "fastcem.train", "--run-dir", "run"]
    with subprocess.Popen(
        [sys.executable, *flags], stdout=subprocess.PIPE, text=True, env=os.environ | cache
    ) as process:
        next(line for line in process.stdout if "Compiling" in line)
        process.kill()
    assert "Solved!" in python(*flags, **cache).stdout
    shutil.rmtree("run")
    (index,), (code,) = Path("cache").rglob("*sum_gradients*.nbi"), Path("cache").rglob("*play*.nbc")
    index.write_bytes(index.read_bytes()[:40])
    code.write_bytes((contents := code.read_bytes())[:2048] + bytes(4096) + contents[6144:])
    output = python(*flags, **cache).stdout
    assert "Compiling" in output and "Solved!" in output


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/job/step", "job", "memory.max memory.current inactive_file"),
        ("4:cpu,memory:/elsewhere", "memory", "memory.limit_in_bytes memory.usage_in_bytes total_inactive_file"),
    ],
)
def test_a_containers_memory_limit_is_seen(tmp_path, membership, folder, names):
    limit, usage, cache = names.split()
    files = {limit: "1000\n", usage: "700\n", "memory.stat": f"anon 5\n{cache} 200\n", f"step/{limit}": "max\n"}
    for name, text in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{folder}/{k}": v for k, v in files.items()},
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert list(left_in_containers(tmp_path)) == [500]


def test_no_thread_outlives_a_run_with_workers():
    """One that frees a tensor while Python exits would abort the process."""
    before = set(threading.enumerate())
    train(env_id="Blackjack-v1", threads=2, max_iterations=2, profile=True)
    assert not [thread for thread in threading.enumerate() if thread.daemon and thread not in before]


def test_a_batch_that_is_played_again_frees_its_first_buffer():
    trainer, buffers = Trainer(Config(env_id="MountainCar-v0", episodes=64, max_episode_steps=1500, quiet=True)), {}
    collector = trainer.plan.backend.collector
    play = collector.play

    def play_alone(request, buffer):
        assert all(earlier() is None for earlier in buffers.values())
        buffers[buffer.time_limit] = weakref.ref(buffer)
        play(request, buffer)

    collector.play = play_alone
    trainer.step()
    assert list(buffers)[-2:] == [1000, 1500]
