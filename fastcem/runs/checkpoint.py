"""A run's checkpoint."""

import copy
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastcem.config import Config
from fastcem.errors import InputError
from fastcem.method.normalization import Normalization
from fastcem.method.state import TrainState
from fastcem.policy.agent import Agent
from fastcem.policy.module import OwnModule, module_for
from fastcem.policy.policy import Policy
from fastcem.policy.spaces import space_from_data, space_to_data
from fastcem.presets import Method
from fastcem.runs import format_1
from fastcem.runs.archive import packed, unpacked
from fastcem.runs.folder import CHECKPOINT, refuse_search
from fastcem.runs.plan import Plan

FORMAT = 2


def checkpoint_writer(plan: Plan, state: TrainState, seconds: float) -> Callable[[int, dict[str, Any], bool], bytes]:
    """A function from a run, its hyperparameters and whether it is solved, to its checkpoint."""
    fields = {
        name: field for name, field in state.fields().items() if not name.startswith(("constants.", "returns", "info"))
    }
    tensors = {name: field for name, field in fields.items() if torch.is_tensor(field)}
    # One tensor, since saving many takes longer than a run in a sweep takes to train.
    joined, method = torch.cat(list(tensors.values()), 1).cpu(), asdict(plan.method)
    shared = {
        "format": FORMAT,
        "env_name": plan.task.name,
        "backend": plan.backend.name,
        "has_own_env": plan.has_own_env,
        "is_masked": plan.agent.is_masked,
        "module": plan.agent.model.untrained_state(),
        "observation_space": space_to_data(plan.task.observation_space),
        "action_space": space_to_data(plan.task.action_space),
        "state_sizes": {name: tensor.shape[1] for name, tensor in tensors.items()},
        "iterations": state.iterations,
        "train_seconds": seconds,
    }

    def checkpoint_of(run: int, hyperparameters: dict[str, Any], solved: bool) -> bytes:
        own = {
            "settings": plan.settings | hyperparameters,
            "method": {name: hyperparameters.get(name, value) for name, value in method.items()},
            "solved": bool(solved),
            "counts": {name: float(field[run]) for name, field in fields.items() if name not in tensors},
            "state": joined[run].clone(),
        }
        return packed(shared | own)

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
        refuse_search(folder)
        if not (path := folder / CHECKPOINT).is_file():
            raise InputError(f"{str(run_dir)!r} holds no {CHECKPOINT}. Give the folder of a run.")
        saved = path.read_bytes()
        try:
            contents = unpacked(saved)
            if (version := contents["format"]) in (1, FORMAT):
                checkpoint = cls(
                    folder, Config(**contents["settings"]), format_1.migrated(contents) if version == 1 else contents
                )
                if not checkpoint.state["policy"].isfinite().all():
                    raise ValueError("a weight is not finite")
                if contents["module"] is None:
                    checkpoint.policy()
                return checkpoint
        except Exception as error:  # what is raised depends on where the damage is
            raise InputError(f"{str(path)!r} is damaged, or is not a fastcem checkpoint.") from error
        raise InputError(
            f"{str(path)!r} has format {version!r}, and this release reads up to {FORMAT}. Upgrade fastcem."
        )

    @property
    def iterations(self) -> int:
        return int(self.contents["iterations"])

    def config_with(self, env_kwargs: Any, env: object) -> Config:
        """Its settings, with some of the environment's options changed."""
        if env_kwargs is None:
            return self.config
        if env is not None:
            raise InputError("An `env` takes no env_kwargs. Make it with those options yourself.")
        given = Config(env_kwargs=env_kwargs)
        limit = given.max_episode_steps or self.config.max_episode_steps
        return replace(self.config, env_kwargs=self.config.options | given.options, max_episode_steps=limit)

    def preset(self, library_id: str | None = None) -> Method:
        """The method that the run was trained with, under its settings."""
        if self.contents["format"] == 1:
            return format_1.preset(self.config.preset, library_id)
        return Method(**self.contents["method"])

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
        counts = self.contents["counts"]
        was_evaluated = counts["eval_history.best_return"] > -np.inf
        if best and not was_evaluated:
            raise InputError(f"The run in {str(self.folder)!r} was never evaluated, so it has no best policy.")
        weights = self.state["best_policy" if best or (was_evaluated and counts.get("progress.restarts")) else "policy"]
        normalization = Normalization.start(weights[None], len(self.state["normalization.mean"]))
        like = normalization.folded_into(agent.model, weights.new_zeros(1, agent.model.weight_count))
        if weights.shape != like[0].shape or weights.dtype != torch.float32:
            raise InputError(f"The weights in {str(self.folder)!r} do not fit a {agent.model} network.")
        return weights

    def policy(self, module: OwnModule | None = None, *, best: bool = False) -> Policy:
        spaces = (space_from_data(self.contents[name]) for name in ("observation_space", "action_space"))
        agent = Agent.of(
            next(spaces),
            next(spaces),
            self.config.method(self.preset()),
            self.with_saved_state(module),
            is_masked=self.contents.get("is_masked", False),
        )
        log_noise = self.state.get("log_noise.weights")
        return Policy(agent, self.weights(agent, best=best), None if log_noise is None else log_noise.exp())

    def restore(self, fresh: TrainState, agent: Agent) -> TrainState:
        """The saved state, in place of that of a new run with the same settings. Fields that are newer start afresh."""

        def saved(name: str, start: Any) -> Any:
            if name in self.state:
                return self.state[name].view_as(start if start.numel() else self.state[name][None]).to(start, copy=True)
            return np.array([counts[name]], float) if name in counts else start

        self.weights(agent)
        try:
            counts = self.contents["counts"]
            return fresh.mapped(saved)._replace(iterations=self.iterations)
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"The checkpoint in {str(self.folder)!r} is damaged.") from error


def load_policy(run_dir: str | PathLike[str], *, best: bool = False, module: OwnModule | None = None) -> Policy:
    """The latest policy of a run, or with `best` the one that scored highest in an evaluation.

    A run that trained a module of your own needs one of the same class.
    """
    return Checkpoint.load(run_dir).policy(module, best=best)
