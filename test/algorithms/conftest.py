import headless
import pytest
from osgeo import gdal
from qgis.core import QgsProject


@pytest.fixture(scope="session", autouse=True)
def _qgis(tmp_path_factory):
    gdal.UseExceptions()
    headless.start(tmp_path_factory.mktemp("profile"))


@pytest.fixture(autouse=True)
def _empty_project():
    yield
    QgsProject.instance().clear()
