"""`fastcem envs`."""

import gymnasium

from fastcem.config import Config
from fastcem.envs.built_in import built_in_ids
from fastcem.presets import BY_ENVIRONMENT, Method
from fastcem.system.console import as_table


def table_of_envs() -> str:
    built_in, rows = built_in_ids(), []
    for env_id in dict.fromkeys([*built_in, *BY_ENVIRONMENT]):
        method, usual = BY_ENVIRONMENT.get(env_id, Method()), Method()
        target = gymnasium.spec(env_id).reward_threshold if method.target_return is None else method.target_return
        changed = {name: value for name, value in vars(method).items() if value != getattr(usual, name)}
        settings = [name for name in changed if hasattr(Config, name) and name != "target_return"]
        flags = " ".join(f"{name}={changed[name]}".replace(" ", "") for name in settings)
        backends = "fused, torch, gymnasium" if env_id in built_in else "gymnasium, envpool"
        rows.append([env_id, backends, "none" if target is None else f"{target:g}", flags])
    return (
        as_table(["environment", "back ends", "target", "preset"], rows)
        + "\n\nAny other Gymnasium id runs on the gymnasium back end, and any of EnvPool's on envpool."
    )
