"""The state of runs that train together. A single run is a stack of one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcem.adam import Adam
from fastcem.devices import upload
from fastcem.elites import Percentiles
from fastcem.plan import Plan
from fastcem.progress import Judged, PerRun, Progress
from fastcem.scaling import Scaling


class Member(NamedTuple):
    """The settings in which the runs of a stack may differ."""

    seed: int
    learning_rate: float
    percentile: float


class Stack(NamedTuple):
    """It is never changed in place, so the last good state is always at hand. Tensors have a leading run axis."""

    iterations: int
    numbers: PerRun  # in their sweep
    seeds: Tensor
    learning_rates: Tensor  # [run, 1]
    percentiles: Percentiles
    adam: Adam
    scaling: Scaling
    policy: Tensor  # Adam's weights, with the scaling folded in
    best_policy: Tensor
    progress: Progress
    judged: Judged

    @classmethod
    def start(cls, plan: Plan, members: Sequence[Member] = (), numbers: Sequence[int] = (0,)) -> "Stack":
        method, device, network = plan.method, plan.backend.device, plan.agent.network
        seeds, rates, percentiles = zip(
            *members or [Member(plan.seed, method.learning_rate, method.percentile)], strict=True
        )
        seed_tensor = torch.tensor(seeds, device="cpu")
        weights = network.initial_weights(seed_tensor).to(device)
        scaling = Scaling.start(weights, plan.agent.features.columns * method.normalize)
        policy = network.fold(weights, scaling.mean, scaling.scale) if method.normalize else weights
        return cls(
            iterations=0,
            numbers=np.array(numbers),
            seeds=seed_tensor.to(device),
            learning_rates=torch.tensor(rates, dtype=torch.float32, device=device)[:, None],
            percentiles=Percentiles.of(percentiles, plan.ranked_together, device),
            adam=Adam.start(weights),
            scaling=scaling,
            policy=policy,
            best_policy=policy,
            progress=Progress.start(len(seeds)),
            judged=Judged.start(len(seeds)),
        )

    @property
    def size(self) -> int:
        return len(self.numbers)

    def take(self, mask: PerRun) -> "Stack":
        return self if mask.all() else self.at(*np.flatnonzero(mask))

    def at(self, *runs: int) -> "Stack":
        indices = np.array(runs, int)
        on_device = upload(indices, self.seeds.device)  # torch would copy an array there for each field, and wait
        stack: Stack = _map(lambda field: field[on_device if torch.is_tensor(field) else indices], self)
        return stack

    @staticmethod
    def join(stacks: Sequence["Stack"]) -> "Stack":
        """They must have had equally many iterations."""
        stack: Stack = _map(lambda *fields: (torch.cat if torch.is_tensor(fields[0]) else np.concat)(fields), *stacks)
        return stack


def _map(function: Callable[..., Any], *trees: Any) -> Any:
    if isinstance(first := trees[0], tuple):
        return type(first)(*(_map(function, *fields) for fields in zip(*trees, strict=True)))
    return first if isinstance(first, int) else function(*trees)
