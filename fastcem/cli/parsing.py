"""Makes each command's flags from `Config` or from its function, and reads them."""

import inspect
import sys
from collections.abc import Callable, Sequence
from configparser import ConfigParser
from dataclasses import field, fields, make_dataclass
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, get_args, get_type_hints

import tyro
from tyro.conf import UseAppendAction, arg
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from fastcem import commands
from fastcem.config import SWEPT, Config

_FUNCTIONS = {"eval": "evaluate", "envs": "list_envs"}  # where the function has another name
_SEEDS = "How many, counting up from --seed. (default: 16)"
_SWEEP = """Train every combination of the settings that are given, on many seeds at once.

Each setting takes alternatives, as in --learning-rate 0.003 0.01. Repeat --hidden for each network.
"""


def parse(arguments: Sequence[str] | None) -> tuple[str, dict[str, Any]]:
    """The name of the command's function, and its arguments. For `train`, they are those of `Config`."""
    arguments = sys.argv[1:] if arguments is None else arguments
    json_flag = ("json", Annotated[bool, arg(help="Print one JSON object.")], False)
    seeds = ("seeds", Annotated[int | None, arg(help=_SEEDS, help_behavior_hint="")], None)
    seconds = ("seconds", Annotated[float, arg(help="How long to time each combination.")], 0.5)
    makers: dict[str, Callable[[], Any]] = {
        "train": lambda: Config,
        "eval": lambda: _flags_of(commands.evaluate, json_flag),
        "video": lambda: _flags_of(commands.video),
        "plot": lambda: _flags_of(commands.plot),
        "export": lambda: _flags_of(commands.export),
        "sweep": lambda: _config_with(_SWEEP, seeds, *_alternatives()),
        "search": lambda: _flags_of(commands.search),
        "bench": lambda: _config_with(commands.bench.__doc__ or "", seconds),
        "envs": lambda: _flags_of(commands.list_envs),
    }
    # Building them all would show in the time of the default command.
    names = list(arguments[:1]) if arguments and arguments[0] in makers else list(makers)
    registry = ConstructorRegistry()
    registry.primitive_rule(_lenient_rule)
    parsed = tyro.extras.subcommand_cli_from_dict(
        {name: makers[name]() for name in names},
        prog="fastcem",
        description="A vectorized, high-throughput trainer for the cross-entropy method.",
        args=arguments,
        config=(tyro.conf.DisallowNone, tyro.conf.FlagCreatePairsOff),
        registry=registry,
    )
    command, options = arguments[0], dict(parsed if isinstance(parsed, dict) else vars(parsed))
    if command in ("sweep", "bench"):
        options = _with_config(options)
    return _FUNCTIONS.get(command, command), options


def _flags_of(function: Callable[..., Any], *extras: tuple[str, Any, Any]) -> Callable[..., dict[str, Any]]:
    """A function with the same flags and help, which only returns its arguments."""

    def collect(**options: Any) -> dict[str, Any]:
        return options

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [each.replace(kind=keyword) for each in inspect.signature(function).parameters.values()]
    parameters += [inspect.Parameter(name, keyword, default=default, annotation=kind) for name, kind, default in extras]
    collect.__dict__["__signature__"] = inspect.Signature(parameters)
    collect.__annotations__, collect.__doc__ = {each.name: each.annotation for each in parameters}, function.__doc__
    return collect


def _config_with(description: str, *extras: tuple[str, Any, Any]) -> type:
    """`Config`'s flags and help, unchecked, with more flags or other types."""
    own = [(name, kind, field(default=default)) for name, kind, default in extras]
    namespace = {"__post_init__": lambda self: None, "__doc__": description}
    return make_dataclass("Flags", own, bases=(Config,), namespace=namespace, frozen=True, kw_only=True)


def _alternatives() -> list[tuple[str, Any, Any]]:
    kinds = {name: (*get_args(hint), str)[0] for name, hint in get_type_hints(Config).items()} | {"hidden": int}
    return [
        (name, Annotated[UseAppendAction[tuple[tuple[kind, ...], ...]], arg(help_behavior_hint="")], ())  # type: ignore[valid-type]
        for name, kind in kinds.items()
        if name in SWEPT
    ]


def _with_config(options: dict[str, Any]) -> dict[str, Any]:
    """Gather the settings into a `config`, but for those that have alternatives."""
    settings = {}
    for name in (each.name for each in fields(Config)):
        value = options.pop(name)
        if "seeds" not in options or not isinstance(value, tuple):
            settings[name] = value
        elif value:
            options[name] = value if name == "hidden" else [each for occurrence in value for each in occurrence]
    return options | {"config": Config(**settings)}


def _lenient_rule(wanted: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    """For numbers and truths as people type them."""
    kind: Any = wanted.type
    if kind is not int and kind is not bool:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT" if kind is int else "{true,false}",
        instance_from_str=lambda words: (_whole_number if kind is int else _truth)(words[0]),
        is_instance=lambda value: isinstance(value, kind),
        str_from_instance=lambda value: [str(value)],
    )


def _truth(text: str) -> bool:
    if (truth := ConfigParser.BOOLEAN_STATES.get(text.strip().lower())) is None:
        raise ValueError(f"{text!r} is not true or false")
    return truth


def _whole_number(text: str) -> int:
    """Also reads 1e6, as budgets are usually typed."""
    try:
        number = Decimal(text)
        if number % 1 == 0:
            return int(number)
    except InvalidOperation:
        pass
    raise ValueError(f"{text!r} is not a whole number such as 4096 or 1e6")
