"""`stack` in Processing."""

from ..jobs.stack import Stack
from .base import JobAlgorithm


class StackAlgorithm(JobAlgorithm):
    job = Stack
