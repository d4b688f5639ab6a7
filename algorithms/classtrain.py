"""The Processing algorithm for the `classtrain` job."""

from ..jobs.classtrain import ClassTrain
from .base import JobAlgorithm


class ClassTrainAlgorithm(JobAlgorithm):
    job = ClassTrain
    group_id = "classes"
