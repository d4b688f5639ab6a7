"""The plugin's own work with GDAL. This needs no QGIS, so `make test-oldest-gdal` runs it too."""

import os
import re
from pathlib import Path

import pytest
from osgeo import gdal


@pytest.fixture(params=["UseExceptions", "DontUseExceptions"])
def copies(request):
    """Another plugin may have chosen whether GDAL raises its errors."""
    from terrasigma.algorithms import raster_copies

    raises = gdal.GetUseExceptions()
    getattr(gdal, request.param)()
    yield raster_copies
    (gdal.UseExceptions if raises else gdal.DontUseExceptions)()


@pytest.fixture
def wide(tmp_path):
    dataset = gdal.GetDriverByName("GTiff").Create(path := str(tmp_path / "a.tif"), 2100, 8, 2)
    dataset.GetRasterBand(2).SetNoDataValue(0)
    return path


def test_a_copy_has_the_users_overrides(copies, wide):
    overrides = copies.Overrides(
        nodata_ranges={1: [(3, 4)]}, bands_ignoring_nodata=[2], classes=(1, "[]")
    )
    assert copies.engine_reads(wide)
    assert copies.write_copy(wide, wide + ".vrt", overrides, bool) is None
    copy = gdal.Open(wide + ".vrt")
    first, second = copy.GetRasterBand(1), copy.GetRasterBand(2)
    assert first.GetMetadata() == {"TERRASIGMA_NODATA": "[[3, 4]]", "TERRASIGMA_CATEGORICAL": "yes"}
    assert (second.GetNoDataValue(), second.GetMetadata()) == (None, {"TERRASIGMA_NODATA": "[]"})
    assert "No such file" in copies.write_copy(wide + "x", wide + ".vrt", overrides, bool)


def test_overviews_are_whole_or_absent(copies, wide):
    copies.add_overviews(wide, lambda: True)
    assert not os.path.exists(wide + ".ovr")
    copies.add_overviews(wide, bool)
    overviews = gdal.Open(wide + ".ovr")
    assert overviews.RasterXSize == 525
    assert overviews.GetMetadataItem("COMPRESSION", "IMAGE_STRUCTURE") == "DEFLATE"


def test_nothing_newer_than_gdal_3_3_is_used():
    newer = r"with .*gdal\.|gdal\.(ExceptionMgr|quiet_errors|config_option)|\.Close\(\)"
    files = (Path(__file__).parents[2] / "algorithms").glob("*.py")
    assert [file.name for file in files if re.search(newer, file.read_text())] == []
