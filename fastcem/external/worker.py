"""A process that plays a share of each batch on copies of its own, so that no step waits for a message.

It is started afresh, with cloudpickle on its standard streams. Unlike one of multiprocessing's, it does
not run the user's script again, and it takes environments that were defined in a notebook.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from typing import Any

from fastcem.collect.accumulator import Finished
from fastcem.errors import TrainingError
from fastcem.external.copies import describe
from fastcem.external.player import Job

_START = (
    "import pickle, sys; sys.path = pickle.load(sys.stdin.buffer); from fastcem.external.worker import serve; serve()"
)
_SECONDS_TO_CLOSE = 1


class Worker:
    def __init__(self, pickled_player_maker: bytes) -> None:
        """Starts in the background. Ctrl-C is for the parent, so the process has a session of its own."""
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        self.close = weakref.finalize(self, _end, self._process)
        self.is_ready, self.has_died, self.failure = False, False, ""
        self._starting = threading.Thread(target=self._start, args=[pickled_player_maker], daemon=True)
        self._starting.start()

    def _start(self, pickled_player_maker: bytes) -> None:
        try:
            self.send(sys.path)
            self.send(pickled_player_maker)
            self.receive()
            self.is_ready = True
        except (TrainingError, ValueError) as error:  # the second if it was closed meanwhile
            self.failure = str(error)

    def wait_until_started(self) -> None:
        self._starting.join()

    def send(self, message: Job | Any) -> None:
        with suppress(OSError):  # it has died, and `receive` tells how
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> list[Finished]:
        try:
            reply: list[Finished] | str = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            status, self.has_died = self._process.wait(), True
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise TrainingError(f"A worker process died: {cause}.") from None
        if isinstance(reply, str):
            raise TrainingError(reply)
        return reply

    def check(self) -> None:
        """Raise at once if it has failed."""
        while self._process.poll() is not None:
            self.receive()

    def kill(self) -> None:
        self._process.kill()


def _end(process: Any) -> None:
    with suppress(OSError):
        process.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_SECONDS_TO_CLOSE)
    process.kill()
    process.wait()
    process.stdout.close()


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies, parent = sys.stdin.buffer, os.fdopen(os.dup(1), "wb"), os.getppid()
    os.dup2(2, 1)  # an environment may print

    def reply(message: object) -> None:
        pickle.dump(message, replies)
        replies.flush()

    def leave_if_orphaned() -> None:
        if os.getppid() != parent:
            raise EOFError

    player = None
    try:
        make_player, check = pickle.loads(pickle.load(requests))
        check()
        player = make_player()
        player.load_kernels()
        reply([])
        while True:
            reply(list(player.play(pickle.load(requests), leave_if_orphaned)))
    except (EOFError, BrokenPipeError):
        pass
    except Exception as error:
        reply(str(error) if isinstance(error, TrainingError) else f"A worker process raised {describe(error)}")
    finally:
        if player:
            player.close()
    sys.stdout.flush()
    os._exit(0)  # tearing torch down would keep the parent waiting
