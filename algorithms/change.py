"""The Processing algorithm for the `change` job."""

from ..jobs.change import Change
from .base import JobAlgorithm


class ChangeAlgorithm(JobAlgorithm):
    job = Change
