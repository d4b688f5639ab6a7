import pytest

from terrasigma.engine.prediction import precision
from terrasigma.engine.training import stopping


@pytest.fixture
def large_job(monkeypatch):
    """Small scenes take the path of large ones."""
    monkeypatch.setattr(precision, "SMALL_JOB", 0)
    monkeypatch.setattr(precision, "LARGE_JOB", 0)


@pytest.fixture
def steps(monkeypatch):
    """Ends training after that many steps, so that results do not depend on the machine's speed."""
    return lambda count: monkeypatch.setattr(stopping, "MOST_STEPS", count)
