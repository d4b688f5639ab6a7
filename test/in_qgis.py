"""What the plugin's tests share. They run in QGIS's own Python."""

import os
import subprocess
from pathlib import Path

import numpy as np
import processing
import pytest
from osgeo import gdal
from qgis import core

ROOT = Path(__file__).resolve().parent.parent
STORED = ROOT / "test" / "stored"
LEFT, TOP = 500_000, 5_000_000
TRUE_CHANGE = -22_529
"""In Mg, between the two images of the change sample."""


def run(algorithm, feedback=None, load=False, **values):
    values = {name.upper(): str(v) if isinstance(v, Path) else v for name, v in values.items()}
    runner = processing.runAndLoadResults if load else processing.run
    return runner(f"terrasigma:{algorithm}", values, feedback=feedback)


def refused(match, algorithm, **values):
    """It is refused with that message, and leaves the folder as it was."""
    before, feedback = sorted(os.listdir()), core.QgsProcessingFeedback()
    with pytest.raises(core.QgsProcessingException) as caught:
        run(algorithm, feedback, **values)
    said = f"{caught.value}\n{feedback.textLog()}"
    assert match in said
    assert "Traceback" not in said
    assert sorted(os.listdir()) == before


def raster(path, values, crs="EPSG:32633", driver="GTiff", nodata=None, options=()):
    values = np.array(values, "float32", ndmin=3)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    memory = gdal.GetDriverByName("MEM").Create("", *values.shape[::-1], gdal.GDT_Float32)
    memory.WriteArray(values if len(values) > 1 else values[0])
    memory.SetGeoTransform((LEFT, 10, 0, TOP, 0, -10))
    gdal.Translate(
        str(path),
        memory,
        format=driver,
        outputSRS=crs,
        noData=nodata,
        creationOptions=list(options),
    )
    return os.path.abspath(path)


def read(path):
    with gdal.Open(str(path)) as dataset:
        return dataset.ReadAsArray()


def close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def features(path):
    layer = core.QgsVectorLayer(str(path))
    return [row.attributeMap() for row in layer.getFeatures()]


def layers():
    return {layer.name(): layer for layer in core.QgsProject.instance().mapLayers().values()}


def engines(parent=None):
    """The ids of the engines that a process has started, and that are alive."""
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,args="], text=True)
    sign = f"engine/__main__.py {parent or os.getpid()}"
    return [int(line.split()[0]) for line in listing.splitlines() if line.endswith(sign)]


class When(core.QgsProcessingFeedback):
    """Acts once, when the job is under way."""

    def __init__(self, act):
        super().__init__()
        self.act = act
        self.progressChanged.connect(self.changed)

    def changed(self, percent):
        if self.act and 0 < percent < 100:
            act, self.act = self.act, None
            act(self)
