"""The errors of this package."""


class ModelError(Exception):
    """A model cannot be used. The message is for users: the file, the cause and the remedy."""


class StationModel(ModelError):
    """The model is one for station tables, where one for rasters was expected."""
