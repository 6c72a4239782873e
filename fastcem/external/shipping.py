"""Pickles an environment for a worker, as it is now."""

import site
import sys
import sysconfig
from pathlib import Path

import cloudpickle


def pickle_with_own_modules(value: object) -> bytes:
    """The user's own modules go by value. Imported afresh, they would lose whatever a script has set in them."""
    libraries: list[str | Path] = [
        *site.getsitepackages(),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
        Path(__file__).parents[1],
    ]
    by_value = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and file.endswith(".py")
        and Path(file).is_absolute()
        and module.__name__ == name
        and name not in by_value
        and not any(map(Path(file).is_relative_to, libraries))
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(value))
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
