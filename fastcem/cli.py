"""The `fastcem` command."""

import gc
import sys
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from fastcem.config import Config
from fastcem.errors import InputError, TrainingError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    try:
        _train(_parse(arguments))
    except (InputError, TrainingError, OSError) as error:
        print(f"fastcem: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _train(config: Config) -> None:
    # torch and Numba load as half a million objects that live until exit. Searching them for garbage, as
    # they load and again at exit, would be a third of the default command's time.
    gc.disable()
    from fastcem.trainer import Trainer

    trainer = Trainer(config)
    gc.freeze()
    gc.enable()
    trainer.run()
    gc.freeze()


def _parse(arguments: Sequence[str] | None) -> Config:
    registry = ConstructorRegistry()
    registry.primitive_rule(_whole_number_rule)
    config: Config = tyro.extras.subcommand_cli_from_dict(
        {"train": Config},
        prog="fastcem",
        description="A vectorized, high-throughput trainer for the cross-entropy method.",
        args=arguments,
        config=(tyro.conf.DisallowNone, tyro.conf.FlagCreatePairsOff),
        registry=registry,
    )
    return config


def _whole_number_rule(wanted: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[int] | None:
    if wanted.type is not int:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT",
        instance_from_str=lambda words: _whole_number(words[0]),
        is_instance=lambda value: isinstance(value, int),
        str_from_instance=lambda value: [str(value)],
    )


def _whole_number(text: str) -> int:
    """Also reads 1e6, as budgets are usually typed."""
    try:
        number = Decimal(text)
        if number % 1 == 0:
            return int(number)
    except InvalidOperation:
        pass
    raise ValueError(f"{text!r} is not a whole number such as 4096 or 1e6")
