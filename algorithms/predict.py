"""`predict` in Processing."""

from ..jobs.predict import Predict
from .base import JobAlgorithm


class PredictAlgorithm(JobAlgorithm):
    job = Predict
