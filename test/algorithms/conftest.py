import os
import subprocess

import headless
import pytest
from osgeo import gdal
from qgis.core import QgsProject

MODELS = """
import made
made.identity("identity.onnx", variance=4), made.identity("shifted.onnx", bias=2, variance=4)
made.deep("slow.onnx", width=128)
"""


@pytest.fixture(scope="session", autouse=True)
def _qgis(tmp_path_factory):
    gdal.UseExceptions()
    headless.start(tmp_path_factory.mktemp("profile"))


@pytest.fixture(autouse=True)
def _empty_project():
    yield
    QgsProject.instance().clear()


@pytest.fixture(scope="session")
def models(_qgis, tmp_path_factory, root):
    """Plain ONNX files for one band, by name. Only the engine's Python can write them."""
    from terrasigma.algorithms.processes import clean_environment

    folder, variables = (
        tmp_path_factory.mktemp("models"),
        {**clean_environment(), "PYTHONPATH": str(root / "test")},
    )
    subprocess.run(
        [os.environ["TERRASIGMA_PYTHON"], "-c", MODELS], cwd=folder, env=variables, check=True
    )
    return {path.stem: str(path) for path in folder.glob("*.onnx")}
