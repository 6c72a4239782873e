"""How much memory this process may still take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

# Linux's control groups, versions 2 and 1: the folder, the limit, the use, and the part of it that is only a cache.
_GROUPS = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min([psutil.virtual_memory().available, *left_in_containers()])


def left_in_containers(root: Path = Path("/")) -> Iterator[int]:
    """What the limit of each control group around this process leaves. psutil does not see those."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, path = line.split(":", 2)
        for name, limit, usage, cache in (_GROUPS[each] for each in controllers.split(",") if each in _GROUPS):
            own = Path(path.lstrip("/"))
            for folder in (root / "sys/fs/cgroup" / name / each for each in (own, *own.parents)):
                with suppress(OSError, ValueError):  # it is not mounted there, or its limit is "max"
                    left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield left + int(counts.get(cache, 0))
