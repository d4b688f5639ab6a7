"""What all tests share. It is also loaded by QGIS's Python, so it imports nothing of the engine."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["TERRASIGMA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    """Tests name their files without a folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def cases():
    folder = Path(os.environ.get("TERRASIGMA_CASES") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"the real cases are not in {folder}"
        )
    return folder
