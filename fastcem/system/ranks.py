"""The processes that train one run together under torchrun. A lone process is rank 0 of 1."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, distributed

from fastcem.errors import TrainingError
from fastcem.system.small_ops import as_tensor

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> "Ranks":
        if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        if not distributed.is_initialized():
            # A wave of a sweep can keep a rank waiting for hours. One that dies is noticed by its closed socket.
            distributed.init_process_group("gloo", timeout=timedelta(days=1))
            atexit.register(distributed.destroy_process_group)
        return cls(distributed.get_rank(), distributed.get_world_size())

    def share(self, total: int, unit: int = 1) -> "Share":
        """This rank's stretch of so many episodes, in whole units."""
        if self.size == 1 and total % unit == 0:
            return Share(self, 0, total, total)
        start, stop = (total // unit * rank // self.size * unit for rank in (self.rank, self.rank + 1))
        return Share(self, start, stop - start, total)

    def add_up(self, *tensors: Any) -> tuple[Any, ...]:
        """Each one's sum over the ranks, in one exchange."""
        if self.size == 1:
            return tensors
        tensors = tuple(map(as_tensor, tensors))
        by_nccl = tensors[0].is_cuda and distributed.is_nccl_available()
        device = tensors[0].device if by_nccl else torch.device("cpu")
        flat = torch.cat([tensor.flatten().to(device).double() for tensor in tensors])
        if by_nccl:
            torch.cuda.synchronize(device)
        with self._exchange():
            # NCCL notices a dead rank only by its timeout. So ranks do their waiting in Gloo, with their cards idle.
            if by_nccl:
                distributed.all_reduce(torch.zeros(1, device="cpu"))
            distributed.all_reduce(flat, group=_nccl_group() if by_nccl else None)
        pairs = zip(flat.split([tensor.numel() for tensor in tensors]), tensors, strict=True)
        return tuple(piece.view(tensor.shape).to(tensor.dtype).to(tensor.device) for piece, tensor in pairs)

    def from_first(self, value: Value) -> Value:
        """Rank 0's value, on every rank."""
        values = [value]
        if self.size > 1:
            with self._exchange():
                distributed.broadcast_object_list(values, device=torch.device("cpu"))
        return values[0]

    def to_first(self, value: Value) -> list[Value]:
        """Every rank's value on rank 0, and none on the others."""
        values = [value] * self.size if self.rank == 0 else []
        if self.size > 1:
            with self._exchange():
                distributed.gather_object(value, values or None)
        return values

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise TrainingError(f"Rank {self.rank} lost touch with another rank, which may have died.") from error


class Share(NamedTuple):
    ranks: Ranks
    start: int
    size: int
    total: int

    def joined(self, own: Tensor) -> Tensor:
        """From [run, this rank's episode] to [run, episode]."""
        if self.ranks.size == 1:
            return own
        padded = torch.nn.functional.pad(own, (self.start, self.total - self.start - self.size))
        return as_tensor(self.ranks.add_up(padded)[0])

    def own(self, whole: Tensor) -> Tensor:
        return whole if self.ranks.size == 1 else whole[:, self.start : self.start + self.size].contiguous()


@cache
def _nccl_group() -> distributed.ProcessGroup:
    """Its timeout ends the others if a rank dies in the midst of an exchange. It must allow for connecting, too."""
    group: distributed.ProcessGroup = distributed.new_group(backend="nccl", timeout=timedelta(minutes=2))
    return group
