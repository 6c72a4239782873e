"""A `Config` resolved against the environment and the machine, so that bad input fails before any work."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from fastcem.backends import Backend, build_backend, choose_backend
from fastcem.buffer import EpisodeBuffer
from fastcem.config import Config
from fastcem.envs import Task, find_task
from fastcem.memory import require_memory
from fastcem.network import Network
from fastcem.presets import Method, preset_for


@dataclass(frozen=True)
class Plan:
    config: Config
    method: Method
    task: Task
    network: Network
    backend: Backend
    target: float | None
    note: str | None  # on the choice of back end

    def new_buffer(self, runs: int, episodes: int, *, keep_steps: bool = True) -> EpisodeBuffer:
        device, layout = self.backend.device, self.backend.collector.layout
        return EpisodeBuffer.empty(self.task, runs, episodes, device, layout, keep_steps=keep_steps)

    def load_kernels(self, on_compile: Callable[[], None]) -> None:
        """Load or compile the back end's kernels, by launching them on no runs at all."""
        if not self.backend.announcing_compilation:
            return
        buffer = self.new_buffer(0, 1)
        weights = buffer.observations.new_empty(0, self.network.weight_count)
        with self.backend.announcing_compilation(on_compile):
            self.backend.collector.play(weights, buffer.lengths.new_empty(0), 0, buffer)
            self.backend.cross_entropy(weights, buffer, elite=buffer.lengths > 0)


def make_plan(config: Config) -> Plan:
    task, choice = find_task(config.env_id, config.max_episode_steps), choose_backend(config)
    method = config.method(preset_for(config.preset, choice.name, on_gpu=choice.device.type != "cpu"))
    network = Network((task.dynamics.FEATURES, *method.hidden, task.dynamics.ACTIONS))
    backend = build_backend(choice, config, task, network, method.episodes)
    require_memory(backend, task, network, method.episodes, config.eval_episodes)

    target = config.target_return
    if target is None and task.is_stock:
        target = task.reward_threshold if method.target_return is None else method.target_return
    return Plan(config, method, task, network, backend, None if target == math.inf else target, choice.note)
