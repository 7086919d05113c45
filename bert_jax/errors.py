"""The failures that users are meant to see, each with its exit code."""


class BertJaxError(Exception):
    """A failure whose message is complete: the command line prints it with no traceback."""

    exit_code = 1


class InputError(BertJaxError, ValueError):
    """Bad input or config. Trying again unchanged cannot help."""

    exit_code = 2


class DivergedError(BertJaxError):
    """Training stopped because its updates were no longer finite."""

    exit_code = 3


class ResumableError(BertJaxError):
    """The work stopped early, and the same command goes on with it."""

    exit_code = 75
