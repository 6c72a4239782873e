"""Chooses the collector and the loss step that suit the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from fastcem.collect import Collector
from fastcem.config import Config
from fastcem.devices import find_device
from fastcem.envs import Task
from fastcem.errors import InputError
from fastcem.gradients import CrossEntropy
from fastcem.network import Network

# Multiply-adds a step. On less, torch's threads gain nothing, and all but stop if other programs share the cores.
_WORTH_TORCH_THREADS = 1e6


@dataclass(frozen=True)
class Backend:
    name: str
    device: torch.device
    threads: int
    collector: Collector
    cross_entropy: CrossEntropy

    @contextmanager
    def torch_threads(self) -> Iterator[None]:
        """Set torch's thread count for a while. Its idle threads spin, and would slow the kernels'."""
        before = torch.get_num_threads()
        torch.set_num_threads(1 if self.name == "fused" else self.threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def choose_backend(config: Config, task: Task, network: Network) -> Backend:
    if config.backend == "fused" and config.device not in ("cpu", "auto"):
        raise InputError(f"--backend fused has no kernels for {config.device}. Use --backend torch, or --device cpu.")
    device = find_device("cpu" if config.backend == "fused" else config.device)
    threads = config.threads or torch.get_num_threads()
    on_cpu = device.type == "cpu"

    if config.backend == "torch" or not on_cpu:
        from fastcem.collect.stepped import TorchCollector
        from fastcem.gradients.autograd import AutogradCrossEntropy

        num_envs = config.num_envs or (4096 if on_cpu else 65536)
        if min(num_envs, config.method.episodes) * network.weight_count < _WORTH_TORCH_THREADS:
            threads = 1
        collector = TorchCollector(task, network, num_envs)
        return Backend("torch", device, threads, collector, AutogradCrossEntropy(network, task.time_limit, device))

    from fastcem.collect.fused import FusedCollector
    from fastcem.gradients.fused import FusedCrossEntropy
    from fastcem.kernels.cpu.workers import Workers

    workers = Workers(threads)
    fused = FusedCollector(task, network, workers, config.num_envs)
    return Backend("fused", device, threads, fused, FusedCrossEntropy(network, workers))
