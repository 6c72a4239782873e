"""`fastcem export`."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn

from fastcem.policy.agent import Agent
from fastcem.policy.heads import Categorical, Composite, Gaussian, masked
from fastcem.policy.masks import KEY
from fastcem.policy.module import OwnModule
from fastcem.policy.policy import Policy
from fastcem.runs.checkpoint import Checkpoint
from fastcem.system.files import write_whole
from fastcem.system.output import output_path, require_extra


class _Greedy(nn.Module):
    """`Policy.act` and `Policy.probabilities` in tensor operations alone."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._agent, self._outputs_of = policy.agent, policy.agent.model.function(policy.weights)
        head = policy.agent.head
        self.heads: dict[tuple[Any, ...], Categorical | Gaussian] = (
            head.heads if isinstance(head, Composite) else {(): head}
        )
        self._scalings = [
            [torch.tensor(each, dtype=torch.float32 if each.dtype == float else None) for each in part.scaling]
            for part in self.heads.values()
        ]

    def forward(self, observations: Tensor, masks: Tensor | None = None) -> tuple[Tensor, ...]:
        features, head = self._agent.features, self._agent.head
        if features.indexed:
            observations = observations - int(getattr(features.space, "start", 0))
        rows = observations.reshape(-1, features.columns).float()
        masks = rows[:, columns] if (columns := _mask_columns(self._agent)) else masks
        outputs = self._outputs_of(rows) if masks is None else masked(self._outputs_of(rows), masks.float())
        results, all_parts = [], head.best(outputs).split([part.parts for part in self.heads.values()], 1)
        for part, scaling, parts in zip(self.heads.values(), self._scalings, all_parts, strict=True):
            actions = part.scaled(parts.long() if part.choices else parts, *scaling)
            results.append((actions.long() if part.is_whole else actions).reshape(-1, *(part.space.shape or ())))
        if head.choices:
            results.append(
                torch.cat([each.softmax(1) for each in outputs[:, : sum(head.choices)].split(head.choices, 1)], 1)
            )
        return tuple(results)


def _mask_columns(agent: Agent) -> slice | None:
    """Where an observation has its own mask."""
    return next((part.columns for part in agent.features.parts if agent.is_masked and part.keys == (KEY,)), None)


def export_run(run_dir: Path | str, output: Path | str | None, module: OwnModule | None, *, best: bool) -> Path:
    require_extra("onnx", "Exporting", "onnx", "onnxscript")
    checkpoint = Checkpoint.load(run_dir)
    policy, path = checkpoint.policy(module, best=best), output_path(output, checkpoint.folder / "policy.onnx", ".onnx")
    agent, features, greedy = policy.agent, policy.agent.features, _Greedy(policy).eval()
    if features.indexed:
        inputs = {"observations": torch.full((2,), int(getattr(features.space, "start", 0)))}
    else:
        shape = features.space.shape if isinstance(features.space, Box | MultiBinary) else (features.inputs,)
        inputs = {"observations": torch.zeros(2, *shape, dtype=torch.float32)}
    if agent.is_masked and not _mask_columns(agent):
        inputs["masks"] = torch.ones(2, agent.mask_size, dtype=torch.bool)
    actions = [".".join(map(str, ("actions", *keys))) for keys in greedy.heads]

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of each optional library that is absent
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            greedy,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=actions + ["probabilities"] * bool(agent.head.choices),
            dynamic_shapes=tuple({0: "batch"} for _ in inputs),
            opset_version=18,
            verbose=False,
        )
    model = program.model_proto  # type: ignore[union-attr]
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    layout = [
        {"keys": part.keys, "start": part.columns.start, "stop": part.columns.stop, "space": str(part.space)}
        for part in features.parts
    ]
    model.metadata_props.add(key="observation_layout", value=json.dumps(layout))
    write_whole(path, model.SerializeToString())
    return path
