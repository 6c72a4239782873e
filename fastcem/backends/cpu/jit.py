"""Makes kernels, and caches them on disk."""

import gc
import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event, serialize

from fastcem.backends.cpu.compiler import KernelCompiler
from fastcem.backends.cpu.vector import CPU_FEATURES
from fastcem.episodes import buffer
from fastcem.tracing.streams import TO_CHANCE


def kernel(function: Callable[..., Any], variant: object) -> Any:
    """Make a kernel that releases the GIL, compiled on first use and cached on disk.

    Numba notices edits only in the kernel's own file, so the name carries a hash of all kernel files
    and of the `variant`, which must hold every traced source and constant that the kernel uses.
    The hash covers the CPU too, so that unlike machines with one home folder never write the same file.
    """
    files = [*sorted(Path(__file__).parent.glob("*.py")), Path(buffer.__file__)]
    digest = hashlib.sha256(
        f"{variant} {TO_CHANCE} {CPU_FEATURES}".encode() + b"".join(file.read_bytes() for file in files)
    )
    function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"
    # Kernels allocate nothing, so Numba's runtime is off: its reference counts are atomic operations on
    # arrays that all threads share.
    dispatcher = numba.njit(
        nogil=True, no_cfunc_wrapper=True, _nrt=False, error_model="numpy", pipeline_class=KernelCompiler
    )(function)
    dispatcher.compile = _without_collecting_garbage()(dispatcher.compile)
    # If neither the package's folder nor the user's cache is writable, each process compiles.
    with suppress(RuntimeError):
        dispatcher.enable_caching()
        dispatcher._cache._cache_file.__class__ = _CheckedCacheFile
        # The public method first imports all that Numba can compile, and SciPy, which a cached kernel does not need.
        dispatcher._cache.load_overload = dispatcher._cache._load_overload
    return dispatcher


@contextmanager
def _without_collecting_garbage() -> Iterator[None]:
    """The compiler makes so many objects that collections would take a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _CheckedCacheFile(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Counts a damaged file as a miss. Numba's own would run its machine code."""

    def save(self, key: Any, data: Any) -> None:
        code = serialize.dumps(data)
        with suppress(OSError):  # on a full disk, the kernel still runs
            super().save(key, (hashlib.sha256(code).digest(), code))

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            digest, code = super().load(key)
            return pickle.loads(code) if hashlib.sha256(code).digest() == digest else None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}


@contextmanager
def announcing_compilation(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once if anything in the block has to be compiled, and not if it is all cached."""
    announce_once = cache(announce)

    class Announcer(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            announce_once()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield
