"""What only a command may do to its process: take over signals and the garbage collector."""

import atexit
import gc
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERRUPTED = 130
_SECONDS_TO_SAVE = 3


@contextmanager
def loading() -> Iterator[None]:
    # torch and Numba load as half a million objects that live until exit. Searching them for garbage, as
    # they load and again at exit, would be a third of the default command's time.
    gc.disable()
    # Libraries mangle an interrupt while they load, and there is nothing to save yet.
    _on_stop_signals(lambda: os._exit(INTERRUPTED))
    yield
    gc.freeze()
    gc.enable()
    # Triton's bindings print a page of warnings if their objects are never collected.
    atexit.register(lambda: gc.unfreeze() if "triton" in sys.modules else gc.freeze())
    _on_stop_signals(_Interrupter())


class _Interrupter:
    """Raises KeyboardInterrupt, but not again at once, which would cut short the saving of the run."""

    _raised_at = -math.inf

    def __call__(self) -> None:
        if time.monotonic() - self._raised_at > _SECONDS_TO_SAVE:
            self._raised_at = time.monotonic()
            raise KeyboardInterrupt


def _on_stop_signals(action: Callable[[], None]) -> None:
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: action())
