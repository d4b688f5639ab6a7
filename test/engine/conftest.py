import pytest

from terrasigma.engine.training import fitting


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
