"""Compiles the kernels through the real launch code with no GPU, and prints ptxas's register and spill report.

python -m tests.cuda.compile 90 CartPole-v1=128 Pendulum-v1=64x64
"""

import os
import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import tests.cuda.probes
import tests.probes  # noqa: F401 (they register environments)
from fastcem import Config
from fastcem.backends.choice import Choice, build_backend
from fastcem.envs.lookup import find_task
from fastcem.episodes.buffer import EpisodeBuffer
from fastcem.episodes.interfaces import Request
from fastcem.policy.agent import Agent
from fastcem.presets import Method

# Bytes that a block may have, from the technical specifications in NVIDIA's CUDA programming guide.
SHARED_MEMORY = {75: 64 * 1024, 80: 163 * 1024, 90: 227 * 1024}


def absent_card(capability):
    """A driver that launches nothing. Triton itself refuses a kernel that needs more shared memory."""

    def load_binary(name, binary, shared, device):
        print(f"{name}: {shared} bytes of shared memory")
        return object(), object(), 0, 0, 1024

    return SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        launcher_cls=lambda source, metadata: lambda *arguments: None,
        utils=SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": SHARED_MEMORY[capability]},
            load_binary=load_binary,
            unload_module=lambda module: None,
        ),
    )


def launch_all(task, agent):
    """As in loading, training and evaluating, with the 0, 1 and 16 that Triton likes to compile anew for."""
    backend = build_backend(Choice("fused", torch.device("meta"), "triton"), Config(), task, agent, 1)
    for runs, episodes, serial, training in [(0, 1, 0, True), (1, 2**23, 1, True), (2, 131, 2**60, False)]:
        buffer = EpisodeBuffer.empty(backend.collector.layout, runs, episodes, backend.device, keep_steps=training)
        weights, seeds = buffer.observations.new_empty(runs, agent.model.weight_count), buffer.lengths.new_empty(runs)
        backend.collector.play(Request(weights, seeds, seeds, serial, 1 + 15 * runs, greedy=not training), buffer)
        if training and backend.collector.layout.slopes:
            backend.recorded_cross_entropy(weights, buffer, buffer.lengths > 0)


if __name__ == "__main__":
    capability, *cases = sys.argv[1:]
    triton.runtime.driver.set_active(absent_card(int(capability)))
    triton.knobs.nvidia.dump_ptxas_log = True
    for env_id, shape in (case.split("=") for case in cases):
        task = find_task(Config(env_id=env_id))
        agent = Agent.of(
            task.observation_space, task.action_space, Method(hidden=tuple(map(int, shape.split("x")))), None
        )
        print(f"== {env_id} {agent.model}")
        with tempfile.TemporaryDirectory() as triton.knobs.cache.dir:
            before = sum(os.times()[:4])  # of the processor, with ptxas's
            launch_all(task, agent)
            print(f"compiled in {sum(os.times()[:4]) - before:.1f} s")
            code = "".join(file.read_text() for file in Path(triton.knobs.cache.dir).rglob("*.ptx"))
        print("divisions and roots:", *sorted(set(re.findall(r"\b(?:div|sqrt|rcp)\.[\w.]*f32", code))))
