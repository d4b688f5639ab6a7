"""The Processing algorithm for the `predict` job."""

from ..jobs.predict import Predict
from .base import JobAlgorithm


class PredictAlgorithm(JobAlgorithm):
    job = Predict
