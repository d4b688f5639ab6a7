"""What all tests share. It is also loaded by QGIS's Python, so it imports nothing of the engine."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
MODELS = """
import made
made.identity("identity.onnx", variance=4), made.identity("shifted.onnx", bias=2, variance=4)
made.graph("bare.onnx", "(float[N,1,H,W] x) => (float[N,1,H,W] y)", "y = Identity(x)")
made.deep("slow.onnx", width=128)
"""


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


@pytest.fixture(scope="session")
def models(tmp_path_factory, root):
    """For the plugin's tests: plain ONNX files for one band, by name."""
    from terrasigma.algorithms.processes import clean_environment

    # Only the engine's Python can write them.
    folder, variables = (
        tmp_path_factory.mktemp("models"),
        {**clean_environment(), "PYTHONPATH": str(root / "test")},
    )
    subprocess.run(
        [os.environ["TERRASIGMA_PYTHON"], "-c", MODELS], cwd=folder, env=variables, check=True
    )
    return {path.stem: str(path) for path in folder.glob("*.onnx")}
