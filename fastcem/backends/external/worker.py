"""A process that plays a share of each batch on copies of its own, so that no step waits for a message.

A search's workers score a share of each batch instead. They need no torch, so this module imports none.

It is started afresh, with cloudpickle on its standard streams. Unlike one of multiprocessing's, it does
not run the user's script again, and it takes environments that were defined in a notebook.

Neither side counts on a pipe's end to tell that the other has gone, since an environment's children inherit pipes.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import IO, Any, Protocol, cast

from fastcem.errors import TrainingError, describe

_START = f"import pickle, sys; sys.path = pickle.load(sys.stdin.buffer); from {__name__} import serve; serve()"
_SECONDS_TO_CLOSE = 60
_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_TO_JOIN = 0.5  # a reader goes on waiting if an environment's child keeps the pipe


class Plays(Protocol):
    """What a worker runs: a `Player`, or a search's score."""

    def load_kernels(self) -> None: ...

    def play(self, job: Any, check: Callable[[], None], /) -> Iterable[Any]: ...

    def close(self) -> None: ...


class Worker:
    def __init__(self, pickles: list[bytes]) -> None:
        """Starts in the background. Ctrl-C is for the parent, so the process has a session of its own.

        Each pickle holds a function that makes what it runs, and one that checks the copy first, or None.
        """
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        self._replies, reading = _inbox(cast(IO[bytes], self._process.stdout))
        # Taken when it is given its environments, or when it is ended before that.
        self._first_move = threading.Lock()
        self.is_ready, self.has_died, self.failure = False, False, ""
        self._starting = threading.Thread(target=self._start, args=[pickles], daemon=True)
        self.close = weakref.finalize(self, _end, self._process, self._first_move, [self._starting, reading])
        self._starting.start()

    def _start(self, pickles: list[bytes]) -> None:
        try:
            self.send(sys.path)
            self.receive()
            if self._first_move.acquire(blocking=False):
                self.send(pickles)
                self.receive()
                self.is_ready = True
        except TrainingError as error:
            self.failure = str(error)

    def wait_until_started(self) -> None:
        self._starting.join()

    def send(self, message: Any) -> None:
        _send(self._process.stdin, message)

    def receive(self) -> list[Any]:
        reply: list[Any] | str | None = _next(self._replies, lambda: self._process.poll() is not None)
        if reply is None:
            status, self.has_died = self._process.wait(), True
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise TrainingError(f"A worker process died: {cause}.")
        if isinstance(reply, str):
            raise TrainingError(reply)
        return reply

    def check(self) -> None:
        """Raise at once if it has failed."""
        while self._process.poll() is not None:
            self.receive()

    def dismiss(self) -> None:
        """Have it drop its job and close its environments. `close` waits for that."""
        if self.is_ready:
            self.send(None)

    def kill(self) -> None:
        """Close it without waiting for its job."""
        self._process.kill()
        self.close()


def _end(process: Any, first_move: threading.Lock, threads: list[threading.Thread]) -> None:
    try:
        if not first_move.acquire(blocking=False):  # it may have environments to close
            _send(process.stdin, None)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_CLOSE)
    finally:
        if process.poll() != 0 and hasattr(os, "killpg"):  # its environments' children would be left behind
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
        with suppress(OSError):
            process.stdin.close()
        # A thread that frees a tensor while Python exits aborts the process.
        for thread in threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(_SECONDS_TO_JOIN)


def _send(stream: IO[bytes], message: object) -> None:
    with suppress(OSError, ValueError):  # the other side has gone, which reading shows
        stream.write(pickle.dumps(message))
        stream.flush()


def _inbox(stream: IO[bytes]) -> tuple[SimpleQueue[Any], threading.Thread]:
    """The stream's messages as they come, with None as the last, and the thread that reads them."""
    messages: SimpleQueue[Any] = SimpleQueue()

    def read() -> None:
        with suppress(Exception), stream:
            while (message := pickle.load(stream)) is not None:
                messages.put(message)
        messages.put(None)

    reading = threading.Thread(target=read, daemon=True)
    reading.start()
    return messages, reading


def _next(messages: SimpleQueue[Any], has_gone: Callable[[], bool]) -> Any:
    while True:
        gone = has_gone()  # asked first, so that its last words are still read
        with suppress(Empty):
            return messages.get(timeout=_SECONDS_BETWEEN_LOOKS)
        if gone:
            return None


def _first_player(pickles: list[bytes]) -> Plays:
    """From the first of them that plays as the parent's environment does."""
    try:
        make_player, check = pickle.loads(pickles[0])
        if check:
            check()
    except Exception:
        if len(pickles) == 1:
            raise
        return _first_player(pickles[1:])
    player: Plays = make_player()
    return player


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    (requests, _), replies, parent = _inbox(os.fdopen(os.dup(0), "rb")), os.fdopen(os.dup(1), "wb"), os.getppid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # an environment may read and print
    os.dup2(2, 1)

    def next_request() -> Any:
        if (request := _next(requests, lambda: os.getppid() != parent)) is None:
            raise _Dismissed
        return request

    def leave_if_dismissed() -> None:
        if not requests.empty() or os.getppid() != parent:
            raise _Dismissed

    try:
        _send(replies, [])
        with closing(_first_player(next_request())) as player:
            player.load_kernels()
            _send(replies, [])
            while True:
                _send(replies, list(player.play(next_request(), leave_if_dismissed)))
    except _Dismissed:
        pass
    except Exception as error:
        _send(replies, str(error) if isinstance(error, TrainingError) else f"A worker process raised {describe(error)}")
    sys.stdout.flush()
    os._exit(0)  # tearing torch down would keep the parent waiting


class _Dismissed(Exception):
    pass
