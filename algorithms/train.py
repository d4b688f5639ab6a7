"""`train` in Processing."""

from ..jobs.train import Train
from .base import JobAlgorithm


class TrainAlgorithm(JobAlgorithm):
    job = Train
