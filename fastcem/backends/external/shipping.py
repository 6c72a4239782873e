"""Pickles an environment for a worker, as it is now."""

import os
import site
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

import cloudpickle

import fastcem


def pickles_of(value: object) -> list[bytes]:
    """Ways to send a value, the most faithful first.

    The user's own modules go by value: imported afresh, they would lose whatever a script has set in them. But a
    folder on the path may also be a library that cannot go so. Then only the modules beside the script do.
    """
    own = _own_modules()
    script = getattr(sys.modules["__main__"], "__file__", None)
    near = {Path.cwd(), Path(script).absolute().parent if script else Path.cwd()}
    nearby = [module for module, root in own.items() if root in near]
    pickles, failure = [], None
    for modules in [list(own), nearby][: 1 + (len(nearby) < len(own))]:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            pickles.append(cloudpickle.dumps(value))
        except Exception as error:
            failure = error
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
    if failure and not pickles:
        raise failure
    return pickles


def _own_modules() -> dict[ModuleType, Path]:
    """Those that no installer has put in place, each with the folder that it was imported from."""
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"), *fastcem.__path__]
    libraries += [
        folder for folder in sys.path if Path(folder).resolve() != Path.cwd() and any(Path(folder).glob("*.dist-info"))
    ]
    prefixes = tuple(f"{Path(folder).absolute()}{os.sep}" for folder in libraries)
    by_value, own = cloudpickle.list_registry_pickle_by_value(), {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or file.startswith(prefixes):
            continue
        if (
            file.endswith(".py")
            and (path := Path(file)).is_absolute()
            and module.__name__ == name
            and name not in by_value
        ):
            own[module] = path.parents[min(name.count(".") + (path.stem == "__init__"), len(path.parents) - 1)]
    return own
