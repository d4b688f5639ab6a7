"""The Processing algorithm for the `stationpredict` job."""

from ..jobs.stationpredict import StationPredict
from .base import JobAlgorithm


class StationPredictAlgorithm(JobAlgorithm):
    job = StationPredict
    group_id = "stations"
