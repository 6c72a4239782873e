"""The two kinds of failure that fastcem reports."""

import traceback
from collections.abc import Sequence
from pathlib import Path

PACKAGE = Path(__file__).parent


class InputError(ValueError):
    """A setting or file that cannot be used. The message names the cause and the mend."""


class TrainingError(RuntimeError):
    """A run that had started could not go on."""


class RunsFailed(TrainingError):
    """Some runs, known by their numbers, met a value that is not finite. The others can go on."""

    def __init__(self, message: str, numbers: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.numbers = numbers


def describe(error: BaseException) -> str:
    """An exception of the user's code, with the frames that are not fastcem's."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not Path(frame.filename).is_relative_to(PACKAGE)]
    cause = f"{type(error).__name__}: {error}".removesuffix(": ")
    return "".join([f"{cause}\n", *traceback.format_list(own[-3:])]).rstrip()
