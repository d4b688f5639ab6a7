import pytest

from terrasigma.engine.runtimes import choice
from terrasigma.engine.training import fitting


@pytest.fixture
def large_job(monkeypatch):
    """Small scenes take the path of large ones."""
    monkeypatch.setattr(choice, "SMALL_JOB", 0)
    monkeypatch.setattr(choice, "LARGE_JOB", 0)


@pytest.fixture
def steps(monkeypatch):
    """Ends training after that many steps, so that results do not depend on the machine's speed."""

    def limit(count):
        note = fitting.History.note

        def limited(self, step, *rest):
            note(self, step, *rest)
            self.stalls = 2 if step >= count else 0

        monkeypatch.setattr(fitting.History, "note", limited)

    return limit
