"""The Processing algorithm for the `train` job."""

from ..jobs.train import Train
from .base import JobAlgorithm


class TrainAlgorithm(JobAlgorithm):
    job = Train
