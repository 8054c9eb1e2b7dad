"""The module's one exception."""


class Error(Exception):
    """A command was refused, failed or was stopped. The text is the program's own message."""

    # Tracebacks show the public name.
    __module__ = "shardtune"
