"""The error of this package."""


class ModelError(Exception):
    """A model cannot be used. The message is for users: the file, the cause and the remedy."""
