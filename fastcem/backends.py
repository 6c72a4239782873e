"""Chooses the collector and the loss step that suit the device."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch

from fastcem.collect import Collector
from fastcem.config import Config
from fastcem.devices import find_device, why_no_kernels
from fastcem.envs import Task
from fastcem.errors import InputError, TrainingError
from fastcem.gradients import CrossEntropy
from fastcem.network import Network

# Multiply-adds a step. On less, torch's threads gain nothing, and all but stop if other programs share the cores.
_WORTH_TORCH_THREADS = 1e6


@dataclass(frozen=True)
class Choice:
    name: str
    device: torch.device
    note: str | None = None  # why `auto` did not take the fastest back end


@dataclass(frozen=True)
class Backend:
    name: str
    device: torch.device
    threads: int
    collector: Collector
    cross_entropy: CrossEntropy
    # Given a function, a context in which it is called if kernels may be compiled. None if there are no kernels.
    announcing_compilation: Callable[[Callable[[], None]], AbstractContextManager[None]] | None = None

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


def choose_backend(config: Config) -> Choice:
    device = find_device(config.device)
    if config.backend == "torch":
        return Choice("torch", device)
    if not (obstacle := why_no_kernels(device)):
        return Choice("fused", device)
    note = f"The fused back end cannot run on {device}: {obstacle}."
    if config.backend == "auto":
        return Choice("torch", device, note)
    if config.device == "auto":
        return Choice("fused", torch.device("cpu"), note)
    raise InputError(f"{note} Use --backend torch, or --device cpu.")


def build_backend(choice: Choice, config: Config, task: Task, network: Network, episodes: int) -> Backend:
    device, threads = choice.device, config.threads or torch.get_num_threads()
    if choice.name == "torch":
        return torch_backend(task, network, device, threads, config.num_envs, episodes)
    if device.type == "cpu":
        return numba_backend(task, network, threads, config.num_envs)
    return triton_backend(task, network, device)


def torch_backend(
    task: Task, network: Network, device: torch.device, threads: int, num_envs: int | None, episodes: int
) -> Backend:
    from fastcem.collect.stepped import TorchCollector
    from fastcem.gradients.autograd import AutogradCrossEntropy

    num_envs = num_envs or (4096 if device.type == "cpu" else 65536)
    if min(num_envs, episodes) * network.weight_count < _WORTH_TORCH_THREADS:
        threads = 1
    collector = TorchCollector(task, network, num_envs)
    return Backend("torch", device, threads, collector, AutogradCrossEntropy(network, task.time_limit, device))


def numba_backend(task: Task, network: Network, threads: int, num_envs: int | None) -> Backend:
    from fastcem.collect.fused_cpu import CpuCollector
    from fastcem.gradients.fused_cpu import CpuCrossEntropy
    from fastcem.kernels.cpu.jit import announcing_compilation
    from fastcem.kernels.cpu.workers import Workers

    workers = Workers(threads)
    collector, cross_entropy = CpuCollector(task, network, workers, num_envs), CpuCrossEntropy(network, workers)
    return Backend("fused", torch.device("cpu"), threads, collector, cross_entropy, announcing_compilation)


def triton_backend(task: Task, network: Network, device: torch.device) -> Backend:
    from fastcem.collect.fused_cuda import CudaCollector
    from fastcem.gradients.fused_cuda import CudaCrossEntropy
    from fastcem.kernels.cuda.layers import KernelNetwork

    shape = KernelNetwork(network, device)
    collector, cross_entropy = CudaCollector(task, shape), CudaCrossEntropy(shape, task.time_limit)
    return Backend("fused", device, 1, collector, cross_entropy, _always_announcing)


def _always_announcing(announce: Callable[[], None]) -> AbstractContextManager[None]:
    """Triton tells of a miss in its cache only when it has compiled."""
    announce()
    return nullcontext()
