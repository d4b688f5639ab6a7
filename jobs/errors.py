"""The error that users see."""


class Refusal(Exception):
    """A job cannot be done. The message names the file, the cause and the remedy."""
