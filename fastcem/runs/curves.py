"""A run's TensorBoard events."""

import math
import os
import struct
import time
from pathlib import Path

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event

from fastcem.method.state import TrainState
from fastcem.method.stopping import Outcome, Verdict
from fastcem.runs.folder import EVENTS_PREFIX
from fastcem.runs.listener import Listener
from fastcem.runs.metrics import Row


def _events_up_to(records: bytes, iteration: int) -> bytes:
    start = 0
    while (stop := start + 16 + int.from_bytes(records[start : start + 8], "little")) <= len(records):
        data = records[start + 12 : stop - 4]
        if _checksum(data) != records[stop - 4 : stop]:
            break
        event = Event.FromString(data)
        if event.step > iteration and event.summary.value[0].tag == "loss":
            break
        start = stop
    return records[:start]


class Curves(Listener):
    def __init__(self, folder: Path, iteration: int) -> None:
        """Go on after this iteration."""
        earlier = sorted(folder.glob(f"{EVENTS_PREFIX}.*.fastcem"))
        for path in earlier:
            os.truncate(path, len(_events_up_to(path.read_bytes(), iteration)))
        # A TensorBoard that is running moves on only to a new file with a later name.
        number = max(
            [int(time.time()), *(int(stamp) + 1 for path in earlier if (stamp := path.name.split(".")[-2]).isdecimal())]
        )
        self._events = (folder / f"{EVENTS_PREFIX}.{number}.fastcem").open("xb")
        self._waiting: list[tuple[Row, float, dict[str, float]]] = []
        self._events.write(_record(Event(wall_time=time.time(), file_version="brain.Event:2")))

    def on_iteration(self, state: TrainState, verdict: Verdict, seconds: float) -> None:
        self.add(Row.of(state, verdict.eval_returns, seconds), state.info_of(0))

    def add(self, row: Row, info: dict[str, float] | None = None) -> None:
        """Rows wait for `flush`: written together, they take a third of the time."""
        self._waiting.append((row, time.time(), info or {}))

    def on_stop(self, state: TrainState, outcome: Outcome) -> None:
        self.flush()

    def flush(self) -> None:
        events = b"".join(_events_of(row.alone(), at, info) for row, at, info in self._waiting)
        self._waiting = []  # only now, so that an interrupt above loses and repeats nothing
        self._events.write(events)
        self._events.flush()

    def close(self) -> None:
        self._events.close()


def _events_of(row: Row, wall_time: float, info: dict[str, float]) -> bytes:
    by_iteration = {"loss": row.loss, "reward_mean": row.reward_mean, "reward_bound": row.reward_bound}
    if not math.isnan(row.eval_return):
        by_iteration["eval_return"] = row.eval_return
    by_iteration |= {f"info/{name}": value for name, value in info.items()}
    # CleanRL's names and axis, so that the curves overlay.
    by_step = {"charts/episodic_return": row.reward_mean, "charts/SPS": row.steps_per_second}
    return _scalars(row.iteration, wall_time, by_iteration) + _scalars(int(row.env_steps), wall_time, by_step)


def _scalars(step: int, wall_time: float, scalars: dict[str, float]) -> bytes:
    event = Event(wall_time=wall_time, step=step)
    add = event.summary.value.add
    for tag, value in scalars.items():
        add(tag=tag, simple_value=value)
    return _record(event)


def _record(event: Event) -> bytes:
    """One TFRecord. TensorBoard's writer checksums in pure Python, and would outlast a small iteration."""
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return bytes(length + _checksum(length) + data + _checksum(data))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
