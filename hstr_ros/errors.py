"""The one error that users are meant to read."""


class HstrError(ValueError):
    """Bad input or set-up. The message names the cause and the remedy, and needs no traceback."""
