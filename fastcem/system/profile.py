"""`--profile`: where the time and the memory of a run go."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import psutil
import torch

Phases: TypeAlias = Callable[[str], AbstractContextManager[None]]  # times a block under one of these names
PHASES = ("collect", "select", "gradient", "update", "evaluate", "log")
_TRACED_ITERATIONS = 3  # the tracer slows small operations tenfold, so these do not count in the times
_NOTHING = nullcontext()


def unprofiled(name: str) -> AbstractContextManager[None]:
    return _NOTHING


class Profile:
    def __init__(self, device: torch.device) -> None:
        self._device, self._iterations = device, 0
        self._seconds: dict[str, float] = defaultdict(float)
        self._events: list[tuple[str, Any, Any]] = []
        self._tracer: Any = None
        self._peak_bytes, self._over = 0, threading.Event()

    def start(self) -> None:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the tracer would print as it starts and stops
        activities = [torch.profiler.ProfilerActivity.CPU]
        if self._device.type == "cuda":
            activities.append(torch.profiler.ProfilerActivity.CUDA)
            torch.cuda.reset_peak_memory_stats(self._device)
        self._tracer, self._iterations, self._over = torch.profiler.profile(activities=activities), 0, threading.Event()
        self._watcher = threading.Thread(target=self._watch_memory, daemon=True)
        self._watcher.start()
        self._tracer.start()

    def _watch_memory(self) -> None:
        process = psutil.Process()
        while not self._over.wait(0.02):
            self._peak_bytes = max(self._peak_bytes, process.memory_info().rss)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        if name == "collect":
            self._iterations += 1
            if self._tracer and self._iterations == _TRACED_ITERATIONS + 1:
                self._tracer.stop()
                self._add_events()
                self._seconds.clear()
        with torch.profiler.record_function(name) if self._iterations <= _TRACED_ITERATIONS else _NOTHING:
            if self._device.type == "cuda":  # the host runs ahead of the card, so only the card can tell the time
                began, ended = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
                began.record(torch.cuda.current_stream(self._device))
                yield
                ended.record(torch.cuda.current_stream(self._device))
                self._events.append((name, began, ended))
            else:
                start = time.perf_counter()
                yield
                self._seconds[name] += time.perf_counter() - start

    def _add_events(self) -> None:
        for name, began, ended in self._events:
            ended.synchronize()
            self._seconds[name] += began.elapsed_time(ended) / 1000
        self._events.clear()

    def finish(self, trace: Path, useful_lanes: float) -> dict[str, Any]:
        self._over.set()
        self._watcher.join()
        self._add_events()
        if self._iterations <= _TRACED_ITERATIONS:
            self._tracer.stop()
        self._tracer.export_chrome_trace(str(trace))
        on_card = self._device.type == "cuda"
        peak = max(self._peak_bytes, psutil.Process().memory_info().rss)
        return {
            "seconds": {name: self._seconds[name] for name in PHASES},
            "timed_iterations": self._iterations - _TRACED_ITERATIONS * (self._iterations > _TRACED_ITERATIONS),
            "useful_lanes": useful_lanes,
            "peak_bytes": torch.cuda.max_memory_allocated(self._device) if on_card else peak,
        }
