"""The `fastcem` command."""

import gc
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from fastcem.config import Config
from fastcem.errors import InputError, TrainingError

_INTERRUPTED = 130
_SECONDS_TO_SAVE = 3


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    try:
        _train(_parse(arguments))
    except (InputError, TrainingError, OSError, MemoryError) as error:
        print(f"fastcem: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        _drop_unread_output()
    return 0


def _train(config: Config) -> None:
    # torch and Numba load as half a million objects that live until exit. Searching them for garbage, as
    # they load and again at exit, would be a third of the default command's time.
    gc.disable()
    # Libraries mangle an interrupt while they load, and there is nothing to save yet.
    _on_stop_signals(lambda: os._exit(_INTERRUPTED))
    from fastcem.trainer import Trainer

    trainer = Trainer(config)
    gc.freeze()
    gc.enable()
    _on_stop_signals(_Interrupter())
    trainer.run()
    gc.freeze()


class _Interrupter:
    """Raises KeyboardInterrupt, but not again at once, which would cut short the saving of the run."""

    _raised_at = -math.inf

    def __call__(self) -> None:
        if time.monotonic() - self._raised_at > _SECONDS_TO_SAVE:
            self._raised_at = time.monotonic()
            raise KeyboardInterrupt


def _on_stop_signals(action: Callable[[], None]) -> None:
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: action())


def _drop_unread_output() -> None:
    """If the reader of a pipe has gone, Python's own flush at exit would fail and change the status."""
    try:
        print(end="", flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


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
