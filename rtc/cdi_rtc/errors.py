"""The one exception that stands for a user's mistake."""


class InputError(ValueError):
    """Bad input. The message names the cause in a line or two, and the command line prints nothing else."""
