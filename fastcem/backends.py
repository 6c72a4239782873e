"""Chooses the collector and the loss step that suit the task and the device."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch

from fastcem.agent import Agent
from fastcem.buffer import Layout
from fastcem.collect import Collector
from fastcem.config import Config
from fastcem.devices import find_device, why_no_kernels
from fastcem.envs.dynamics import Dynamics
from fastcem.envs.task import DEFAULT_TIME_LIMIT, Task
from fastcem.errors import InputError, TrainingError
from fastcem.external.sources import PlainSource, PoolSource, Source, VectorSource
from fastcem.gradients import CrossEntropy
from fastcem.gradients.autograd import AutogradCrossEntropy
from fastcem.gradients.table import TableCrossEntropy
from fastcem.kernels.cuda.limits import why_unfit
from fastcem.network import Network

# Multiply-adds a step. On less, torch's threads gain nothing, and all but stop if other programs share the cores.
_WORTH_TORCH_THREADS = 1e6
_MOST_PROCESSES = 16  # by default: each takes a third of a gigabyte
_WHY_ONE_COPY = {  # by whether the machine, and whether a process, can hold only one
    (True, True): "A second copy of the environment cannot be made, so one plays every episode.",
    (False, True): "Copies of the environment disturb each other, so each process plays one.",
    (False, False): "The environment may keep history, so each process plays one copy, and a new one each evaluation.",
}


@dataclass(frozen=True)
class Choice:
    name: str
    device: torch.device
    kernels: Literal["numba", "triton"] | None
    note: str | None = None  # why `auto` did not take the fastest device or back end


@dataclass(frozen=True)
class Backend:
    name: str
    device: torch.device
    threads: int
    collector: Collector
    cross_entropy: CrossEntropy
    # Given a function, a context in which it is called if kernels may be compiled. None if there are no kernels.
    announcing_compilation: Callable[[Callable[[], None]], AbstractContextManager[None]] | None = None
    note: str | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads if self.name == "torch" else 1)  # its idle threads would slow the kernels'
        try:
            yield
        except torch.OutOfMemoryError as error:  # another program may have taken what was free
            raise TrainingError(f"{self.device} ran out of memory. Lower --episodes.") from error
        finally:
            torch.set_num_threads(before)


def choose_backend(config: Config, task: Task, *, has_module: bool = False) -> Choice:
    device, device_note = find_device(config.device or "cpu")
    kernels: Literal["numba", "triton"] = "numba" if device.type == "cpu" else "triton"
    if not isinstance(task.played_by, Dynamics):
        if config.backend in ("fused", "torch"):
            options = " with these --env-kwargs" if config.options else ""
            raise InputError(f"{task.name}{options} has no built-in dynamics. Use --backend gymnasium, or auto.")
        return Choice(task.played_by.backend, device, None if why_no_kernels(device) else kernels, device_note)
    if config.backend == "torch":
        return Choice("torch", device, None, device_note)
    obstacle = "its kernels cannot run your module" if has_module else why_no_kernels(device)
    if not obstacle and kernels == "triton":
        obstacle = why_unfit(task.played_by)
    if not obstacle:
        return Choice("fused", device, kernels, device_note)
    note = f"The fused back end cannot run on {device}: {obstacle}."
    if config.backend != "fused":
        return Choice("torch", device, None, f"{device_note} {note}" if device_note else note)
    if config.device == "auto" and not has_module:
        return Choice("fused", torch.device("cpu"), "numba", note)
    raise InputError(f"{note} Use --backend torch{'' if has_module else ', or --device cpu'}.")


def build_backend(choice: Choice, config: Config, task: Task, agent: Agent, episodes: int) -> Backend:
    threads, device, time_limit = config.threads or torch.get_num_threads(), choice.device, task.time_limit
    cross_entropy = _cross_entropy(choice, agent, min(time_limit, DEFAULT_TIME_LIMIT), threads)
    if not isinstance(dynamics := task.played_by, Dynamics):
        return _external_backend(choice, config, task, dynamics, agent, threads, cross_entropy)

    collector: Collector
    if choice.name == "torch" or not isinstance(agent.network, Network):
        from fastcem.collect.stepped import TorchCollector

        num_envs = config.num_envs or (4096 if device.type == "cpu" else 65536)
        if agent.features.indexed or min(num_envs, episodes) * agent.network.weight_count < _WORTH_TORCH_THREADS:
            threads = 1
        collector = TorchCollector(dynamics, agent, time_limit, device, num_envs)
        return Backend("torch", device, threads, collector, cross_entropy)
    if choice.kernels == "numba":
        from fastcem.collect.fused_cpu import CpuCollector
        from fastcem.kernels.cpu.jit import announcing_compilation
        from fastcem.kernels.cpu.workers import Workers

        collector = CpuCollector(dynamics, agent, agent.network, time_limit, Workers(threads), config.num_envs)
        return Backend("fused", device, threads, collector, cross_entropy, announcing_compilation)
    from fastcem.collect.fused_cuda import CudaCollector

    collector = CudaCollector(dynamics, agent, agent.network, time_limit, device)
    return Backend("fused", device, 1, collector, cross_entropy, _always_announcing)


def _external_backend(
    choice: Choice, config: Config, task: Task, source: Source, agent: Agent, threads: int, cross_entropy: CrossEntropy
) -> Backend:
    from fastcem.collect.external import ExternalCollector
    from fastcem.external.player import Player
    from fastcem.kernels.cpu.jit import announcing_compilation

    device, time_limit, processes, wait_for_workers = choice.device, task.time_limit, 1, False
    check: Callable[[], None] = lambda: None  # noqa: E731 (only a plain environment has workers)
    traits, num_envs, note = source.traits, config.num_envs, None
    match source:
        case PlainSource():
            threads = processes = min(config.threads or min(threads, _MOST_PROCESSES), num_envs or threads)
            if traits.shares_simulator or traits.keeps_history:
                threads = processes = num_envs = 1 if traits.is_single else processes
                note = _WHY_ONE_COPY[traits.is_single, traits.shares_simulator] if config.num_envs != 1 else None
            wait_for_workers = processes > 1 and bool(traits.why_no_replay or config.threads)
            check = source.check_in_worker
        case PoolSource() if not config.threads and not source.gains_from_threads(agent):
            threads = 1
        case VectorSource():
            threads = 1
    copies = math.ceil(num_envs / processes) if num_envs else source.default_copies
    layout, open_copies = (
        Layout.of(agent, time_limit, slopes=bool(choice.kernels)),
        partial(source.open, agent, threads),
    )
    make_player = partial(Player, task.name, agent, layout, open_copies, copies, traits)
    collector = ExternalCollector(
        layout,
        make_player,
        check,
        copies,
        processes,
        wait_for_workers=wait_for_workers,
        evaluates_alone=traits.keeps_history,
    )
    return Backend(choice.name, device, threads, collector, cross_entropy, announcing_compilation, note)


def _cross_entropy(choice: Choice, agent: Agent, time_limit: int, threads: int) -> CrossEntropy:
    """The loss step depends on the policy and the device, whatever plays the episodes."""
    network = agent.network
    if isinstance(network, Network) and network.indexed and network.is_one_softmax:
        return TableCrossEntropy(network, time_limit)
    if not (isinstance(network, Network) and agent.slopes and choice.kernels):
        return AutogradCrossEntropy(agent, time_limit, choice.device)
    if choice.kernels == "numba":
        from fastcem.gradients.fused_cpu import CpuCrossEntropy
        from fastcem.kernels.cpu.workers import Workers

        return CpuCrossEntropy(network, Workers(threads))
    from fastcem.gradients.fused_cuda import CudaCrossEntropy
    from fastcem.kernels.cuda.layers import KernelNetwork

    return CudaCrossEntropy(KernelNetwork(network, choice.device), time_limit)


def _always_announcing(announce: Callable[[], None]) -> AbstractContextManager[None]:
    """Triton tells of a miss in its cache only when it has compiled."""
    announce()
    return nullcontext()
