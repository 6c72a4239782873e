"""`fastcem export`."""

import logging
import warnings
from pathlib import Path

import torch
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn

from fastcem.policy.policy import Policy
from fastcem.runs.checkpoint import Checkpoint
from fastcem.system.files import write_whole
from fastcem.system.output import output_path, require_extra


class _Greedy(nn.Module):
    """`Policy.act` in tensor operations alone."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._agent, self._outputs_of = policy.agent, policy.agent.model.function(policy.weights)
        scaling = policy.agent.head.scaling
        self._scaling = [torch.tensor(each, dtype=torch.float32 if each.dtype == float else None) for each in scaling]

    def forward(self, observations: Tensor) -> Tensor:
        features, head = self._agent.features, self._agent.head
        if features.indexed:
            observations = observations - int(getattr(features.space, "start", 0))
        actions = head.best(self._outputs_of(observations.reshape(-1, features.columns).float()))
        scaled: Tensor = head.scaled(actions, *self._scaling)
        return (scaled.long() if head.is_whole else scaled).reshape(-1, *head.space.shape or ())


def export_run(run_dir: Path | str, output: Path | str | None, module: nn.Module | None, *, best: bool) -> Path:
    require_extra("onnx", "Exporting", "onnx", "onnxscript")
    checkpoint = Checkpoint.load(run_dir)
    policy, path = checkpoint.policy(module, best=best), output_path(output, checkpoint.folder / "policy.onnx", ".onnx")
    features = policy.agent.features
    if features.indexed:
        example = torch.full((2,), int(getattr(features.space, "start", 0)))
    else:
        shape = features.space.shape if isinstance(features.space, Box | MultiBinary) else (features.inputs,)
        example = torch.zeros(2, *shape, dtype=torch.float32)

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of each optional library that is absent
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Greedy(policy).eval(),
            (example,),
            input_names=["observations"],
            output_names=["actions"],
            dynamic_shapes=({0: "batch"},),
            opset_version=18,
            verbose=False,
        )
    model = program.model_proto  # type: ignore[union-attr]
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    write_whole(path, model.SerializeToString())
    return path
