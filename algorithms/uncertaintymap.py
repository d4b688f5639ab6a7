"""The Processing algorithm for the `uncertaintymap` job."""

from ..jobs.uncertaintymap import UncertaintyMap
from .base import JobAlgorithm


class UncertaintyMapAlgorithm(JobAlgorithm):
    job = UncertaintyMap
