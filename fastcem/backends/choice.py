"""Chooses the collector and the loss step that suit the task and the device."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import Literal

import torch
from gymnasium.spaces import Discrete

from fastcem.backends.cuda.limits import why_unfit
from fastcem.backends.packing import Packing
from fastcem.backends.passes import PassesCrossEntropy
from fastcem.backends.reference.autograd import AutogradCrossEntropy
from fastcem.backends.reference.table import TableCrossEntropy
from fastcem.config import Config
from fastcem.envs.dynamics import Dynamics
from fastcem.envs.task import DEFAULT_TIME_LIMIT, Task
from fastcem.episodes.buffer import Layout
from fastcem.episodes.interfaces import Collector, CrossEntropy
from fastcem.errors import InputError, TrainingError
from fastcem.policy.agent import Agent
from fastcem.policy.network import Table
from fastcem.system.devices import find_device, why_no_kernels

# Multiply-adds a step. On less, torch's threads gain nothing, and all but stop if other programs share the cores.
_WORTH_TORCH_THREADS = 1e6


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
    agent: Agent
    collector: Collector
    cross_entropy: CrossEntropy  # at any weights
    # A shortcut that holds only at the weights that played the episodes, from the slopes that were recorded then.
    recorded_cross_entropy: CrossEntropy
    # Given a function, a context in which it is called if kernels may be compiled. None if there are no kernels.
    announcing_compilation: Callable[[Callable[[], None]], AbstractContextManager[None]] | None = None
    note: str | None = None

    @property
    def has_numba(self) -> bool:
        return self.device.type == "cpu" and self.announcing_compilation is _announcing_numba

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
    is_linear = config.hidden == () and not isinstance(task.observation_space, Discrete) and kernels == "triton"
    unfit = "its kernels cannot run your module" if has_module else "its GPU kernels need a hidden layer" * is_linear
    obstacle = unfit or why_no_kernels(device)
    if not obstacle and kernels == "triton":
        obstacle = why_unfit(task.played_by)
    if not obstacle:
        return Choice("fused", device, kernels, device_note)
    note = f"The fused back end cannot run on {device}: {obstacle}."
    if config.backend != "fused":
        return Choice("torch", device, None, f"{device_note} {note}" if device_note else note)
    if config.device == "auto" and not unfit:
        return Choice("fused", torch.device("cpu"), "numba", note)
    raise InputError(f"{note} Use --backend torch{'' if unfit else ', or --device cpu'}.")


def build_backend(choice: Choice, config: Config, task: Task, agent: Agent, episodes: int) -> Backend:
    threads, device, time_limit = config.threads or torch.get_num_threads(), choice.device, task.time_limit
    packing = Packing.of(agent)
    losses = _cross_entropies(choice, agent, packing, min(time_limit, DEFAULT_TIME_LIMIT), threads)
    if not isinstance(dynamics := task.played_by, Dynamics):
        from fastcem.backends.external.choice import external_collector

        layout = Layout.of(agent, time_limit, packing.slopes if packing and choice.kernels else 0)
        external, threads, note = external_collector(config, task.name, dynamics, agent, layout, threads)
        return Backend(choice.name, device, threads, agent, external, *losses, _announcing_numba, note)

    collector: Collector
    if choice.name == "torch" or not packing:
        from fastcem.backends.reference.collector import TorchCollector

        num_envs = config.num_envs or (4096 if device.type == "cpu" else 65536)
        if (packing and packing.is_table) or min(num_envs, episodes) * agent.model.weight_count < _WORTH_TORCH_THREADS:
            threads = 1
        collector = TorchCollector(dynamics, agent, time_limit, device, num_envs)
        return Backend("torch", device, threads, agent, collector, *losses)
    if choice.kernels == "numba":
        from fastcem.backends.cpu.collector import CpuCollector

        collector = CpuCollector(dynamics, agent, packing, time_limit, threads, config.num_envs)
        return Backend("fused", device, threads, agent, collector, *losses, _announcing_numba)
    from fastcem.backends.cuda.collector import CudaCollector

    collector = CudaCollector(dynamics, agent, packing, time_limit, device)
    return Backend("fused", device, 1, agent, collector, *losses, _always_announcing)


def _cross_entropies(
    choice: Choice, agent: Agent, packing: Packing | None, time_limit: int, threads: int
) -> tuple[CrossEntropy, CrossEntropy]:
    """At any weights, and the shortcut. They depend on the policy and the device, whatever plays the episodes."""
    if packing and isinstance(network := packing.network, Table) and packing.skipped and not agent.is_masked:
        count_pairs = import_module("fastcem.backends.cpu.counting").count_pairs if choice.kernels == "numba" else None
        return (table := TableCrossEntropy(network, time_limit, count_pairs)), table
    general: CrossEntropy = AutogradCrossEntropy(agent, time_limit, choice.device)
    if not (packing and choice.kernels):
        return general, general
    if choice.kernels == "numba":
        if packing.is_table:
            return (general := PassesCrossEntropy(agent)), general
        from fastcem.backends.cpu.cross_entropy import CpuCrossEntropy
        from fastcem.backends.cpu.replay import replayed

        general = CpuCrossEntropy(packing, threads, replayed(agent, packing))
        return general, CpuCrossEntropy(packing, threads) if packing.has_layers else general
    if not packing.has_layers:
        return general, general
    from fastcem.backends.cuda.cross_entropy import CudaCrossEntropy
    from fastcem.backends.cuda.layers import KernelNetwork

    return general, CudaCrossEntropy(KernelNetwork(packing, choice.device), time_limit)


def _announcing_numba(announce: Callable[[], None]) -> AbstractContextManager[None]:
    from fastcem.backends.cpu.jit import announcing_compilation

    return announcing_compilation(announce)


def _always_announcing(announce: Callable[[], None]) -> AbstractContextManager[None]:
    """Triton tells of a miss in its cache only when it has compiled."""
    announce()
    return nullcontext()
