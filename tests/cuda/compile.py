"""Compiles the kernels through the real launch code with no GPU, and prints ptxas's register and spill report.

python -m tests.cuda.compile 90 CartPole-v1 128 64x64
"""

import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import tests.probes  # noqa: F401 (registers them)
from fastcem.backends import triton_backend
from fastcem.buffer import EpisodeBuffer
from fastcem.envs import find_task
from fastcem.network import Network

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


def launch_all(task, network):
    """As in loading, training and evaluating, with the 0, 1 and 16 that Triton likes to compile anew for."""
    backend = triton_backend(task, network, device := torch.device("meta"))
    for runs, episodes, serial, training in [(0, 1, 0, True), (1, 2**23, 1, True), (2, 131, 2**60, False)]:
        buffer = EpisodeBuffer.empty(task, runs, episodes, device, backend.collector.layout, keep_steps=training)
        weights = buffer.observations.new_empty(runs, network.weight_count)
        backend.collector.play(weights, buffer.lengths.new_empty(runs), serial, buffer, greedy=not training)
        if training:
            backend.cross_entropy(weights, buffer, buffer.lengths > 0)


if __name__ == "__main__":
    capability, env_id, *shapes = sys.argv[1:]
    triton.runtime.driver.set_active(absent_card(int(capability)))
    triton.knobs.nvidia.dump_ptxas_log = True
    task = find_task(env_id)
    with tempfile.TemporaryDirectory() as triton.knobs.cache.dir:
        for shape in shapes:
            network = Network((task.dynamics.FEATURES, *map(int, shape.split("x")), task.dynamics.ACTIONS))
            print(f"== {network}")
            launch_all(task, network)
