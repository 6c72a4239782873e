"""The processes that train one run together under torchrun. A lone process is a team of one."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, distributed

from fastcem.errors import TrainingError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> "Team":
        if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        if not distributed.is_initialized():
            # A wave of a sweep can keep a rank waiting for hours. One that dies is noticed by its closed socket.
            distributed.init_process_group("gloo", timeout=timedelta(days=1))
            atexit.register(distributed.destroy_process_group)
        return cls(distributed.get_rank(), distributed.get_world_size())

    def share(self, count: int, unit: int = 1) -> range:
        """This rank's stretch of so many things, in whole units."""
        units = count // unit
        return range(units * self.rank // self.size * unit, units * (self.rank + 1) // self.size * unit)

    def add_up(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Each one's sum over the ranks, in one exchange."""
        if self.size == 1:
            return tensors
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

    def join_shares(self, own: Tensor, share: range, count: int) -> Tensor:
        """From [run, this rank's share] to [run, count]."""
        if self.size == 1:
            return own
        return self.add_up(torch.nn.functional.pad(own, (share.start, count - share.stop)))[0]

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


@cache
def _nccl_group() -> distributed.ProcessGroup:
    """Its timeout ends the others if a rank dies in the midst of an exchange. It must allow for connecting, too."""
    group: distributed.ProcessGroup = distributed.new_group(backend="nccl", timeout=timedelta(minutes=2))
    return group
