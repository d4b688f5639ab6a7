"""The errors that are raised when a model cannot be used."""


class ModelError(Exception):
    """A model cannot be used. The message is for users: the file, the cause and the remedy."""


class StationModel(ModelError):
    """A model for station tables was given where a model for rasters is needed."""


class RunFailure(ModelError):
    """A runtime cannot load a network, or the network fails when it runs."""

    def __init__(self, name: str, cause: str, remedy: str) -> None:
        super().__init__(name, cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return "{} cannot be run, because {}; {}.".format(*self.args)
