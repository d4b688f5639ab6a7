"""The Processing algorithm for the `modelinfo` job."""

from ..jobs.modelinfo import ModelInfo
from .base import JobAlgorithm


class ModelInfoAlgorithm(JobAlgorithm):
    job = ModelInfo
    group_id = "tools"
