"""The checkpoint: tensors and plain data only, so that loading one runs no code."""

import copy
import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastcem.adam import Adam
from fastcem.agent import Agent
from fastcem.config import Config
from fastcem.errors import InputError
from fastcem.module_network import ModuleNetwork, OwnModule, module_for
from fastcem.plan import Plan
from fastcem.policy import Policy
from fastcem.progress import Judged, Progress
from fastcem.runs.folder import CHECKPOINT
from fastcem.runs.spaces import space_from_data, space_to_data
from fastcem.scaling import Scaling
from fastcem.stack import Stack

FORMAT = 1


def checkpoint_writer(plan: Plan, stack: Stack, seconds: float) -> Callable[[int, dict[str, Any], bool], bytes]:
    """A function from a run of the stack, its settings and whether it is solved, to its checkpoint."""
    network = plan.agent.network
    tensors = {"policy": stack.policy, "best_policy": stack.best_policy, **stack.adam._asdict()}
    tensors |= {f"observation_{name}": tensor for name, tensor in stack.scaling._asdict().items()}
    # One tensor, since saving many takes longer than a run in a sweep takes to train.
    state = torch.cat(list(tensors.values()), 1).cpu()
    shared = {
        "format": FORMAT,
        "env_name": plan.task.name,
        "backend": plan.backend.name,
        "has_own_env": plan.has_own_env,
        "module": network.untrained_state() if isinstance(network, ModuleNetwork) else None,
        "observation_space": space_to_data(plan.task.observation_space),
        "action_space": space_to_data(plan.task.action_space),
        "state_sizes": {name: tensor.shape[1] for name, tensor in tensors.items()},
        "iterations": stack.iterations,
        "train_seconds": seconds,
    }

    def checkpoint_of(run: int, settings: dict[str, Any], solved: bool) -> bytes:
        counts = {
            name: float(values[run]) for name, values in (stack.progress._asdict() | stack.judged._asdict()).items()
        }
        own = {"settings": settings, "solved": bool(solved), "counts": counts, "state": state[run].clone()}
        torch.save(shared | own, file := io.BytesIO())
        return file.getvalue()

    return checkpoint_of


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: Config
    contents: dict[str, Any]

    @classmethod
    def load(cls, run_dir: str | PathLike[str]) -> "Checkpoint":
        folder = Path(run_dir).expanduser()
        folder = folder.parent if folder.name == CHECKPOINT and folder.is_file() else folder
        if not (path := folder / CHECKPOINT).is_file():
            raise InputError(f"{str(run_dir)!r} holds no {CHECKPOINT}. Give the folder of a run.")
        saved = path.read_bytes()
        try:
            # torch does not check the archive's sums, and would load a damaged weight.
            if zipfile.ZipFile(io.BytesIO(saved)).testzip():
                raise ValueError("a checksum is wrong")
            contents = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
            if (version := contents["format"]) == FORMAT:
                checkpoint = cls(folder, Config(**contents["settings"]), contents)
                if not checkpoint.state["policy"].isfinite().all():
                    raise ValueError("a weight is not finite")
                if contents["module"] is None:
                    checkpoint.policy()
                return checkpoint
        except Exception as error:  # what is raised depends on where the damage is
            raise InputError(f"{str(path)!r} is damaged, or is not a fastcem checkpoint.") from error
        raise InputError(f"{str(path)!r} has format {version!r}, and this release reads {FORMAT}. Upgrade fastcem.")

    @cached_property
    def state(self) -> dict[str, Tensor]:
        sizes = self.contents["state_sizes"]
        return dict(zip(sizes, self.contents["state"].split(list(sizes.values())), strict=True))

    def with_saved_state(self, module: OwnModule | None) -> nn.Module | None:
        """A copy of the user's module, with the buffers and frozen parameters that it was trained with."""
        if (module is None) != (self.contents["module"] is None):
            mend = "Pass one of the same class as `module`, from Python" if module is None else "Leave out `module`"
            raise InputError(
                f"The run in {str(self.folder)!r} trained {'a' if module is None else 'no'} module. {mend}."
            )
        if (made := copy.deepcopy(module_for(module, self.config.seed or 0))) is not None:
            # Not by `load_state_dict`, which skips the buffers that are not persistent.
            own = dict([*made.named_parameters(), *made.named_buffers()])
            for name, saved in self.contents["module"].items():
                if name not in own or own[name].shape != saved.shape:
                    raise InputError(f"`module` is not like the one that the run trained, in its {name}.")
                own[name].data = saved.clone()
        return made

    def weights(self, agent: Agent, *, best: bool = False) -> Tensor:
        """Checked against the agent that is to use them, since kernels check no bounds."""
        if best and self.contents["counts"]["best_return"] == -np.inf:
            raise InputError(f"The run in {str(self.folder)!r} was never evaluated, so it has no best policy.")
        weights = self.state["best_policy" if best else "policy"]
        scaling = 2 * len(self.state["observation_mean"]) * isinstance(agent.network, ModuleNetwork)
        if weights.shape != (agent.network.weight_count + scaling,) or weights.dtype != torch.float32:
            raise InputError(f"The weights in {str(self.folder)!r} do not fit a {agent.network} network.")
        return weights

    def policy(self, module: OwnModule | None = None, *, best: bool = False) -> Policy:
        spaces = (space_from_data(self.contents[name]) for name in ("observation_space", "action_space"))
        module = self.with_saved_state(module)
        hidden = tuple(self.config.hidden or ()) if module is None else module
        agent = Agent.of(next(spaces), next(spaces), hidden, self.config.noise or 1)
        return Policy(agent, self.weights(agent, best=best))

    def restore(self, fresh: Stack, agent: Agent) -> Stack:
        """The saved state, in place of that of a new run with the same settings."""

        def placed(name: str, like: Tensor) -> Tensor:
            return self.state[name].view_as(like).to(like, copy=True)

        self.weights(agent)
        try:
            counts = {name: np.array([value], float) for name, value in self.contents["counts"].items()}
            return fresh._replace(
                iterations=int(self.contents["iterations"]),
                adam=Adam(*map(placed, Adam._fields, fresh.adam)),
                scaling=Scaling(*map(placed, [f"observation_{name}" for name in Scaling._fields], fresh.scaling)),
                policy=placed("policy", fresh.policy),
                best_policy=placed("best_policy", fresh.policy),
                progress=Progress(*(counts.get(name, start) for name, start in fresh.progress._asdict().items())),
                judged=Judged(*(counts[name] for name in Judged._fields)),
            )
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"The checkpoint in {str(self.folder)!r} is damaged.") from error


def load_policy(run_dir: str | PathLike[str], *, best: bool = False, module: OwnModule | None = None) -> Policy:
    """The latest policy of a run, or with `best` the one that scored highest in an evaluation.

    A run that trained a module of your own needs one of the same class.
    """
    return Checkpoint.load(run_dir).policy(module, best=best)
