"""The Processing algorithm for the `zonal` job."""

from ..jobs.zonal import Zonal
from .base import JobAlgorithm


class ZonalAlgorithm(JobAlgorithm):
    job = Zonal
    group_id = "scores"
