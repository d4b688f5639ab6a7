"""The errors that are raised when a model cannot be used."""


class ModelError(Exception):
    """A model cannot be used. The message is for users: the file, the cause and the remedy."""


class StationModel(ModelError):
    """A model for station tables was given where a model for rasters is needed."""
