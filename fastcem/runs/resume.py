"""Opens a saved run again: its settings, its environment and its state."""

import math
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from gymnasium.spaces import Box

from fastcem.config import Config, Scope, flag, names_in
from fastcem.envs.lookup import OwnEnv
from fastcem.errors import InputError
from fastcem.method.state import TrainState
from fastcem.method.steps import OwnSelection
from fastcem.method.stopping import Stop
from fastcem.policy.module import OwnModule
from fastcem.policy.spaces import space_from_data, space_to_data
from fastcem.runs.checkpoint import Checkpoint
from fastcem.runs.folder import CONFIG
from fastcem.runs.plan import Plan, make_plan
from fastcem.system.console import as_command
from fastcem.system.ranks import Ranks


def resume(
    config: Config, env: OwnEnv | None, module: OwnModule | None, ranks: Ranks, select: OwnSelection | None
) -> tuple[Plan, TrainState, float]:
    """The plan, the state, and the seconds of training so far."""
    refuse_other_folder(config)
    # Only the first rank's machine need have the folder.
    checkpoint: Any = ranks.from_first(_load(Path(str(config.resume)).expanduser()) if ranks.rank == 0 else None)
    saved, folder, contents = checkpoint.config, str(checkpoint.folder), checkpoint.contents
    require_trust(checkpoint, config.env_id, env, ["train", f"--resume={folder}"])
    changed = changed_settings(saved, replace(config, env_id=None))
    if config.backend not in (None, "auto") and "envpool" in {config.backend} ^ {contents["backend"]}:
        raise InputError("--backend cannot change to or from envpool, whose tasks may differ from Gymnasium's.")
    changed["backend"] = "envpool" if contents["backend"] == "envpool" else changed.get("backend", saved.backend)
    plan = plan_of(checkpoint, replace(saved, resume=checkpoint.folder, **changed), env, module, ranks, select)
    state, seconds = checkpoint.restore(plan.start(), plan.agent), contents["train_seconds"]

    again = ["fastcem", "train", f"--resume={folder}", *[f"--env-id={saved.env_id}"] * bool(config.env_id)]
    if contents["solved"] and plan.target is not None and plan.target <= saved.target_return:
        command = as_command([*again, "--target-return=inf"])
        raise InputError(f"The run is solved. To train on, give a higher target, as in: {command}")
    if stop := plan.stopping.spend(state, seconds)[0][0]:
        spent = {
            "max_iterations": state.iterations,
            "total_timesteps": state.progress.env_steps[0],
            "max_seconds": seconds,
        }
        budget, target = (
            Stop(stop).name,
            [f"--target-return={config.target_return}"] * (config.target_return is not None),
        )
        command = as_command([*again, *target, f"{flag(budget)}={math.ceil(2 * spent[budget])}"])
        raise InputError(f"The run has spent its {flag(budget)}. Budgets are totals, so extend it with: {command}")
    return plan, state, seconds


def refuse_other_folder(config: Config) -> None:
    if config.run_dir and config.run_dir != config.resume:
        raise InputError("--resume goes on in the run's own folder. Leave out --run-dir, or copy the folder first.")


def _load(folder: Path) -> Checkpoint:
    for place in (folder, folder.resolve().parent.parent):
        if (place / CONFIG).is_file() and b'"sweep": {' in (place / CONFIG).read_bytes():
            command = as_command(["fastcem", "sweep", f"--resume={place}"])
            raise InputError(f"That belongs to a sweep. Copy one run out to train it alone, or use: {command}")
    return Checkpoint.load(folder)


def changed_settings(saved: Config, given: Config, *fixed: Scope) -> dict[str, Any]:
    """Any budget that is given replaces all the saved ones."""
    budgets, unchanging = names_in(Scope.BUDGET), names_in(Scope.LEARNING, *fixed)
    has_budget = any(getattr(given, name) for name in budgets if name not in unchanging)
    changed: dict[str, Any] = dict.fromkeys(budgets) if has_budget else {}
    for name in (field.name for field in fields(Config) if field.name not in ("resume", "run_dir")):
        value, saved_value = getattr(given, name), getattr(saved, name)
        if value is not None and name not in unchanging:
            changed[name] = value
        elif value not in (None, "auto", saved_value):
            raise InputError(f"{flag(name)} cannot change when a run resumes: it was {saved_value!r}. Leave it out.")
    return changed


def _same_id(saved: Config, env_id: str | None) -> bool:
    """The saved id has its version, which the given one may lack."""
    return bool(env_id and saved.env_id and env_id in (saved.env_id, saved.env_id.rpartition("-v")[0]))


def require_trust(checkpoint: Checkpoint, env_id: str | None, env: OwnEnv | None, command: list[str]) -> None:
    """An id that names a module imports code, which a stranger's run must not be able to do."""
    saved = checkpoint.config.env_id or ""
    if checkpoint.contents["has_own_env"] and env is None:
        raise InputError(
            f"The run in {str(checkpoint.folder)!r} was given its environment in Python. Pass `env` again."
        )
    if env_id and not _same_id(checkpoint.config, env_id):
        raise InputError(f"--env-id cannot change: the run was trained on {saved!r}.")
    if env is None and ":" in saved and not env_id:
        repeated = as_command(["fastcem", *command, f"--env-id={saved}"])
        raise InputError(f"The run's environment imports code. If you trust it, name it yourself: {repeated}")


def plan_of(
    checkpoint: Checkpoint,
    config: Config,
    env: OwnEnv | None,
    module: OwnModule | None,
    ranks: Ranks,
    select: OwnSelection | None = None,
) -> Plan:
    if env is not None:
        config = replace(config, env_id=None, env_kwargs=None, backend=None)
    plan = make_plan(config, env, checkpoint.with_saved_state(module), ranks, checkpoint.preset, select=select)
    require_same_spaces(plan, checkpoint)
    return plan


def require_same_spaces(plan: Plan, checkpoint: Checkpoint) -> None:
    for name in ("observation_space", "action_space"):
        now, saved = (
            space_from_data(space_to_data(getattr(plan.task, name))),
            space_from_data(checkpoint.contents[name]),
        )
        # The bounds of observations play no part in a policy.
        only_bounds = (
            name == "observation_space" and isinstance(now, Box) and isinstance(saved, Box) and now.shape == saved.shape
        )
        if now != saved and not only_bounds:
            raise InputError(f"The environment's {name} is now {now}, and the run was trained on {saved}.")
