"""The Processing algorithm for the `importmodel` job."""

from ..jobs.importmodel import ImportModel
from .base import JobAlgorithm


class ImportModelAlgorithm(JobAlgorithm):
    job = ImportModel
    group_id = "tools"
