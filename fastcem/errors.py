"""The two kinds of failure that fastcem reports."""

from collections.abc import Sequence


class InputError(ValueError):
    """A setting or file that cannot be used. The message names the cause and the mend."""


class TrainingError(RuntimeError):
    """A run that had started could not go on."""


class RunsFailed(TrainingError):
    """Some runs of a stack, known by their numbers, met a value that is not finite. The others can go on."""

    def __init__(self, message: str, numbers: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.numbers = numbers
