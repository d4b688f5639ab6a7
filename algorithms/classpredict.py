"""The Processing algorithm for the `classpredict` job."""

from ..jobs.classpredict import ClassPredict
from .base import JobAlgorithm


class ClassPredictAlgorithm(JobAlgorithm):
    job = ClassPredict
    group_id = "classes"
