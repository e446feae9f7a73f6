"""The exception family. Each message names the cause and the fix."""

from heedful.option_names import render_options


class HeedfulError(Exception):
    """An error that the user can fix. The command line prints it and exits with status 2."""

    estimator_name = ""  # of the class whose method raised it: `--size` has several Python names

    def __str__(self) -> str:
        return render_options(super().__str__(), self.estimator_name)


class DataError(HeedfulError, ValueError):
    """The input cannot be read, is ambiguous, or does not suit the job."""


class OptionError(HeedfulError, ValueError):
    """An option has a value that cannot work."""


class OutputError(HeedfulError, OSError):
    """A result cannot be written where it was asked for."""


class ModelError(HeedfulError, ValueError):
    """A model is not fitted yet, or a file does not hold one that this version can open."""


class TrainingError(HeedfulError, ArithmeticError):
    """Training diverged."""


class HeedfulWarning(UserWarning):
    """Something in the input was left out or looks wrong, and the work went on."""

    def __str__(self) -> str:
        return render_options(super().__str__())
