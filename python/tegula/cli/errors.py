"""The failure that a command reports without a traceback."""


class CommandError(Exception):
    """Something the user can put right. The message goes to stderr, and the exit status is 1."""
