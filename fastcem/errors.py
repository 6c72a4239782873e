"""The two kinds of failure that fastcem reports."""


class InputError(ValueError):
    """A setting or file that cannot be used. The message names the cause and the mend."""


class TrainingError(RuntimeError):
    """A run that had started could not go on."""
