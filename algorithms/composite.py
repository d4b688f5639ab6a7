"""The Processing algorithm for the `composite` job."""

from ..jobs.composite import Composite
from .base import JobAlgorithm


class CompositeAlgorithm(JobAlgorithm):
    job = Composite
    group_id = "predictors"
