"""`metrics.csv` and the TensorBoard events."""

import struct
import time
from pathlib import Path

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event

from fastcem.progress import Progress
from fastcem.runs.folder import EVENTS_PREFIX, METRICS

_COLUMNS = "iteration,env_steps,loss,reward_mean,reward_bound,elites,eval_return,seconds"


class Logs:
    def __init__(self, folder: Path) -> None:
        self._metrics = (folder / METRICS).open("x", encoding="utf-8", newline="")
        self._metrics.write(f"{_COLUMNS}\n")
        self._events = (folder / f"{EVENTS_PREFIX}.{int(time.time())}.fastcem").open("xb")
        self._write_event(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def write(self, progress: Progress, eval_return: float | None, seconds: float, steps_per_second: float) -> None:
        self._metrics.write(
            f"{progress.iterations},{progress.env_steps},{progress.loss},{progress.reward_mean},"
            f"{progress.reward_bound},{progress.elites},{'' if eval_return is None else eval_return},{seconds:.6f}\n"
        )
        by_iteration = {
            "loss": progress.loss,
            "reward_mean": progress.reward_mean,
            "reward_bound": progress.reward_bound,
        }
        if eval_return is not None:
            by_iteration["eval_return"] = eval_return
        self._write_scalars(progress.iterations, by_iteration)
        # CleanRL's names and axis, so that the curves overlay.
        by_step = {"charts/episodic_return": progress.reward_mean, "charts/SPS": steps_per_second}
        self._write_scalars(progress.env_steps, by_step)

    def flush(self) -> None:
        self._metrics.flush()
        self._events.flush()

    def close(self) -> None:
        with self._metrics, self._events:
            pass

    def _write_scalars(self, step: int, scalars: dict[str, float]) -> None:
        event = Event(wall_time=time.time(), step=step)
        add = event.summary.value.add
        for tag, value in scalars.items():
            add(tag=tag, simple_value=value)
        self._write_event(event)

    def _write_event(self, event: Event) -> None:
        """One TFRecord. TensorBoard's writer checksums in pure Python, and would outlast a small iteration."""
        data = event.SerializeToString()
        length = struct.pack("<Q", len(data))
        self._events.write(length + _checksum(length) + data + _checksum(data))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
