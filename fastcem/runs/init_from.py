"""`--init-from`: a new run that starts from a saved policy."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from fastcem.config import Config, flag
from fastcem.envs.lookup import OwnEnv
from fastcem.errors import InputError
from fastcem.method.state import TrainState
from fastcem.policy.module import OwnModule
from fastcem.presets import Method, preset_for
from fastcem.runs.checkpoint import Checkpoint
from fastcem.runs.plan import Plan, SavedPreset, make_plan
from fastcem.runs.resume import require_same_spaces, require_trust
from fastcem.system.ranks import Ranks

_OF_THE_POLICY = ("hidden", "normalize", "widest_range", "uses_masks")


def new_plan(
    config: Config,
    env: OwnEnv | None,
    module: OwnModule | None,
    ranks: Ranks,
    saved_preset: SavedPreset | None = None,
    **options: Any,
) -> Plan:
    """For a run that starts now, from a new network or from a saved policy."""
    if not config.init_from:
        return make_plan(config, env, module, ranks, saved_preset, **options)
    checkpoint: Any = ranks.from_first(Checkpoint.load(config.init_from) if ranks.rank == 0 else None)
    saved = checkpoint.config
    for name in ("hidden", "normalize"):
        if getattr(config, name) not in (None, getattr(saved, name)):
            raise InputError(f"{flag(name)} cannot differ from the saved policy's, {getattr(saved, name)!r}.")
    if env is None and config.env_id in (None, saved.env_id):
        require_trust(checkpoint, config.env_id, env, ["train", f"--init-from={config.init_from}"])
        limit = config.max_episode_steps or saved.max_episode_steps
        backend = config.backend or ("envpool" if checkpoint.contents["backend"] == "envpool" else None)
        env_kwargs = saved.options | config.options
        config = replace(config, env_id=saved.env_id, env_kwargs=env_kwargs, max_episode_steps=limit, backend=backend)
    preset = saved_preset or partial(_inherited, checkpoint, config)
    plan = make_plan(config, env, checkpoint.with_saved_state(module), ranks, preset, **options)
    require_same_spaces(plan, checkpoint)
    plan.initialize = partial(_with_saved_policy, checkpoint, plan)
    return plan


def _inherited(checkpoint: Checkpoint, config: Config, library_id: str | None) -> Method:
    """The saved method, unless another is named. When to stop is the new task's own matter."""
    saved = checkpoint.config.method(checkpoint.preset(library_id))
    usual = preset_for(config.preset, saved.rank if config.rank in (None, "auto") else config.rank, library_id)
    if config.preset or usual.rank != saved.rank:
        return replace(usual, **{name: getattr(saved, name) for name in _OF_THE_POLICY}, restarts=False)
    return replace(saved, target_return=usual.target_return, stop_on=usual.stop_on, restarts=False)


def _with_saved_policy(checkpoint: Checkpoint, plan: Plan, fresh: TrainState) -> TrainState:
    def each_run(saved: torch.Tensor) -> torch.Tensor:
        return saved.to(fresh.policy.device).repeat(fresh.size, 1)

    policy, counts = each_run(checkpoint.weights(plan.agent)), checkpoint.contents["counts"]
    inherited = ["normalization.", "baseline.adam.weights", *["log_noise.weights"] * ("noise" in plan.method.adaptive)]

    def field(name: str, start: Any) -> Any:
        if name.startswith(tuple(inherited)) and name in checkpoint.state:
            return each_run(checkpoint.state[name])
        is_inherited = name in counts and name.startswith(("baseline.", "progress.measured_batches"))
        return np.full(fresh.size, counts[name]) if is_inherited else start

    state = fresh.mapped(field)
    adam = state.adam._replace(weights=state.normalization.unfolded_from(plan.agent.model, policy))
    playing = None if state.playing_policy is None else policy
    return state._replace(adam=adam, policy=policy, best_policy=policy, playing_policy=playing)
