"""The Processing algorithm for the `stationtrain` job."""

from ..jobs.stationtrain import StationTrain
from .base import JobAlgorithm


class StationTrainAlgorithm(JobAlgorithm):
    job = StationTrain
    group_id = "stations"
